//! The source files that `.file` directives name.
//!
//! ptxas up to 13.0 stats each one that comes without a time, and records the result in the cubin.

use std::collections::HashSet;
use std::ops::Range;

use memchr::memmem;

use crate::checksum::{checksum, steer_checksum};
use crate::lex::{Lexer, TokenKind, integer};
use crate::outline::{ItemKind, outline};

/// The distinct paths that ptxas would stat, in order. One inside a comment may be among them.
pub fn source_files(ptx: &[u8]) -> Vec<&[u8]> {
    let mut seen = HashSet::new();
    let mut paths = Vec::new();
    // A directive in a comment can run on over real ones, so each candidate is read afresh. The
    // budget keeps that linear; the outline, which knows where comments are, takes over after it.
    let mut budget = 2 * ptx.len();
    for start in memmem::find_iter(ptx, b".file") {
        let mut tokens = Lexer::within(ptx, start..ptx.len());
        paths.extend(Unpinned::read(&mut tokens));
        let Some(left) = budget.checked_sub(tokens.offset() - start) else {
            paths = unpinned(ptx).collect();
            break;
        };
        budget = left;
    }
    paths.into_iter().map(|file| file.path).filter(|&path| seen.insert(path)).collect()
}

/// Writes into each directive the modification time (in seconds) and size that `stamp` gives for
/// its path, so that ptxas makes the same cubin on a machine without the sources.
///
/// No line moves, and the [`checksum`] stays. A path without a stamp stays as it is. So, in effect,
/// does one whose time is 0: ptxas takes that for no time at all.
///
/// Gives `None` unless each such directive starts its line and ends on it. Only then does ptxas
/// leave it out of the copy of the text that it puts in the cubin.
pub fn pin_source_files(
    ptx: &[u8],
    stamp: impl Fn(&[u8]) -> Option<(u64, u64)>,
) -> Option<Vec<u8>> {
    let mut pinned = Vec::with_capacity(ptx.len() + (8 << 10));
    let mut copied = 0;
    for Unpinned { start, path, old_stamp } in unpinned(ptx) {
        let Some((time, size)) = stamp(path) else { continue };
        let before = ptx[..start].iter().rfind(|byte| !matches!(byte, b' ' | b'\t'));
        if before.is_some_and(|&byte| byte != b'\n') || ptx[start..old_stamp.end].contains(&b'\n') {
            return None;
        }
        pinned.extend_from_slice(&ptx[copied..old_stamp.start]);
        pinned.extend_from_slice(format!(", {time}, {size}").as_bytes());
        copied = old_stamp.end;
    }
    let last_stamp_end = pinned.len();
    pinned.extend_from_slice(&ptx[copied..]);
    if copied > 0 {
        steer_checksum(&mut pinned, last_stamp_end, checksum(ptx));
    }
    Some(pinned)
}

fn unpinned(ptx: &[u8]) -> impl Iterator<Item = Unpinned<'_>> {
    outline(ptx)
        .filter(|item| item.kind == ItemKind::File)
        .filter_map(|item| Unpinned::read(&mut Lexer::within(ptx, item.range)))
}

/// A directive with no time, or a time of 0.
struct Unpinned<'a> {
    start: usize,
    path: &'a [u8],
    old_stamp: Range<usize>,
}

impl<'a> Unpinned<'a> {
    fn read(tokens: &mut Lexer<'a>) -> Option<Self> {
        let mut next = |kind| tokens.next_code().filter(|token| token.kind == kind);
        let start = next(TokenKind::Directive).filter(|token| token.is(".file"))?.start;
        next(TokenKind::Number)?;
        let path = next(TokenKind::String)?;
        let mut end = path.end();
        if next(TokenKind::Punct(b',')).is_some() {
            end = next(TokenKind::Number).filter(|time| integer(time.text) == Some(0))?.end();
            if next(TokenKind::Punct(b',')).is_some() {
                end = next(TokenKind::Number)?.end();
            }
        }
        Some(Self { start, path: path.unquoted()?, old_stamp: path.end()..end })
    }
}
