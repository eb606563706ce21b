//! The modules that a toolchain must split exactly before it is trusted with a user's.

use memchr::memmem;

/// Written for the oldest target, so that it compiles for all.
const PROBE: &str = include_str!("probe.ptx");

/// The probes for modules like `ptx` under `options`. All modules of one mode get the same bytes.
pub fn probes(_options: &[String], ptx: &[u8]) -> Vec<Vec<u8>> {
    let has_locations = memmem::find_iter(ptx, b".loc")
        .any(|at| ptx.get(at + b".loc".len()).is_some_and(u8::is_ascii_whitespace));
    let lines = PROBE.split_inclusive('\n');
    let lines = lines.filter(|line| has_locations || !line.trim_end().ends_with("// line info"));
    vec![lines.collect::<String>().into_bytes()]
}
