//! Sizes, against readelf and cuobjdump.

use ptxfarm_testkit::Workshop;
use serde_json::{Value, json};

use super::{assert_says, cuda_workshop, section};

const KERNEL: &str = "_Z8kernel_aPi";

fn size(work: &Workshop, files: &str) -> Value {
    serde_json::from_str(&work.ok(&format!("ptxfarm size --json {files}"))).unwrap()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn objects_come_largest_first_from_any_archive() {
    let work = cuda_workshop();
    work.ok(
        "mkdir sub; echo text >notes; ar rc lib.a a.o notes main.o bulk.o; ar rcT sub/thin.a rdc.o",
    );
    let sizes = size(&work, "lib.a sub/thin.a");
    let mut expected = [
        ("lib.a(bulk.o)", 1 << 20),
        ("lib.a(a.o)", section(&work, "a.o", ".nv_fatbin").1),
        ("sub/thin.a(../rdc.o)", section(&work, "rdc.o", "__nv_relfatbin").1),
    ];
    expected.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    assert_eq!(
        sizes["objects"],
        json!(expected.map(|(name, bytes)| json!({"name": name, "bytes": bytes})))
    );
    assert_eq!(sizes["device_bytes"], expected.iter().map(|(_, bytes)| bytes).sum::<u64>());
    assert_eq!(names(&sizes["architectures"]), ["sm_90", "compute_90"]);
}

#[test]
fn a_kernel_has_one_size_wherever_it_is_stored() {
    let work = cuda_workshop();
    let expected: u64 = [".text", ".nv.info", ".nv.constant0"]
        .map(|prefix| section(&work, "kernel.cubin", &format!("{prefix}.{KERNEL}")).1)
        .iter()
        .sum();
    work.ok("ptxfarm pack kernel.cubin -o .");
    for file in ["kernel.cubin", "both.fatbin", "a.o", "kernels.shard.o"] {
        let largest = json!({"name": KERNEL, "architecture": "sm_90", "bytes": expected});
        assert_eq!(size(&work, file)["kernels"][0], largest, "{file}");
    }
    assert_eq!(size(&work, "both.fatbin")["kernels"][1]["architecture"], "compute_90");
    assert_says(&work.ok("ptxfarm size a.o"), "kernel_a(int*)");
}

#[test]
fn room_reflects_where_the_device_code_lies() {
    let work = cuda_workshop();
    work.ok("gcc -shared bulk.o -o plain.so; ptxfarm link -- gcc -shared bulk.o -o placed.so");
    let limits = &size(&work, "placed.so plain.so")["limits"];
    let used = |rank: usize| limits[rank]["used"].as_i64().unwrap();
    assert_eq!((&limits[0]["file"], &limits[1]["file"]), (&json!("plain.so"), &json!("placed.so")));
    assert!(used(0) > 1 << 20 && used(1) < 1 << 16, "{limits}");
    assert_eq!(limits[0]["room"], (1 << 31) - used(0));

    let said =
        work.ok("cp kernel.cubin big.cubin; truncate -s 3G big.cubin; ptxfarm size big.cubin");
    assert_says(&said, "1.0 GiB over");
    assert_says(&said, "link with `ptxfarm link -- COMMAND`");
}

#[test]
fn sycl_images_count_against_their_own_limits() {
    let work = super::workshop();
    work.write("k.sym", "k\n");
    work.write("t", "[Code|Properties|Symbols]\nk.sym||k.sym\nk.sym||k.sym\n");
    work.ok(r#""$LARGE/fake-dpcpp/clang-offload-wrapper" -o=w.s -target=spir64 t; as w.s -o w.o"#);
    let sizes = size(&work, "w.o");
    assert_eq!(sizes["architectures"], json!([{"name": "sycl-spir64", "bytes": 18}]));
    assert_eq!(names(&sizes["limits"]), ["sycl_images", "relocation_reach", "sycl_wrapper_bytes"]);
    assert_eq!(sizes["limits"][0]["room"], 65_533);
}

#[test]
fn damaged_and_foreign_files_are_named() {
    let work = cuda_workshop();
    work.ok("ar rc lib.a a.o; echo text >notes");
    for file in ["a.o", "lib.a", "both.fatbin", "kernel.cubin"] {
        let said = work.fails(&format!("head -c -40 {file} >cut; ptxfarm size cut"));
        assert_says(&said, "error: cut is damaged");
    }
    assert_says(&work.fails("ptxfarm size notes"), "notes is not a fatbin, a cubin, an object");
}

#[test]
fn the_library_visits_the_cubins_that_cuobjdump_lists() {
    let work = cuda_workshop();
    work.ok("gcc -shared a.o bulk.o -o lib.so; ar rc lib.a a.o main.o a.o");
    for file in ["both.fatbin", "a.o", "lib.a", "lib.so"] {
        let mut cubins = Vec::new();
        let visited = ptxfarm_image::scan::visit_fatbins(&work.path(file), |fatbin| {
            for entry in fatbin.entries() {
                let entry = entry?;
                if entry.header.target() == "sm_90" {
                    cubins.push(entry.contents(1 << 20)?.unwrap());
                }
            }
            Ok::<_, ptxfarm_image::Error>(())
        });
        visited.unwrap();
        let listed = work.ok(&format!("cuobjdump --list-elf {file}")).matches(".cubin").count();
        assert_eq!(cubins.len(), listed, "{file}");
        assert!(cubins.iter().all(|cubin| cubin.starts_with(b"\x7fELF")));
    }
}

#[test]
fn a_folder_is_refused_by_name() {
    assert_says(&super::workshop().fails("ptxfarm size tmp"), "tmp is not a fatbin, a cubin");
}
