//! The instructions for which ptxas reserves shared memory throughout a module.

use crate::lex::{Lexer, TokenKind};

/// How code manages Blackwell's tensor memory, if only in a dead branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TensorMemory {
    /// It neither allocates nor frees any.
    #[default]
    Unmanaged,
    /// It allocates or frees some, or gives up its right to.
    Managed,
    /// It allocates for a pair of thread blocks.
    Paired,
}

impl TensorMemory {
    pub(crate) const OPCODE: &[u8] = b"tcgen05";

    /// Whether ptxas reserves shared memory for it.
    pub fn is_managed(self) -> bool {
        self != Self::Unmanaged
    }

    /// Reads the modifiers after the opcode.
    pub(crate) fn read(mut tokens: Lexer<'_>) -> Self {
        let mut modifiers = std::iter::from_fn(|| tokens.eat(TokenKind::Directive));
        match modifiers.next().map(|operation| operation.text) {
            Some(b".alloc") if modifiers.any(|it| it.is(".cta_group::2")) => Self::Paired,
            Some(b".alloc" | b".dealloc" | b".relinquish_alloc_permit") => Self::Managed,
            _ => Self::Unmanaged,
        }
    }
}
