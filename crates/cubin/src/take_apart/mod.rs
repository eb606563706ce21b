//! Cuts a cubin into pieces.

mod joined;
mod properties;
mod relocatable;
mod sections;
mod strings;
mod symbols;

use std::collections::{HashMap, HashSet};

use crate::catalog::{
    ADDRESS_TABLE_RELOCATIONS, Class, PARAMETERS, ROUTINE, Role, SPECIAL_REGISTERS, Stage,
};
use crate::elf::{Elf, u32_at, u64_at};
use crate::piece::{Frame, Name, Piece};
use crate::{Error, Layout, Place, Result, unfamiliar};

/// What the PTX says about a function in the cubin, and the cubin alone cannot.
#[derive(Clone, Debug, Default)]
pub struct Function<'a> {
    /// Its name.
    pub name: &'a str,
    /// What identifies its code. `None` for a stub, which has nothing but calls.
    pub key: Option<blake3::Hash>,
    /// Where it is in the text. `None` for one of ptxas's own routines.
    pub place: Option<Place>,
    /// Whether it is a kernel. Only relocatable code has other functions.
    pub is_kernel: bool,
    /// The externs that its section's code calls, in the order of their declarations.
    pub externs: Vec<&'a str>,
    /// Whether it is a kernel with a table of its copies of the functions whose address is taken.
    pub uses_pointers: bool,
    /// In relocatable code, what identifies a kernel's register limit, if it has one.
    pub limit: Option<u64>,
    /// Whether its section's code names a shared variable, if only in dead code.
    pub names_shared: bool,
    /// Whether it names any other variable.
    pub names_variables: bool,
}

/// A cubin in pieces.
#[derive(Debug)]
pub struct Pieces {
    /// What belongs to no function.
    pub frame: Frame<'static>,
    /// For each function given, its own piece and those of ptxas's routines that it calls.
    pub functions: Vec<Vec<Piece<'static>>>,
    /// The functions' indexes in compile order.
    pub order: Vec<usize>,
    /// For each function, whether its section's code uses the stack, as code that spills does.
    pub has_stack: Vec<bool>,
    /// The symbols in the slots of the address table.
    pub address_table: Vec<String>,
}

/// Takes apart a cubin that holds `functions` and the variables named. The functions of a whole
/// program must be in compile order.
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
    let (functions, given): (Vec<_>, Vec<_>) = match elf.identity.is_relocatable() {
        true => relocatable::compile_order(&elf, functions)?.into_iter().unzip(),
        false => functions.iter().cloned().zip((0..).map(Some)).unzip(),
    };
    let mut cutter = Cutter::new(&elf, layout, &functions)?;
    cutter.cut_symbols(variables)?;
    cutter.cut_sections()?;
    cutter.cut_strings()?;
    cutter.record_properties(leftovers)?;
    if elf.identity.is_relocatable() {
        cutter.record_calls()?;
    }
    let address_table = cutter.address_table()?;

    let mut has_stack = vec![false; given.iter().flatten().count()];
    for (index, builder) in given.iter().zip(&cutter.pieces) {
        index.inspect(|&index| has_stack[index] = builder.has_stack);
    }
    let mut pieces: Vec<_> = cutter.pieces.into_iter().map(|builder| builder.piece).collect();
    let frame = Frame { identity: elf.identity, piece: pieces.pop().unwrap_or_default() };
    let mut routines = 0;
    for piece in &mut pieces {
        count_routines_from_zero(piece, routines)?;
        routines += piece.routines;
    }
    let functions = relocatable::with_routines(pieces, &given, &cutter.callees);
    Ok(Pieces {
        frame,
        functions,
        order: given.into_iter().flatten().collect(),
        has_stack,
        address_table,
    })
}

/// An index into [`Cutter::pieces`]: a function's, or the frame's after them.
type Owner = usize;

