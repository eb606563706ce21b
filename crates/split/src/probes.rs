//! The modules that a toolchain must split exactly before it is trusted with a user's.

use memchr::memmem;
use ptxfarm_ptx::outline;

/// Written for the oldest target, so that it compiles for all.
const PROBE: &str = include_str!("probe.ptx");
/// This one has no header: only the module's own is sure to allow its instructions.
const TENSOR_MEMORY_PROBE: &str = include_str!("probe_tensor_memory.ptx");

/// The probes for modules like `ptx`.
pub fn probes(ptx: &[u8]) -> Vec<Vec<u8>> {
    let has_locations = memmem::find_iter(ptx, b".loc")
        .any(|at| ptx.get(at + b".loc".len()).is_some_and(u8::is_ascii_whitespace));
    let lines = PROBE.split_inclusive('\n');
    let lines = lines.filter(|line| has_locations || !line.trim_end().ends_with("// line info"));
    let mut probes = vec![lines.collect::<String>().into_bytes()];

    if memmem::find(ptx, b"tcgen05.alloc").is_some() {
        let header = outline(ptx).take(3).map(|item| &ptx[item.range]);
        probes
            .push(header.chain([TENSOR_MEMORY_PROBE.as_bytes()]).collect::<Vec<_>>().join(&b'\n'));
    }
    probes
}
