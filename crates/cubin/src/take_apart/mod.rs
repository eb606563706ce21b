//! Cuts a cubin into pieces.

mod joined;
mod properties;
mod sections;
mod strings;
mod symbols;

use std::collections::{HashMap, HashSet};

use crate::catalog::{ADDRESS_TABLE_RELOCATIONS, ROUTINE, Role, Stage};
use crate::elf::{Elf, u32_at, u64_at};
use crate::piece::{Frame, Name, Piece};
use crate::{Error, Layout, Result, unfamiliar};

/// What the PTX says about a function in the cubin, and the cubin alone cannot.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    /// Its name.
    pub name: &'a str,
    /// What identifies its code. `None` for a stub, which has nothing but calls.
    pub key: Option<blake3::Hash>,
    /// The externs that it or its callees call, in the order of their declarations.
    pub externs: Vec<&'a str>,
    /// Whether it or its callees name a shared variable, if only in dead code.
    pub names_shared: bool,
    /// Whether they name any other variable.
    pub names_variables: bool,
}

/// A cubin in pieces.
#[derive(Debug)]
pub struct Pieces {
    /// What belongs to no function.
    pub frame: Frame,
    /// One for each function, in the order given.
    pub functions: Vec<Piece>,
    /// The symbols in the slots of the address table.
    pub address_table: Vec<String>,
}

/// Takes apart a cubin that holds `functions`, in compile order, and the variables named.
///
/// `leftovers` identifies the functions that ptxas read but did not compile, if there were any.
///
/// This trusts the rules that it knows. Merge the pieces and compare to see that they held.
pub fn take_apart(
    cubin: &[u8],
    layout: Layout,
    functions: &[Function<'_>],
    variables: &HashSet<&str>,
    leftovers: Option<blake3::Hash>,
) -> Result<Pieces> {
    let elf = Elf::read(cubin)?;
    let mut cutter = Cutter::new(&elf, layout, functions)?;
    cutter.cut_symbols(variables)?;
    cutter.cut_sections()?;
    cutter.cut_strings()?;
    cutter.record_properties(leftovers)?;
    let address_table = cutter.address_table()?;

    let mut pieces: Vec<_> = cutter.pieces.into_iter().map(|builder| builder.piece).collect();
    let frame = Frame { identity: elf.identity, piece: pieces.pop().unwrap_or_default() };
    let mut routines = 0;
    for piece in &mut pieces {
        count_routines_from_zero(piece, routines)?;
        routines += piece.routines;
    }
    Ok(Pieces { frame, functions: pieces, address_table })
}

/// An index into [`Cutter::pieces`]: a function's, or the frame's after them.
type Owner = usize;

struct Cutter<'a> {
    elf: &'a Elf<'a>,
    layout: Layout,
    functions: &'a [Function<'a>],
    /// By section index.
    roles: Vec<(Role<'a>, Owner)>,
    /// By symbol index.
    symbols: Vec<(&'a str, Owner)>,
    pieces: Vec<Builder<'a>>,
    shared_base_erased: bool,
}

impl<'a> Cutter<'a> {
    fn new(elf: &'a Elf<'a>, layout: Layout, functions: &'a [Function<'a>]) -> Result<Self> {
        let owners: HashMap<_, _> = functions.iter().map(|it| it.name).zip(0..).collect();
        let has_early_table = functions.first().is_some_and(|first| !first.externs.is_empty())
            || elf.sections.iter().any(|section| section.name.starts_with(".nv.global"));
        let roles = elf.sections.iter().map(|section| {
            let owned = Role::of(section.name).and_then(|role| match role.function {
                Some(function) => Some((role, *owners.get(function)?)),
                None if role.stage == Stage::AddressTable && has_early_table => {
                    Some((Role { stage: Stage::Variables, ..role }, functions.len()))
                }
                None => Some((role, functions.len())),
            });
            owned.map_or_else(|| unfamiliar(format!("section {}", section.name)), Ok)
        });
        let names = functions.iter().map(|function| function.name).chain([""]);
        Ok(Self {
            elf,
            layout,
            functions,
            roles: roles.collect::<Result<_>>()?,
            symbols: Vec::new(),
            pieces: names.map(Builder::new).collect(),
            shared_base_erased: false,
        })
    }

    fn frame(&self) -> Owner {
        self.functions.len()
    }

    fn has_tidy_strings(&self) -> bool {
        self.layout.tidy_strings && self.elf.identity.sm() >= 90
    }

    fn symbol(&self, index: u32) -> Result<(&'a str, Owner)> {
        self.symbols.get(index as usize).copied().ok_or(Error::Malformed)
    }

    /// Names a symbol for `owner`, who may refer to its own and the frame's.
    fn symbol_name(&mut self, owner: Owner, index: u32) -> Result<Name> {
        let (name, of) = self.symbol(index)?;
        self.refer(owner, name, of)
    }

    /// Names a section likewise.
    fn section_name(&mut self, owner: Owner, index: u32) -> Result<Name> {
        let &(_, of) = self.roles.get(index as usize).ok_or(Error::Malformed)?;
        self.refer(owner, self.elf.sections[index as usize].name, of)
    }

    fn refer(&mut self, owner: Owner, name: &'a str, of: Owner) -> Result<Name> {
        if of != owner && of != self.frame() {
            return unfamiliar(format!("reference to {name}"));
        }
        Ok(self.pieces[owner].name(name))
    }

    fn address_table(&self) -> Result<Vec<String>> {
        let mut slots = Vec::new();
        for section in ADDRESS_TABLE_RELOCATIONS.iter().filter_map(|name| self.elf.section(name)) {
            for entry in sections::relocations(section)? {
                slots.push((u64_at(entry, 0)?, self.symbol(u32_at(entry, 12)?)?.0));
            }
        }
        slots.sort_unstable();
        Ok(slots.into_iter().map(|(_, name)| name.to_owned()).collect())
    }
}

/// A piece in the making.
struct Builder<'a> {
    piece: Piece,
    names: HashMap<&'a str, Name>,
    has_parameters: bool,
}

impl<'a> Builder<'a> {
    fn new(name: &'a str) -> Self {
        let mut builder =
            Self { piece: Piece::default(), names: HashMap::new(), has_parameters: false };
        builder.name(name);
        builder
    }

    fn name(&mut self, text: &'a str) -> Name {
        *self.names.entry(text).or_insert_with(|| {
            self.piece.names.push(text.to_owned());
            Name(self.piece.names.len() as u32 - 1)
        })
    }
}

fn count_routines_from_zero(piece: &mut Piece, first: u32) -> Result<()> {
    piece.routines = piece.names.iter().filter(|name| name.starts_with(ROUTINE)).count() as u32;
    let count = piece.routines;
    piece.renumber_routines(|number| number.checked_sub(first).filter(|&number| number < count))
}