struct Cutter<'a> {
    elf: &'a Elf<'a>,
    layout: Layout,
    functions: &'a [Function<'a>],
    owners: HashMap<&'a str, Owner>,
    /// By section index.
    roles: Vec<(Role<'a>, Owner)>,
    /// By symbol index.
    symbols: Vec<(&'a str, Owner)>,
    pieces: Vec<Builder<'a>>,
    /// For each function, the others that it calls, in the call graph's order.
    callees: Vec<Vec<Owner>>,
    shared_base_erased: bool,
}

impl<'a> Cutter<'a> {
    fn new(elf: &'a Elf<'a>, layout: Layout, functions: &'a [Function<'a>]) -> Result<Self> {
        let owners: HashMap<_, _> = functions.iter().map(|it| it.name).zip(0..).collect();
        let has_early_table = functions.first().is_some_and(|first| !first.externs.is_empty())
            || elf.sections.iter().any(|section| section.name.starts_with(".nv.global"));
        let roles = elf.sections.iter().map(|section| {
            let owned = Role::of(section.name).and_then(|role| match role.function {
                Some(function) => {
                    let owner: Owner = *owners.get(function)?;
                    Some((Role { stage: stage_in(elf, &functions[owner], role), ..role }, owner))
                }
                None if role.stage == Stage::AddressTable && has_early_table => {
                    Some((Role { stage: Stage::Variables, ..role }, functions.len()))
                }
                None => Some((role, functions.len())),
            });
            owned.map_or_else(|| unfamiliar(format!("section {}", section.name)), Ok)
        });
        let mut roles = roles.collect::<Result<Vec<_>>>()?;
        find_late_relocations(&mut roles, functions);
        let names = functions.iter().map(|function| function.name).chain([""]);
        Ok(Self {
            elf,
            layout,
            functions,
            owners,
            roles,
            symbols: Vec::new(),
            pieces: names.map(Builder::new).collect(),
            callees: vec![Vec::new(); functions.len()],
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

    /// Names a symbol for `owner`, who in a whole program may refer only to its own and the frame's.
    fn symbol_name(&mut self, owner: Owner, index: u32) -> Result<Name> {
        let (name, of) = self.symbol(index)?;
        if matches!(name, PARAMETERS | SPECIAL_REGISTERS) {
            return unfamiliar(format!("reference to {name}"));
        }
        self.refer(owner, name, of)
    }

    /// Names a section likewise.
    fn section_name(&mut self, owner: Owner, index: u32) -> Result<Name> {
        let &(_, of) = self.roles.get(index as usize).ok_or(Error::Malformed)?;
        self.refer(owner, self.elf.sections[index as usize].name, of)
    }

    fn refer(&mut self, owner: Owner, name: &'a str, of: Owner) -> Result<Name> {
        if of != owner && of != self.frame() && !self.elf.identity.is_relocatable() {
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

/// When one of a function's sections is made.
fn stage_in(elf: &Elf<'_>, function: &Function<'_>, role: Role<'_>) -> Stage {
    match role.class {
        Class::Constants if elf.identity.is_relocatable() => Stage::Tail,
        Class::Metadata if !function.is_kernel => Stage::Attributes,
        _ => role.stage,
    }
}

/// Finds the relocation sections that were made later than their names suggest.
fn find_late_relocations(roles: &mut [(Role<'_>, Owner)], functions: &[Function<'_>]) {
    let mut latest = [(0, Stage::Preamble); 2];
    for (role, owner) in roles.iter_mut().filter(|(role, _)| role.class == Class::Relocations) {
        let latest = &mut latest[usize::from(role.is_twin)];
        match functions.get(*owner) {
            // Those of a table of copies are, unless a branch table has made them already.
            Some(function) if *owner < latest.0 && function.uses_pointers => {
                role.stage = Stage::Late
            }
            Some(_) => latest.0 = latest.0.max(*owner),
            // So are those of an address table that the first function did without.
            None => {
                role.stage = role.stage.max(latest.1);
                *latest = (*owner, role.stage);
            }
        }
    }
}

/// A piece in the making.
#[derive(Default)]
struct Builder<'a> {
    piece: Piece<'static>,
    names: HashMap<&'a str, Name>,
    has_parameters: bool,
    has_stack: bool,
}

impl<'a> Builder<'a> {
    fn new(name: &'a str) -> Self {
        let mut builder = Self::default();
        builder.name(name);
        builder
    }

    fn name(&mut self, text: &'a str) -> Name {
        *self.names.entry(text).or_insert_with(|| {
            self.piece.names.push(text.to_owned().into());
            Name(self.piece.names.len() as u32 - 1)
        })
    }
}

fn count_routines_from_zero(piece: &mut Piece, first: u32) -> Result<()> {
    piece.routines = piece.names.iter().filter(|name| name.starts_with(ROUTINE)).count() as u32;
    let count = piece.routines;
    piece.renumber_routines(|number| number.checked_sub(first).filter(|&number| number < count))
}
