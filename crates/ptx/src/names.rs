//! The parts of generated names that say nothing about the code.

use std::ops::Range;

use memchr::memchr_iter;

use crate::lex::run;

/// Compilers follow these with a number that counts through the file.
const FAMILIES: [&[u8]; 7] = [
    b"$L__BB",
    b"$L__tmp",
    b"$L__func_begin",
    b"$L__func_end",
    b"$L_brx_",
    b"__local_depot",
    b"prototype_",
];

/// Counts each family from its first number in one function, which keeps distinct names distinct.
#[derive(Default)]
pub(crate) struct Numbering {
    firsts: [Option<u32>; FAMILIES.len()],
}

impl Numbering {
    pub fn applies(word: &[u8]) -> bool {
        FAMILIES.iter().any(|family| word.starts_with(family))
    }

    /// Where `word` has such a number, and what to put there instead.
    pub fn renumber(&mut self, word: &[u8]) -> Option<(Range<usize>, u32)> {
        let family = FAMILIES.iter().position(|family| word.starts_with(family))?;
        let start = FAMILIES[family].len();
        let digits = start..run(word, start, |byte| byte.is_ascii_digit());
        let number = decimal(&word[digits.clone()])?;
        Some((digits, number.wrapping_sub(*self.firsts[family].get_or_insert(number))))
    }
}

/// The value of digits without leading zeros.
fn decimal(digits: &[u8]) -> Option<u32> {
    match digits {
        [b'0', _, ..] => None,
        _ => str::from_utf8(digits).ok()?.parse().ok(),
    }
}

/// Finds the tag that nvcc puts in names private to a file, such as `_40d38c60_4_a_cu_a339dfd0`: a
/// hash of the path, the file's name after its length, and usually a second hash.
pub(crate) fn file_tag(word: &[u8]) -> Option<Range<usize>> {
    const HASH: usize = "_40d38c60".len();
    let is_hash = |at: usize| matches!(word.get(at..at + HASH), Some([b'_', digits @ ..]) if digits.iter().all(u8::is_ascii_hexdigit));
    if word.len() < 2 * HASH {
        return None;
    }
    memchr_iter(b'_', word).filter(|&start| is_hash(start)).find_map(|start| {
        let length = start + HASH + 1;
        let name = run(word.get(..word.len().min(length + 4))?, length.min(word.len()), |byte| {
            byte.is_ascii_digit()
        });
        (word.get(length - 1) == Some(&b'_') && word.get(name) == Some(&b'_')).then_some(())?;
        let end = name + 1 + decimal(&word[length..name])? as usize;
        (end <= word.len()).then(|| start..if is_hash(end) { end + HASH } else { end })
    })
}
