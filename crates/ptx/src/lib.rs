//! PTX as text: tokens, top-level items and their byte ranges.
//!
//! Nothing here models instructions, so PTX from a future release reads as well as today's. No
//! function fails or recurses: what makes no sense comes back as an `Unknown` token or item.

mod files;
mod lex;
mod outline;
mod scan;

pub use files::{pin_source_files, source_files};
pub use lex::{Lexer, Token, TokenKind, integer, lex};
pub use outline::{Item, ItemKind, Linkage, Outline, Space, outline};
