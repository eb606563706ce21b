//! The modules that a toolchain must split exactly before it is trusted with a user's.

use memchr::memmem;

use crate::Plan;

/// Written for the oldest target, so that it compiles for all.
const PROBE: &str = include_str!("probe.ptx");
/// These have no header, since only the module's own is sure to allow their instructions.
const POINTERS: &[u8] = include_bytes!("probe_pointers.ptx");
const TENSOR_MEMORY: &[u8] = include_bytes!("probe_tensor_memory.ptx");

/// The probe that finds the layout for modules like `ptx`.
pub fn probe(ptx: &[u8]) -> Vec<u8> {
    let has_locations = memmem::find_iter(ptx, b".loc")
        .any(|at| ptx.get(at + b".loc".len()).is_some_and(u8::is_ascii_whitespace));
    let lines = PROBE.split_inclusive('\n');
    let lines = lines.filter(|line| has_locations || !line.trim_end().ends_with("// line info"));
    lines.collect::<String>().into_bytes()
}

impl Plan {
    /// Further probes, for the rules that only some modules need and this one does.
    pub fn probes(&self) -> Vec<Vec<u8>> {
        let header = [0, 1, 2].map(|entry| self.module.text(entry));
        let bodies = [
            (!self.pointers.taken.is_empty()).then_some(POINTERS),
            self.couplings.tensor_memory.is_managed().then_some(TENSOR_MEMORY),
        ];
        bodies
            .into_iter()
            .flatten()
            .map(|body| [&header[..], &[body]].concat().join(&b'\n'))
            .collect()
    }
}
