//! Putting the real images into an object that was compiled with placeholders.
//!
//! The layout of the wrapper's descriptors changes between releases, and nothing here knows it. A
//! descriptor holds each image as a pair of pointers, so it is enough to give the section new
//! contents and move every relocation and symbol that points into it. An object that refers to
//! its images in any other way is left alone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::offset_of;

use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use object::elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef, U64};

use crate::Result;
use crate::scan::{self, BUNDLE_PREFIX, IMAGE_LIST_SECTION};
use crate::span::{Hashed, Lazy, Span};

/// Why an object can't be spliced safely.
pub(super) type Obstacle = &'static str;

const UNREADABLE: Obstacle = "clang's object can't be read";
const MISSING: Obstacle = "the wrapper does not keep the images as they are in one section";
const ODD_REFERENCE: Obstacle = "the wrapper does not refer to each image by two pointers";

/// What the wrapper sees in place of an image.
pub(super) struct Placeholder<'a> {
    pub bytes: [u8; Placeholder::LEN],
    image: &'a Hashed,
}

impl<'a> Placeholder<'a> {
    /// Odd, so that alignment parts each one's end from the next one's start.
    const LEN: usize = 31;

    /// Distinct for each `row`, or LLVM could fold two into one. Never with a zero byte, or it
    /// could take one for a C string and give it a section of its own.
    pub fn new(row: usize, image: &'a Hashed) -> Self {
        let mut source = blake3::Hasher::new();
        let digits =
            source.update(&row.to_le_bytes()).update(image.digest.as_bytes()).finalize().to_hex();
        let bytes = std::array::from_fn(|index| digits.as_bytes()[index]);
        Self { bytes, image }
    }
}

const LEN: u64 = Placeholder::LEN as u64;

/// The changes that turn the object into the real one.
pub(super) struct Splice<'a> {
    /// By each placeholder's offset in the section: its image's offset, and the image.
    images: Images<'a>,
    /// Where in the file the section's new contents go.
    start: u64,
    /// 64-bit fields to overwrite, by their offset in the file.
    patches: Vec<(u64, u64)>,
}

type Section = SectionHeader64<LE>;

impl<'a> Splice<'a> {
    pub fn plan(file: &File, placeholders: &[Placeholder<'a>]) -> Result<Result<Self, Obstacle>> {
        let span = Span::whole(file)?;
        Ok(Self::plan_in(&span.lazy(), span.len, placeholders))
    }

    /// Appends the images to the file and points the object at them.
    pub fn apply(self, file: &mut File) -> Result<()> {
        for (offset, value) in self.patches {
            file.write_all_at(&value.to_le_bytes(), offset)?;
        }
        let mut end = self.start;
        for (offset, image) in self.images.into_values() {
            image.copy_to(file, self.start + offset)?;
            end = self.start + offset + image.len;
        }
        Ok(file.set_len(end)?)
    }

    fn plan_in(file: &Lazy<'_>, len: u64, wanted: &[Placeholder<'a>]) -> Result<Self, Obstacle> {
        let header = FileHeader64::<LE>::parse(file).map_err(|_| UNREADABLE)?;
        let sections = scan::named_sections(file).ok_or(UNREADABLE)?;
        let mut bundles = (0..)
            .zip(&sections)
            .filter(|(_, (name, _))| name.starts_with(BUNDLE_PREFIX.as_bytes()));
        let (Some((index, (_, bundle))), None) = (bundles.next(), bundles.next()) else {
            return Err(MISSING);
        };
        let align = bundle.sh_addralign(LE).max(1);
        let contents = bundle.data(LE, file).map_err(|_| UNREADABLE)?;
        let (images, size) = lay_out(contents, align, wanted).ok_or(MISSING)?;
        let start = len.next_multiple_of(align);
        let at = header.e_shoff(LE) + u64::from(index) * size_of::<Section>() as u64;
        let patches = vec![
            (at + offset_of!(Section, sh_offset) as u64, start),
            (at + offset_of!(Section, sh_size) as u64, size),
        ];
        let mut splice = Self { images, start, patches };
        let symbols = splice.move_symbols(file, &sections, index)?;
        let pointer = match header.e_machine(LE) {
            elf::EM_X86_64 => elf::R_X86_64_64,
            elf::EM_AARCH64 => elf::R_AARCH64_ABS64,
            _ => return Err(UNREADABLE),
        };
        splice.move_pointers(file, &sections, &symbols, pointer)?;
        Ok(splice)
    }

    /// Where the start or the end of a placeholder goes.
    fn moved(&self, old: u64) -> Result<u64, Obstacle> {
        match self.images.range(..=old).next_back() {
            Some((start, (new, _))) if *start == old => Ok(*new),
            Some((start, (new, image))) if start + LEN == old => Ok(new + image.len),
            _ => Err(ODD_REFERENCE),
        }
    }

