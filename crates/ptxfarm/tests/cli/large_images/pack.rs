//! Packing real cubins and fatbins, and finding them from C.

use ptxfarm_testkit::Workshop;

use super::{assert_behind_host, assert_says, cuda_workshop};

const PACK: &str = "ptxfarm pack -o 'my pack' --shard-size 32KiB";
const PROGRAM: &str = r#"-Wall -Wextra -Werror -I 'my pack' "$LARGE/find.c""#;
const OBJECTS: &str = "'@my pack/kernels.rsp'";

/// Writes 40 distinct cubins of odd sizes under `in/`, and `queries` that find them.
fn many_images() -> Workshop {
    let work = cuda_workshop();
    let (cubin, mut queries) = (work.bytes("kernel.cubin"), String::new());
    for n in 0..40 {
        work.write(&format!("in/{}/k{n}.cubin", n % 3), [&cubin[..], &vec![1; n]].concat());
        queries += &format!("k{n} sm_90 in/{}/k{n}.cubin\n", n % 3);
    }
    work.write("queries", queries);
    work
}

/// Each file of the pack with its inode, which changes when the file is written.
fn files(work: &Workshop) -> Vec<String> {
    work.ok("ls -Ai 'my pack'").lines().map(|line| line.trim().into()).collect()
}

#[test]
fn every_image_is_found_however_the_program_is_linked() {
    let work = many_images();
    work.ok(&format!("{PACK} in"));
    for build in [
        format!("gcc -std=c99 -pedantic {PROGRAM} {OBJECTS}"),
        format!("gcc -static -Wl,--gc-sections {PROGRAM} {OBJECTS}"),
        format!("gcc -fuse-ld=lld -no-pie {PROGRAM} {OBJECTS}"),
        format!("gcc -shared {OBJECTS} -o lib.so; g++ {PROGRAM} ./lib.so"),
        format!("ptxfarm link -- gcc -fuse-ld=lld {PROGRAM} {OBJECTS}"),
    ] {
        assert_eq!(
            work.ok(&format!("{build}; ./a.out <queries")),
            "40 look-ups right, of 40 rows\n"
        );
    }
    assert_behind_host(&work, "a.out", ".lrodata.ptxfarm");
    work.ok(&format!("gcc {PROGRAM} {OBJECTS}"));
    assert_behind_host(&work, "a.out", ".lrodata");
}

#[test]
fn names_and_architectures_choose_and_twins_are_stored_once() {
    let work = cuda_workshop();
    work.write("list", "\u{feff}both.fatbin\r\n\r\ngröße=kernel.cubin\r\n");
    let said = work.ok(&format!("{PACK} kernel.cubin kernel.sm_100a.cubin @list kernel.cubin"));
    assert_says(&said, "Packed 5 images (3 distinct");
    work.write(
        "queries",
        "kernel sm_90 kernel.cubin
         kernel sm_100a kernel.sm_100a.cubin
         größe sm_90 kernel.cubin
         both sm_90 both.fatbin
         both compute_90 both.fatbin
         both any both.fatbin
         kernel sm_100 none
         kern any none
         zzzü any none\n",
    );
    let found = work.ok(&format!("gcc {PROGRAM} {OBJECTS}; ./a.out <queries"));
    assert_eq!(found, "9 look-ups right, of 5 rows\n");
    let cubin = work.bytes("kernel.cubin");
    assert_eq!(work.bytes("a.out").windows(cubin.len()).filter(|bytes| *bytes == cubin).count(), 1);
}

#[test]
fn changing_one_image_rewrites_one_file() {
    let work = many_images();
    work.ok(&format!("{PACK} in"));
    let before = files(&work);
    assert!(before.len() > 7, "{before:?}");
    assert_says(&work.ok(&format!("{PACK} $(ls -r in/*/*)")), ": 0 written");
    for edit in ["echo longer >>in/1/k7.cubin", "sed -i s/longer/LONGER/ in/1/k7.cubin"] {
        let before = files(&work);
        assert_says(&work.ok(&format!("{edit}; {PACK} in")), ": 1 written");
        assert_eq!(files(&work).iter().filter(|file| !before.contains(file)).count(), 1);
    }
    assert_says(&work.ok(&format!("gcc {PROGRAM} {OBJECTS}; ./a.out <queries")), "40 look-ups");

    work.ok(&format!("touch 'my pack/kernels.shard.notes.o'; {PACK} in/0/k0.cubin"));
    let left = "kernels.h kernels.index.o kernels.rsp kernels.shard.notes.o kernels.shard.o\n";
    assert_eq!(work.ok("ls -A 'my pack' | xargs"), left);
}

#[test]
fn after_any_failure_the_old_pack_is_intact() {
    let work = many_images();
    work.ok(&format!("{PACK} in; mkdir empty"));
    work.ok("head -c -8 kernel.cubin >cut.cubin; head -c -8 both.fatbin >cut.fatbin
             cat both.fatbin both.fatbin >two.fatbin; cp kernel.cubin big.cubin; truncate -s 1M big.cubin");
    let before = files(&work);
    for (inputs, error) in [
        ("in cut.cubin", "cut.cubin is damaged: the cubin is cut short"),
        ("in cut.fatbin", "cut.fatbin is damaged: a fatbin is cut short"),
        ("in two.fatbin", "two.fatbin is not a single fatbin"),
        ("in a.o", "a.o is not a cubin or a fatbin"),
        ("in absent.cubin", "absent.cubin"),
        ("in k1=kernel.cubin", "both are `k1` for sm_90; rename one as NAME=PATH"),
        ("in --name 2d", "use a C identifier"),
        ("empty", "found no image to pack"),
        ("in big.cubin both.fatbin", "is the disk full?"),
    ] {
        assert_says(&work.fails(&format!("trap '' XFSZ; ulimit -f 512; {PACK} {inputs}")), error);
        assert_eq!(files(&work), before);
    }
}
