//! The source files that `.file` directives name.
//!
//! ptxas up to 13.0 stats each one that comes without a time, and records the result in the cubin.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use memchr::{memchr_iter, memmem};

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
/// No line moves. A path without a stamp stays as it is. So, in effect, does one whose time is 0:
/// ptxas takes that for no time at all.
pub fn pin_source_files(ptx: &[u8], stamp: impl Fn(&[u8]) -> Option<(u64, u64)>) -> Cow<'_, [u8]> {
    let stamps: HashMap<_, _> =
        source_files(ptx).into_iter().filter_map(|path| Some((path, stamp(path)?))).collect();
    if stamps.is_empty() {
        return Cow::Borrowed(ptx);
    }
    let mut pinned = Vec::with_capacity(ptx.len() + 32 * stamps.len());
    let mut copied = 0;
    for Unpinned { path, old_stamp } in unpinned(ptx) {
        let Some((time, size)) = stamps.get(path) else { continue };
        pinned.extend_from_slice(&ptx[copied..old_stamp.start]);
        pinned.extend_from_slice(format!(", {time}, {size}").as_bytes());
        copied = old_stamp.end;
        pinned.extend(memchr_iter(b'\n', &ptx[old_stamp]).map(|_| b'\n'));
    }
    pinned.extend_from_slice(&ptx[copied..]);
    Cow::Owned(pinned)
}

fn unpinned(ptx: &[u8]) -> impl Iterator<Item = Unpinned<'_>> {
    outline(ptx)
        .filter(|item| item.kind == ItemKind::File)
        .filter_map(|item| Unpinned::read(&mut Lexer::within(ptx, item.range)))
}

/// A directive with no time, or a time of 0.
struct Unpinned<'a> {
    path: &'a [u8],
    old_stamp: Range<usize>,
}

impl<'a> Unpinned<'a> {
    fn read(tokens: &mut Lexer<'a>) -> Option<Self> {
        let mut next = |kind| tokens.next_code().filter(|token| token.kind == kind);
        next(TokenKind::Directive).filter(|token| token.is(".file"))?;
        next(TokenKind::Number)?;
        let path = next(TokenKind::String)?;
        let mut end = path.end();
        if next(TokenKind::Punct(b',')).is_some() {
            end = next(TokenKind::Number).filter(|time| integer(time.text) == Some(0))?.end();
            if next(TokenKind::Punct(b',')).is_some() {
                end = next(TokenKind::Number)?.end();
            }
        }
        Some(Self { path: path.unquoted()?, old_stamp: path.end()..end })
    }
}
