//! PTX as text: tokens, top-level items and their byte ranges.
//!
//! Nothing here models instructions, so PTX from a future release reads as well as today's. Lexing
//! and outlining never fail or recurse: what makes no sense comes back as an `Unknown` token or item.

mod checksum;
mod demangle;
mod files;
mod lex;
mod locations;
mod names;
mod outline;
mod scan;
mod survey;
mod tensor_memory;

pub use checksum::{checksum, steer_checksum};
pub use demangle::demangled;
pub use files::{pin_source_files, source_files};
pub use lex::{Lexer, Token, TokenKind, integer, lex};
pub use locations::{Locations, Place};
pub use outline::{Item, ItemKind, Linkage, Outline, Space, outline};
pub use survey::{Irregular, Survey, survey};
pub use tensor_memory::TensorMemory;
