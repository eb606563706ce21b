//! The lexer. Its tokens tile the input: every byte is in exactly one.

use std::ops::Range;

use memchr::{memchr, memmem};

/// What a [`Token`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A run of blanks and line ends.
    Whitespace,
    /// `// ...` without its line feed, or `/* ... */`.
    Comment,
    /// An opcode, register, label or other name: `ld`, `%r1`, `$L__BB0_2`.
    Word,
    /// A dot and a name, be it a directive or a modifier: `.entry`, `.u32`, `.shared::cta`.
    Directive,
    /// Anything that starts with a digit: `42`, `0f3F800000`, `8.0`, `1.5e-3`.
    Number,
    /// Text in double quotes. As in ptxas, a backslash escapes nothing.
    String,
    /// One ASCII punctuation mark.
    Punct(u8),
    /// A control byte, a run of non-ASCII bytes, or a comment or string that never ends.
    Unknown,
}

/// A piece of PTX text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// What it is.
    pub kind: TokenKind,
    /// Its bytes, never empty.
    pub text: &'a [u8],
    /// Its offset in the input.
    pub start: usize,
}

impl<'a> Token<'a> {
    /// The offset just past it.
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Where it is in the input.
    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// Whether it is whitespace or a comment.
    pub fn is_trivia(&self) -> bool {
        matches!(self.kind, TokenKind::Whitespace | TokenKind::Comment)
    }

    /// Whether it is spelled `text`.
    pub fn is(&self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    /// What lies between a string's quotes.
    pub fn unquoted(&self) -> Option<&'a [u8]> {
        (self.kind == TokenKind::String).then(|| &self.text[1..self.text.len() - 1])
    }
}

/// The tokens of `ptx`, trivia included.
pub fn lex(ptx: &[u8]) -> Lexer<'_> {
    Lexer::within(ptx, 0..ptx.len())
}

/// The value of an integer literal: decimal, `0x` hexadecimal, `0b` binary or `0` octal.
pub fn integer(literal: &[u8]) -> Option<u64> {
    let (digits, radix) = match literal.strip_suffix(b"U").unwrap_or(literal) {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        [b'0', b'b' | b'B', digits @ ..] => (digits, 2),
        digits @ [b'0', ..] => (digits, 8),
        digits => (digits, 10),
    };
    // Line info is full of these, and `from_utf8` with `from_str_radix` takes twice as long.
    digits.first()?;
    digits.iter().try_fold(0u64, |value, &digit| {
        value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

/// An iterator over tokens. It is `Clone`, which is how to look ahead.
#[derive(Clone, Debug)]
pub struct Lexer<'a> {
    ptx: &'a [u8],
    offset: usize,
}

impl<'a> Lexer<'a> {
    /// The tokens of `ptx[range]`, with offsets that count from the start of `ptx`.
    pub fn within(ptx: &'a [u8], range: Range<usize>) -> Self {
        Self { ptx: &ptx[..range.end], offset: range.start }
    }

    /// Where the next token starts.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The next token that is not trivia.
    pub fn next_code(&mut self) -> Option<Token<'a>> {
        self.find(|token| !token.is_trivia())
    }

    /// Takes the next token that is not trivia if it is of this kind; otherwise stays put.
    pub fn eat(&mut self, kind: TokenKind) -> Option<Token<'a>> {
        let mut ahead = self.clone();
        let token = ahead.next_code().filter(|token| token.kind == kind)?;
        *self = ahead;
        Some(token)
    }

    /// The remaining tokens without the trivia.
    pub fn code(self) -> impl Iterator<Item = Token<'a>> + Clone {
        self.filter(|token| !token.is_trivia())
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        let rest = self.ptx.get(self.offset..)?;
        let (kind, length) = match *rest {
            [] => return None,
            [first, ..] if is_blank(first) => (TokenKind::Whitespace, run(rest, 1, is_blank)),
            [b'/', b'/', ..] => (TokenKind::Comment, memchr(b'\n', rest).unwrap_or(rest.len())),
            [b'/', b'*', ..] => match memmem::find(&rest[2..], b"*/") {
                Some(inside) => (TokenKind::Comment, inside + 4),
                None => (TokenKind::Unknown, rest.len()),
            },
            [b'"', ..] => match memchr(b'"', &rest[1..]) {
                Some(inside) => (TokenKind::String, inside + 2),
                None => (TokenKind::Unknown, rest.len()),
            },
            [b'0'..=b'9', ..] => (TokenKind::Number, number(rest)),
            [b'.', second, ..] if is_word(second) => (TokenKind::Directive, directive(rest)),
            [b'%', second, ..] if is_word(second) => (TokenKind::Word, run(rest, 2, is_word)),
            [first, ..] if is_word(first) => (TokenKind::Word, run(rest, 1, is_word)),
            [first, ..] if first.is_ascii_punctuation() => (TokenKind::Punct(first), 1),
            [first, ..] if first.is_ascii() => (TokenKind::Unknown, 1),
            _ => (TokenKind::Unknown, run(rest, 1, |byte| !byte.is_ascii())),
        };
        let token = Token { kind, text: &rest[..length], start: self.offset };
        self.offset += length;
        Some(token)
    }
}

/// Whether `byte` can continue a name. It has no branches, so that loops over it vectorise.
#[inline]
pub(crate) fn is_word(byte: u8) -> bool {
    is_word_start(byte) | byte.is_ascii_digit()
}

#[inline]
pub(crate) fn is_word_start(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte == b'_') | (byte == b'$')
}

#[inline]
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b'\x0c')
}

/// Where the run of `wanted` bytes from `start` ends.
#[inline]
pub(crate) fn run(text: &[u8], start: usize, wanted: impl Fn(u8) -> bool) -> usize {
    text[start..].iter().position(|&byte| !wanted(byte)).map_or(text.len(), |length| start + length)
}

fn directive(text: &[u8]) -> usize {
    let mut end = run(text, 1, is_word);
    while matches!(text[end..], [b':', b':', next, ..] if is_word(next)) {
        end = run(text, end + 2, is_word);
    }
    end
}

fn number(text: &[u8]) -> usize {
    let mut end = run(text, 0, |byte| byte.is_ascii_digit());
    if matches!(text[end..], [b'.', b'0'..=b'9', ..]) {
        end = run(text, end + 1, |byte| byte.is_ascii_digit());
    }
    if matches!(text[end..], [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]) {
        end += 2;
    }
    run(text, end, is_word)
}
