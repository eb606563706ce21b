//! What ptxas said, read from its log.

use std::ops::Range;

use bstr::ByteSlice;

/// One error or fatal error.
pub(crate) struct Diagnosis {
    /// A `#line` directive makes this any number at all, so no edit depends on it.
    pub line: Option<usize>,
    pub message: String,
}

/// The errors in `log`, without the one that only says that there were errors.
pub(crate) fn read(log: &[u8]) -> Vec<Diagnosis> {
    let diagnosis = |entry: &[u8]| {
        let (place, message) =
            entry.split_once_str(" error   : ").or_else(|| entry.split_once_str(" fatal   : "))?;
        (!message.starts_with(b"Ptx assembly aborted")).then(|| Diagnosis {
            line: line_number(place).map(|(_, line)| line),
            message: message.to_str_lossy().into_owned(),
        })
    };
    log.lines().filter_map(diagnosis).collect()
}

/// `log` with each line number passed through `map`.
pub(crate) fn renumber(log: &[u8], map: impl Fn(usize) -> usize) -> Vec<u8> {
    let mut renumbered = Vec::with_capacity(log.len());
    for entry in log.lines_with_terminator() {
        match line_number(entry) {
            Some((digits, line)) => {
                renumbered.extend_from_slice(&entry[..digits.start]);
                renumbered.extend_from_slice(map(line).to_string().as_bytes());
                renumbered.extend_from_slice(&entry[digits.end..]);
            }
            None => renumbered.extend_from_slice(entry),
        }
    }
    renumbered
}

/// The number in `ptxas k.ptx, line 12;`, and where it stands.
fn line_number(entry: &[u8]) -> Option<(Range<usize>, usize)> {
    const LEAD: &str = ", line ";
    let start = entry.find(LEAD)? + LEAD.len();
    let digits = start..start + entry[start..].find_byte(b';')?;
    let line = entry[digits.clone()].to_str().ok()?.parse().ok()?;
    Some((digits, line))
}
