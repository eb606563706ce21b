//! Joins pieces into a cubin.

mod file;
mod order;
mod sections;
mod tables;

use crate::catalog::SHARED_BASE;
use crate::claims::{self, Property};
use crate::elf::Identity;
use crate::piece::{Frame, Piece};
use crate::{Layout, Result};
use order::{Index, Names};

/// The cubin that ptxas writes for a module with this frame and these functions, in compile order.
///
/// `ptx_text` appends the contents of `.nv_debug_ptx_txt`, and is called if the frame has one.
pub fn merge(
    layout: Layout,
    frame: Frame,
    mut functions: Vec<Piece>,
    ptx_text: &dyn Fn(&mut Vec<u8>),
) -> Result<Vec<u8>> {
    let Frame { identity, piece } = frame;
    let mut routines = 0u32;
    for function in &mut functions {
        function.renumber_routines(|number| number.checked_add(routines))?;
        routines = routines.saturating_add(function.routines);
    }
    let mut pieces = functions;
    pieces.push(piece);
    claims::check(&pieces, identity.sm())?;
    let erased = claims::value(Property::SharedBaseErased, &pieces) == Some(1);
    let names = Names::new(&pieces);
    let erased = names.find(SHARED_BASE).filter(|_| erased);
    let index = Index::new(&pieces, &names)?;
    Merger { layout, identity, pieces: &pieces, names, index, erased, ptx_text }.write()
}

struct Merger<'a> {
    layout: Layout,
    identity: Identity,
    /// The functions, then the frame.
    pieces: &'a [Piece],
    names: Names<'a>,
    index: Index<'a>,
    /// The symbol whose entry and name are blanked out, if any.
    erased: Option<order::Id>,
    ptx_text: &'a dyn Fn(&mut Vec<u8>),
}

impl Merger<'_> {
    fn functions(&self) -> &[Piece] {
        &self.pieces[..self.pieces.len() - 1]
    }

    fn has_tidy_strings(&self) -> bool {
        self.layout.tidy_strings && self.identity.sm() >= 90
    }

    fn has_twins(&self) -> bool {
        self.index.sections.last().is_some_and(|(_, section)| section.is_twin)
    }
}
