//! A CUDA program whose `.nv_fatbin` is out of a 32-bit offset's reach.

use anyhow::{Result, ensure};
use ptxfarm_testkit::Workshop;

use super::{expect, failure, metered, timed};

const BULK_MIB: usize = 768;

pub fn run(work: &Workshop) -> Result<()> {
    work.ok(&format!(
        r#"nvcc -DNAME=b -arch=sm_90 -Xcompiler -fPIC -c "$LARGE/kernel.cu" -o last.o
           nvcc -DNAME=a -arch=sm_90 -Xcompiler -fPIC -c "$LARGE/kernel.cu" -o first.o
           nvcc -DNAME=c -arch=sm_90 -cubin "$LARGE/kernel.cu"
           gcc -fPIC -DBYTES={} -c "$LARGE"/{{bulk,registry,main}}.c"#,
        BULK_MIB << 20
    ));
    for (bulks, linker) in [(3, "bfd"), (3, "lld"), (6, "bfd"), (6, "lld")] {
        let (fatbins, mebibytes) = (bulks + 2, bulks * BULK_MIB);
        println!("CUDA, {} GiB of fatbins, -fuse-ld={linker}", mebibytes as f64 / 1024.0);
        let link = format!(
            r#"g++ -fuse-ld={linker} main.o registry.o first.o {} last.o -o app \
               -Wl,--wrap=__cudaRegisterFatBinary -L"$CUDA/lib" -lcudart_static"#,
            "bulk.o ".repeat(bulks)
        );
        println!(
            "  plain    {}",
            failure(work, &link, &["relocation truncated", "relocation R_"])?
        );
        let (_, seconds) = timed(work, &format!("ptxfarm link -- {link}"));
        let (said, _) = timed(work, "./app");
        expect(&said, &format!("main reached with {fatbins} fatbins, {mebibytes} MiB"))?;
        println!("  ptxfarm  linked in {seconds:.1} s; {said}");
        let listed = timed(work, "cuobjdump --list-elf app").0.lines().count();
        ensure!(listed == fatbins, "cuobjdump lists {listed} cubins");
        let (_, seconds, peak) = metered(work, "ptxfarm size app")?;
        println!("           cuobjdump lists them all; size took {seconds:.2} s and {peak} MiB");
        work.ok("rm app");
    }
    Ok(())
}
