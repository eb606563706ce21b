//! Random modules under random edits and cache states.

use bytes::Bytes;
use ptxfarm_testkit::{Generated, Recipe};

use crate::farm::Farm;

/// Seeds from here on make modules with function pointers.
const WITH_POINTERS: u64 = 100;

fn check(version: &str, target: &'static str, options: &str, seeds: std::ops::Range<u64>) {
    let recipe = Recipe {
        target,
        version: if version == "11.8" { "7.8" } else { "8.7" },
        kernels: 4,
        line_info: options.contains("--generate-line-info"),
        relocatable: options.contains("--compile-only"),
        pointers: seeds.start >= WITH_POINTERS,
    };
    let mut farm = Farm::new(version, &format!("--gpu-name={target} --verbose {options}"));
    for seed in seeds {
        let mut module = Generated::new(seed, recipe);
        farm.batch_size = 2 + seed as usize % 3;
        for step in 0..3 {
            println!("seed {seed}, step {step}");
            farm.check(module.to_string());
            farm.cache.retain(|key, _| key.as_bytes()[step] % 5 != 0);
            println!("{}; {}", module.edit(), module.edit());
        }
    }
}

#[test]
fn hopper() {
    check("13.0", "sm_90a", "--warn-on-spills", 0..6);
}

#[test]
fn ampere() {
    check("12.9", "sm_80", "--maxrregcount=40", 10..12);
    check("11.8", "sm_80", "", 12..14);
}

#[test]
fn blackwell_with_line_info() {
    check("13.5", "sm_100a", "--generate-line-info", 20..22);
}

#[test]
fn relocatable() {
    check("13.0", "sm_90", "--compile-only", 30..33);
}

#[test]
fn relocatable_with_line_info() {
    check("13.0", "sm_90", "--compile-only --generate-line-info", 41..42);
    check("13.5", "sm_100a", "--compile-only --generate-line-info", 43..44);
}

#[test]
fn function_pointers() {
    check("13.0", "sm_90", "--warn-on-spills", 100..103);
    check("13.5", "sm_100a", "--generate-line-info", 103..104);
    check("11.8", "sm_80", "", 104..105);
}

#[test]
fn damaged_parts_cause_no_panic() {
    let mut farm = Farm::new("13.0", "--gpu-name=sm_100 --verbose");
    let ptx = ptxfarm_split::probe(b".loc 1 1 1");
    farm.check(&ptx);
    let plan = farm.plan(&ptx).unwrap();
    let parts = farm.parts(&plan);
    assert!(plan.merge(&parts[1..]).is_err());
    for (unit, part) in parts.iter().enumerate() {
        let mut damaged = parts.clone();
        damaged[unit] = parts[(unit + 1) % parts.len()].clone();
        assert!(plan.merge(&damaged).is_err(), "another unit's part was taken");
        for at in (0..part.len()).step_by(7) {
            damaged[unit] = part.slice(..at);
            assert!(plan.merge(&damaged).is_err(), "a truncated part was taken");
            let mut bytes = part.to_vec();
            bytes[at] ^= 1 << (at % 8);
            damaged[unit] = bytes.into();
            _ = plan.merge(&damaged);
        }
    }
}

#[test]
fn damaged_cubins_cause_no_panic() {
    let farm = Farm::new("13.0", "--gpu-name=sm_100");
    let ptx = Bytes::from(ptxfarm_split::probe(b".loc 1 1 1"));
    let cubin = farm.ptxas(&ptx).unwrap().cubin;
    let harvest =
        |cubin: &[u8]| ptxfarm_split::harvest(ptx.clone(), farm.setting.clone(), cubin, b"");
    assert_eq!(harvest(&cubin).unwrap().len(), 5);
    for at in (0..cubin.len()).step_by(13) {
        assert!(harvest(&cubin[..at]).is_err(), "a truncated cubin was taken");
        let mut damaged = cubin.clone();
        damaged[at] ^= 1 << (at % 8);
        _ = harvest(&damaged);
    }
}
