//! A relocatable ELF object with one section of data, which comes last so that it can be streamed.

use std::ops::Range;

use object::elf::{self, FileHeader64, Rela64, SectionFlags, SectionHeader64, Sym64};
use object::{I64, LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

/// Marks a section that code reaches only through 64-bit addresses.
pub(crate) const SHF_X86_64_LARGE: SectionFlags = SectionFlags(0x1000_0000);

#[derive(Clone, Copy)]
pub(super) struct Machine {
    id: elf::Machine,
    pointer: elf::RelocationType,
    /// The flag, if there is one, for a section of any size.
    pub large: SectionFlags,
}

impl Machine {
    pub fn host() -> Option<Self> {
        let (id, pointer, large) = match std::env::consts::ARCH {
            "x86_64" => (elf::EM_X86_64, elf::R_X86_64_64, SHF_X86_64_LARGE),
            "aarch64" => (elf::EM_AARCH64, elf::R_AARCH64_ABS64, SectionFlags(0)),
            _ => return None,
        };
        Some(Self { id, pointer, large })
    }
}

pub(super) struct Symbol {
    pub name: String,
    /// Its bytes in the data; `None` if another object defines it.
    pub place: Option<Range<u64>>,
    /// Whether a shared library offers it to others.
    pub exported: bool,
}

/// What a pointer in the data points at.
pub(super) enum Pointer {
    /// A place in the data itself.
    Offset(u64),
    /// One of [`DataObject::symbols`].
    Symbol(usize),
}

pub(super) struct DataObject {
    pub machine: Machine,
    /// The name of the source file, as far as the symbol table knows.
    pub source: String,
    pub section: &'static str,
    pub flags: SectionFlags,
    pub size: u64,
    pub symbols: Vec<Symbol>,
    /// Each with its offset in the data.
    pub pointers: Vec<(u64, Pointer)>,
}

// Section indexes. After these come the relocations and `.note.GNU-stack`.
const DATA: u32 = 1;
const SYMBOLS: u32 = 2;
const STRINGS: u32 = 3;
const SECTION_COUNT: usize = 6;

// Symbol indexes. Before these come the null symbol and the source file.
const DATA_SYMBOL: u32 = 2;
const FIRST_GLOBAL: u32 = 3;

impl DataObject {
    pub const ALIGN: u64 = 16;

    /// All of the file that comes before the data.
    pub fn head(&self) -> Vec<u8> {
        let mut strings = Strings(vec![0]);
        let (symbols, relocations) = (self.symbol_table(&mut strings), self.relocations());
        let (symbols, relocations) = (bytes_of_slice(&symbols), bytes_of_slice(&relocations));
        let rela = format!(".rela{}", self.section);
        let names = [self.section, ".symtab", ".strtab", &rela, ".note.GNU-stack"];
        let [data, symtab, strtab, rela, stack] = names.map(|name| strings.add(name));

        let symbols_at = size_of::<FileHeader64<LE>>() + SECTION_COUNT * size_of::<Section>();
        let relocations_at = symbols_at + symbols.len();
        let strings_at = relocations_at + relocations.len();
        let data_at = (strings_at + strings.0.len()).next_multiple_of(Self::ALIGN as usize);
        let table = |link, info, header| Section {
            sh_link: U32::new(LE, link),
            sh_info: U32::new(LE, info),
            sh_addralign: U64::new(LE, 8),
            sh_entsize: U64::new(LE, 24),
            ..header
        };
        let sections: [Section; SECTION_COUNT] = [
            section(0, elf::SHT_NULL, 0, 0),
            Section {
                sh_flags: U64::new(LE, self.flags),
                sh_size: U64::new(LE, self.size),
                sh_addralign: U64::new(LE, Self::ALIGN),
                ..section(data, elf::SHT_PROGBITS, data_at, 0)
            },
            table(
                STRINGS,
                FIRST_GLOBAL,
                section(symtab, elf::SHT_SYMTAB, symbols_at, symbols.len()),
            ),
            section(strtab, elf::SHT_STRTAB, strings_at, strings.0.len()),
            table(SYMBOLS, DATA, section(rela, elf::SHT_RELA, relocations_at, relocations.len())),
            section(stack, elf::SHT_PROGBITS, data_at, 0),
        ];
        let header = self.file_header();
        let mut head =
            [bytes_of(&header), bytes_of_slice(&sections), symbols, relocations, &strings.0]
                .concat();
        head.resize(data_at, 0);
        head
    }

    fn file_header(&self) -> FileHeader64<LE> {
        let size = size_of::<FileHeader64<LE>>();
        FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_NONE,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_REL),
            e_machine: U16::new(LE, self.machine.id),
            e_version: U32::new(LE, 1),
            e_entry: U64::new(LE, 0),
            e_phoff: U64::new(LE, 0),
            e_shoff: U64::new(LE, size as u64),
            e_flags: U32::new(LE, elf::FileFlags(0)),
            e_ehsize: U16::new(LE, size as u16),
            e_phentsize: U16::new(LE, 0),
            e_phnum: U16::new(LE, 0),
            e_shentsize: U16::new(LE, size_of::<Section>() as u16),
            e_shnum: U16::new(LE, SECTION_COUNT as u16),
            e_shstrndx: U16::new(LE, elf::SymbolSection::new(STRINGS)),
        }
    }

    fn symbol_table(&self, strings: &mut Strings) -> Vec<Sym64<LE>> {
        let symbol = |name, bind, kind, section| Sym64 {
            st_name: U32::new(LE, name),
            st_info: elf::SymbolInfo::new(bind, kind),
            st_shndx: U16::new(LE, section),
            ..Sym64::default()
        };
        let data = elf::SymbolSection::new(DATA);
        let mut table = vec![
            Sym64::default(),
            symbol(strings.add(&self.source), elf::STB_LOCAL, elf::STT_FILE, elf::SHN_ABS),
            symbol(0, elf::STB_LOCAL, elf::STT_SECTION, data),
        ];
        table.extend(self.symbols.iter().map(|Symbol { name, place, exported }| {
            let section = if place.is_some() { data } else { elf::SHN_UNDEF };
            let visibility = if *exported { elf::STV_DEFAULT } else { elf::STV_HIDDEN };
            let place = place.clone().unwrap_or_default();
            Sym64 {
                st_other: elf::SymbolOther(0).with_visibility(visibility),
                st_value: U64::new(LE, place.start),
                st_size: U64::new(LE, place.end - place.start),
                ..symbol(strings.add(name), elf::STB_GLOBAL, elf::STT_OBJECT, section)
            }
        }));
        table
    }

    fn relocations(&self) -> Vec<Rela64<LE>> {
        let relocation = |(at, pointer): &(u64, Pointer)| {
            let (symbol, addend) = match *pointer {
                Pointer::Offset(offset) => (DATA_SYMBOL, offset),
                Pointer::Symbol(index) => (FIRST_GLOBAL + index as u32, 0),
            };
            Rela64 {
                r_offset: U64::new(LE, *at),
                r_info: Rela64::r_info(LE, false, symbol, self.machine.pointer),
                r_addend: I64::new(LE, addend as i64),
            }
        };
        self.pointers.iter().map(relocation).collect()
    }
}

type Section = SectionHeader64<LE>;

fn section(name: u32, kind: elf::SectionType, offset: usize, size: usize) -> Section {
    Section {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::new(LE, SectionFlags(0)),
        sh_addr: U64::new(LE, 0),
        sh_offset: U64::new(LE, offset as u64),
        sh_size: U64::new(LE, size as u64),
        sh_link: U32::new(LE, 0),
        sh_info: U32::new(LE, 0),
        sh_addralign: U64::new(LE, 0),
        sh_entsize: U64::new(LE, 0),
    }
}

struct Strings(Vec<u8>);

impl Strings {
    fn add(&mut self, text: &str) -> u32 {
        let offset = self.0.len() as u32;
        self.0.extend(text.bytes().chain([0]));
        offset
    }
}
