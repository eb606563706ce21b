//! `link`, `pack` and `size` with small budgets. `cargo xtask large` runs them past the limits.

mod link;
mod pack;
mod size;
mod sycl;

use std::sync::LazyLock;

use ptxfarm_testkit::Workshop;

fn workshop() -> Workshop {
    Workshop::new(env!("CARGO_BIN_EXE_ptxfarm"))
}

/// A workshop that holds what nvcc makes of `kernel.cu`, which is compiled once for all tests.
fn cuda_workshop() -> Workshop {
    static BUILT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let work = workshop();
        work.ok(r#"
            nvcc -DNAME=a -arch=sm_90 -Xcompiler -fPIC -c "$LARGE/kernel.cu" -o a.o --keep
            nvcc -DNAME=b -arch=sm_90 -Xcompiler -fPIC -dc "$LARGE/kernel.cu" -o rdc.o
            ptxas -arch=sm_90 kernel.ptx -o kernel.cubin
            ptxas -arch=sm_100a kernel.ptx -o kernel.sm_100a.cubin
            fatbinary -64 --create=both.fatbin --compress-all --image3=kind=ptx,sm=90,file=kernel.ptx \
                --image3=kind=elf,sm=90,file=kernel.cubin
            gcc -fPIC -DBYTES=0x100000 -c "$LARGE"/{bulk,registry,main}.c
            tar cf built.tar {a,rdc,bulk,registry,main}.o kernel{,.sm_100a}.cubin both.fatbin"#);
        work.bytes("built.tar")
    });
    let work = workshop();
    work.write("built.tar", &*BUILT);
    work.ok("tar xf built.tar; rm built.tar");
    work
}

/// The address and size of a section, by readelf.
fn section(work: &Workshop, file: &str, name: &str) -> (u64, u64) {
    let listing = work.ok(&format!("readelf -SW {file} 2>/dev/null"));
    let words: Vec<_> = listing.split_whitespace().skip_while(|word| *word != name).collect();
    assert!(!words.is_empty(), "no {name} in {file}:\n{listing}");
    let hex = |word| u64::from_str_radix(word, 16).unwrap();
    (hex(words[2]), hex(words[4]))
}

#[track_caller]
fn assert_behind_host(work: &Workshop, file: &str, device_section: &str) {
    let (bss, bss_size) = section(work, file, ".bss");
    assert!(section(work, file, device_section).0 >= bss + bss_size, "{device_section} in {file}");
}

#[track_caller]
fn assert_says(said: &str, expected: &str) {
    assert!(said.contains(expected), "expected `{expected}` in:\n{said}");
}
