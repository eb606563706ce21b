//! The checksum that names the copy of the PTX in relocatable code: Adler-32, of the whole input.
//!
//! A text that stands in for another must have the same one, and a comment can see to that.

/// Adler-32 is the sum of the bytes, and the sum of those running sums, modulo this.
const MODULUS: usize = 65521;
/// The filler's bytes stay between this and `z`, give or take two, and so never end the comment.
const LOWEST: u8 = b'A';
/// Enough of them to add any remainder to the first sum.
const FILLER: usize = 2048;

/// The number in the name of `.nv_debug_ptx_txt.<N>`.
pub fn checksum(ptx: &[u8]) -> u32 {
    simd_adler32::adler32(&ptx)
}

/// Inserts a comment without a line end at `at`, so that the text's [`checksum`] becomes `wanted`.
pub fn steer_checksum(ptx: &mut Vec<u8>, at: usize, wanted: u32) {
    ptx.splice(at..at, [&b"/*"[..], &[LOWEST; FILLER], b"*/"].concat());
    let filler = at + 2..at + 2 + FILLER;
    let halves = |sums: u32| [sums & 0xffff, sums >> 16].map(|sum| sum as usize);
    let ([plain, running], [has_plain, mut has_running]) = (halves(wanted), halves(checksum(ptx)));

    let lacking = (plain + MODULUS - has_plain) % MODULUS;
    for (index, at) in filler.clone().enumerate() {
        let share = lacking / FILLER + usize::from(index < lacking % FILLER);
        ptx[at] += share as u8;
        has_running = (has_running + share * (ptx.len() - at)) % MODULUS;
    }
    // Moving 1 to an earlier byte leaves the first sum alone, and adds the distance to the second.
    let mut lacking = (running + MODULUS - has_running) % MODULUS;
    for earlier in filler.take(MODULUS.div_ceil(FILLER / 2)) {
        let distance = lacking.min(FILLER / 2);
        ptx[earlier] += 1;
        ptx[earlier + distance] -= 1;
        lacking -= distance;
    }
}
