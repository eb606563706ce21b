//! 20,000 images, 5 GiB in all, packed and linked into a C program.

use anyhow::{Result, ensure};
use ptxfarm_testkit::Workshop;

use super::{expect, metered, timed};
use crate::measure::median;

const IMAGES: usize = 20_000;
const IMAGE_BYTES: usize = (5_usize << 30).div_ceil(IMAGES);
const MOST_TIMES_A_COPY: f64 = 3.0;
const ROUNDS: usize = 3;
const PACK: &str = "ptxfarm pack in -o pack";

pub fn run(work: &Workshop) -> Result<()> {
    println!("Packing {IMAGES} images, 5 GiB");
    write_images(work);
    let (mut copies, mut packs, mut last) = (Vec::new(), Vec::new(), Default::default());
    // In turns, and neither waits for the disk unless the kernel makes it.
    for _ in 0..ROUNDS {
        work.ok("rm -rf pack");
        copies.push(timed(work, "cat in/* >copy").1);
        work.ok("rm copy");
        let (said, seconds, peak) = metered(work, PACK)?;
        packs.push(seconds);
        last = (said, peak);
    }
    let ((said, peak), copy, pack) = (last, median(copies), median(packs));
    println!("  cat      {copy:.1} s");
    println!("  ptxfarm  {pack:.1} s ({:.2}x the copy) and {peak} MiB. {said}", pack / copy);
    ensure!(pack <= MOST_TIMES_A_COPY * copy, "that is over {MOST_TIMES_A_COPY}x");

    work.ok("echo edited >>in/k7.cubin");
    let (said, seconds, _) = metered(work, PACK)?;
    expect(&said, ": 1 written")?;
    println!("  an edit  {seconds:.1} s. {said}");

    let (_, seconds) = timed(work, r#"gcc -O2 -I pack "$LARGE/find.c" @pack/kernels.rsp"#);
    let (said, _) = timed(work, "rm -r pack; ./a.out <queries");
    expect(&said, &format!("{IMAGES} look-ups right"))?;
    println!("  gcc      linked in {seconds:.1} s; {said}");
    Ok(())
}

/// Each image is a real cubin and then filler that is its own, with no page of zeros to skip.
fn write_images(work: &Workshop) {
    work.ok(r#"nvcc -DNAME=a -arch=sm_90 -cubin "$LARGE/kernel.cu""#);
    let (cubin, mut queries) = (work.bytes("kernel.cubin"), String::new());
    for n in 0..IMAGES {
        let filler = format!("{n:07} ").repeat((IMAGE_BYTES - cubin.len()).div_ceil(8));
        work.write(&format!("in/k{n}.cubin"), [&cubin, filler.as_bytes()].concat());
        queries += &format!("k{n} sm_90 in/k{n}.cubin\n");
    }
    work.write("queries", queries);
}
