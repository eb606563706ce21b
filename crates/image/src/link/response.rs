//! Response files, as GCC, clang and the linkers read them.

/// Splits at white space, except within quotes or after a backslash.
pub(super) fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let (mut word, mut quote) = (None::<Vec<u8>>, None);
    let mut bytes = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => word.push(byte),
        }
    }
    words.extend(word);
    words
}

/// One word as a line of a response file.
pub(crate) fn line(word: &[u8]) -> Vec<u8> {
    let mut line = Vec::new();
    for &byte in word {
        if byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\'' | b'\\') {
            line.push(b'\\');
        }
        line.push(byte);
    }
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_as_gcc_does() {
        let words = split("\u{feff}a.o \"b c.o\"\r\n'it\"s' d\\ e '' -o".as_bytes());
        assert_eq!(words, ["a.o", "b c.o", "it\"s", "d e", "", "-o"].map(str::as_bytes));
    }

    #[test]
    fn a_line_reads_back_as_its_word() {
        let word = "/ü b/\"c\"\t'd'\\\n.o".as_bytes();
        assert_eq!(split(&line(word)), [word]);
    }
}