    /// Gives the old value of each symbol in the section, by the symbol's index.
    fn move_symbols(
        &mut self,
        file: &Lazy<'_>,
        sections: &[(&[u8], &Section)],
        bundle: u32,
    ) -> Result<HashMap<u32, u64>, Obstacle> {
        let table = sections.iter().find(|(_, section)| section.sh_type(LE) == elf::SHT_SYMTAB);
        let mut values = HashMap::new();
        for (index, (at, symbol)) in
            (0..).zip(records::<Sym64<LE>>(file, table.ok_or(UNREADABLE)?.1)?)
        {
            if symbol.st_shndx.get(LE) == elf::SymbolSection::new(bundle) {
                let (value, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
                let (start, end) = (self.moved(value)?, self.moved(value.saturating_add(size))?);
                self.patches.push((at + offset_of!(Sym64<LE>, st_value) as u64, start));
                self.patches.push((at + offset_of!(Sym64<LE>, st_size) as u64, end - start));
                values.insert(index, value);
            }
        }
        Ok(values)
    }

    fn move_pointers(
        &mut self,
        file: &Lazy<'_>,
        sections: &[(&[u8], &Section)],
        symbols: &HashMap<u32, u64>,
        pointer: elf::RelocationType,
    ) -> Result<(), Obstacle> {
        let mut pointed_at = HashSet::new();
        for (_, table) in sections.iter().filter(|(_, table)| table.sh_type(LE) == elf::SHT_RELA) {
            let (name, holder) = sections.get(table.sh_info(LE) as usize).ok_or(UNREADABLE)?;
            for (at, relocation) in records::<Rela64<LE>>(file, table)? {
                let Some(&base) = symbols.get(&relocation.r_sym(LE, false)) else { continue };
                if relocation.r_type(LE, false) != pointer {
                    return Err(ODD_REFERENCE);
                }
                let old = base.wrapping_add_signed(relocation.r_addend.get(LE));
                let addend = self.moved(old)?.wrapping_sub(self.moved(base)?);
                self.patches.push((at + offset_of!(Rela64<LE>, r_addend) as u64, addend));
                if *name == IMAGE_LIST_SECTION.as_bytes() {
                    self.resize_listed(
                        file,
                        holder.sh_offset(LE) + relocation.r_offset.get(LE),
                        old,
                    )?;
                } else {
                    pointed_at.insert(old);
                }
            }
        }
        // Without a pointer to its end, an image's size would be a number that we can't find.
        let both_ends =
            |start: &u64| pointed_at.contains(start) && pointed_at.contains(&(start + LEN));
        if self.images.keys().all(both_ends) { Ok(()) } else { Err(ODD_REFERENCE) }
    }

    /// In the list of images, a size follows each pointer.
    fn resize_listed(&mut self, file: &Lazy<'_>, pointer: u64, old: u64) -> Result<(), Obstacle> {
        let (_, image) = self.images.get(&old).ok_or(ODD_REFERENCE)?;
        if file.read_at::<U64<LE>>(pointer + 8).map(|size| size.get(LE)) != Ok(LEN) {
            return Err(ODD_REFERENCE);
        }
        self.patches.push((pointer + 8, image.len));
        Ok(())
    }
}

type Images<'a> = BTreeMap<u64, (u64, &'a Hashed)>;

/// Places the images in the order of their placeholders, and gives the section's new size. `None`
/// unless `section` is every placeholder once, with only zeros between them.
fn lay_out<'a>(
    section: &[u8],
    align: u64,
    wanted: &[Placeholder<'a>],
) -> Option<(Images<'a>, u64)> {
    let mut wanted: HashMap<_, _> = wanted.iter().map(|p| (&p.bytes[..], p.image)).collect();
    let (mut images, mut old_end, mut new_end) = (Images::new(), 0, 0_u64);
    while let Some(gap) = section[old_end..].iter().position(|byte| *byte != 0) {
        let old = old_end + gap;
        old_end = old + Placeholder::LEN;
        let image = wanted.remove(section.get(old..old_end)?)?;
        // Where one's end is the next one's start, a pointer may mean either.
        let new = if gap == 0 { new_end } else { new_end.next_multiple_of(align) };
        images.insert(old as u64, (new, image));
        new_end = new + image.len;
    }
    wanted.is_empty().then_some((images, new_end))
}

/// The entries of a table, each with its offset in the file.
fn records<'a, T: object::Pod>(
    file: &'a Lazy<'_>,
    table: &Section,
) -> Result<impl Iterator<Item = (u64, &'a T)> + use<'a, T>, Obstacle> {
    let records: &[T] = table.data_as_array(LE, file).map_err(|_| UNREADABLE)?;
    Ok((table.sh_offset(LE)..).step_by(size_of::<T>()).zip(records))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_for_one_image_differ_and_hold_no_zero() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let image = Hashed::of(&File::open(file.path()).unwrap()).unwrap();
        let all: HashSet<_> = (0..2000).map(|row| Placeholder::new(row, &image).bytes).collect();
        assert_eq!(all.len(), 2000);
        assert!(all.iter().all(|bytes| !bytes.contains(&0)));
    }
}
