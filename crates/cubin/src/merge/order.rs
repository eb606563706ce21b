//! Puts the pieces' sections and symbols in ptxas's order, and finds them by name.

use std::cell::LazyCell;

use foldhash::{HashMap, HashMapExt};

use crate::catalog::{PARAMETERS, SPECIAL_REGISTERS, Stage};
use crate::piece::{Name, Piece, Section, Symbol};
use crate::{Error, Result, misfit};

/// A name, the same in every piece.
pub(super) type Id = usize;

pub(super) struct Names<'a> {
    ids: HashMap<&'a str, Id>,
    pub texts: Vec<&'a str>,
    /// By piece, then by [`Name`].
    of_piece: Vec<Vec<Id>>,
}

impl<'a> Names<'a> {
    /// The id of the empty name.
    pub const EMPTY: Id = 0;

    pub fn new(pieces: &'a [Piece<'a>]) -> Self {
        let mut ids = HashMap::with_capacity(pieces.iter().map(|piece| piece.names.len()).sum());
        let mut texts = Vec::new();
        let mut intern = |text: &'a str| {
            *ids.entry(text).or_insert_with(|| {
                texts.push(text);
                texts.len() - 1
            })
        };
        intern("");
        let of_piece = pieces.iter().map(|it| it.names.iter().map(|name| intern(name)).collect());
        let of_piece = of_piece.collect();
        Self { ids, texts, of_piece }
    }

    pub fn find(&self, text: &str) -> Option<Id> {
        self.ids.get(text).copied()
    }

    pub fn id(&self, piece: usize, name: Name) -> Result<Id> {
        self.of_piece[piece].get(name.0 as usize).copied().ok_or(Error::Malformed)
    }
}

/// Every piece's items in the order in which ptxas makes them, each with its piece's index.
pub(super) fn as_created<'a, T>(
    pieces: &'a [Piece<'a>],
    items: impl Fn(&'a Piece<'a>) -> &'a [T],
    stage: impl Fn(&T) -> Stage,
) -> Vec<(usize, &'a T)> {
    let frame = pieces.len() - 1;
    let calls_extern = |piece: &Piece| piece.symbols.iter().any(|it| it.stage == Stage::Extern);
    let first_caller = LazyCell::new(|| pieces.iter().position(calls_extern).unwrap_or(frame));
    let moment = |index, stage| match stage {
        Stage::Late if index > 0 => (frame + 1, stage),
        Stage::Closing => (frame + 1, stage),
        Stage::Trailer | Stage::Late | Stage::FrameRelocations => (frame, stage),
        Stage::AddressTable => (*first_caller, stage),
        _ if index == frame => (0, stage),
        _ => (index, stage),
    };
    let all = pieces.iter().enumerate();
    let all = all.flat_map(|(index, piece)| items(piece).iter().map(move |item| (index, item)));
    sorted(all, |&(index, item)| moment(index, stage(item)))
}

/// A stable sort that looks at each item only once, since they are all over memory.
fn sorted<T, K: Copy + Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut keyed: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
    keyed.sort_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, item)| item).collect()
}

/// The merged section and symbol tables.
pub(super) struct Index<'a> {
    pub sections: Vec<(usize, &'a Section<'a>)>,
    pub symbols: Vec<(usize, &'a Symbol)>,
    /// By [`Id`].
    section_named: Vec<Option<u32>>,
    symbol_named: Vec<Option<u32>>,
}

impl<'a> Index<'a> {
    pub fn new(pieces: &'a [Piece<'a>], names: &Names<'_>) -> Result<Self> {
        let sections = as_created(pieces, |piece| &piece.sections, |section| section.stage);
        let sections = sorted(sections, |(_, section)| (section.is_twin, section.class));
        let mut section_named = vec![None; names.texts.len()];
        for (index, &(piece, section)) in (0..).zip(&sections) {
            let id = names.id(piece, section.name)?;
            if section_named[id].replace(index).is_some() {
                return misfit(format!("two sections are named {}", names.texts[id]));
            }
        }

        let created = as_created(pieces, |piece| &piece.symbols, |symbol| symbol.stage);
        let created = sorted(created, |(_, symbol)| symbol.zone);
        let mut symbols: Vec<(usize, &Symbol)> = Vec::with_capacity(created.len());
        let mut symbol_named = vec![None; names.texts.len()];
        for (piece, symbol) in created {
            let id = names.id(piece, symbol.entry.name)?;
            match symbol_named[id] {
                None => {
                    symbol_named[id] = Some(symbols.len() as u32);
                    symbols.push((piece, symbol));
                }
                Some(_) if symbol.stage.is_first_use() => {}
                Some(index) if symbols[index as usize].1.stage == Stage::Forward => {
                    symbols[index as usize] = (piece, symbol);
                }
                Some(_) if matches!(names.texts[id], PARAMETERS | SPECIAL_REGISTERS) => {
                    symbols.push((piece, symbol));
                }
                Some(_) => return misfit(format!("two symbols are named {}", names.texts[id])),
            }
        }
        Ok(Self { sections, symbols, section_named, symbol_named })
    }
}

impl super::Merger<'_> {
    pub(super) fn section_index(&self, piece: usize, name: Name) -> Result<u32> {
        self.look_up(&self.index.section_named, piece, name)
    }

    pub(super) fn symbol_index(&self, piece: usize, name: Name) -> Result<u32> {
        self.look_up(&self.index.symbol_named, piece, name)
    }

    fn look_up(&self, table: &[Option<u32>], piece: usize, name: Name) -> Result<u32> {
        let id = self.names.id(piece, name)?;
        table[id].map_or_else(|| misfit(format!("{} is missing", self.names.texts[id])), Ok)
    }
}
