//! A seeded sample of what `cargo xtask forms` does for the whole table.

use ptxfarm_ptx::forms::{Position, Recogniser, rows};
use ptxfarm_testkit::{Example, Mode, Random, Setting, Trial};

/// Tries one form of every row, and says how many were shown.
fn check(toolchain: &'static str, target: &'static str, mode: Mode, seed: u64) -> usize {
    let (trial, examples) =
        (Trial::new(Setting { toolchain, target, mode }), Example::sample(1, seed));
    assert_eq!(trial.splits_pointers(), !mode.is_relocatable());
    let findings = trial.run(&trial.sift(&Vec::from_iter(&examples)).0);
    assert!(findings.wrong.is_empty(), "{:#?}", findings.wrong);
    findings.shown.len()
}

#[test]
fn a_form_of_each_row_holds_on_hopper() {
    assert!(check("13.5", "sm_90a", Mode::Plain, 1) > rows().len() * 3 / 4);
}

#[test]
fn a_form_of_each_row_holds_on_blackwell_with_line_info() {
    assert!(check("13.0", "sm_100a", Mode::LineInfo, 2) > rows().len() * 3 / 4);
}

#[test]
fn a_form_of_each_row_holds_in_relocatable_code() {
    assert!(check("12.9", "sm_89", Mode::Relocatable, 3) > rows().len() / 2);
}

#[test]
fn every_form_is_found_in_the_table_with_its_row_s_needs() {
    let mut recogniser = Recogniser::default();
    for row in rows() {
        for form in (0..row.count()).map(|index| row.form(index)) {
            recogniser.note(row.position, form.as_bytes()).unwrap();
            assert_eq!(recogniser.take().tensor_memory, row.tensor_memory, "{form}");
        }
    }
}

#[test]
fn modifiers_may_come_in_any_order_unless_the_order_has_a_meaning() {
    let knows =
        |form: &str| Recogniser::default().note(Position::Instruction, form.as_bytes()).is_ok();
    let mut random = Random::new(4);
    for _ in 0..50 {
        let mut words = vec!["global", "u32"];
        for word in ["acq_rel", "gpu", "add"] {
            words.insert(random.below(words.len() + 1), word);
        }
        assert!(knows(&format!("atom.{}", words.join("."))), "{words:?}");
    }
    assert!(knows("cvt.rn.f32.s32") && !knows("cvt.rn.s32.f32"));
    for form in ["add", "add.u32.u32", "add..u32", "add.u32.", "u32.add", "add.sat.sat.s32", ""] {
        assert!(!knows(form), "{form}");
    }
}
