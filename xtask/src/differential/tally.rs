//! Sums the outcomes by toolchain, target, mode and code base.

use std::collections::BTreeMap;

use super::modules::Module;
use super::{Mode, Setting};

pub struct Outcome {
    pub is_identical: bool,
    /// Whether ptxas accepts the module.
    pub is_valid: bool,
    pub is_split: bool,
    /// The CPU time of the real ptxas.
    pub seconds: f64,
}

/// The rows by their group and name.
#[derive(Default)]
pub struct Tally(BTreeMap<(u8, String), Row>);

#[derive(Default)]
struct Row {
    compiles: u32,
    identical: u32,
    split: u32,
    seconds: f64,
    split_seconds: f64,
}

impl Tally {
    pub fn add(&mut self, setting: Setting, module: &Module, outcome: Outcome) {
        let rows = match (setting.mode, module.has_pointers) {
            _ if !outcome.is_valid => vec![(6, "rejected by ptxas".into())],
            (Mode::Debug, _) => vec![(5, "`-g`".into())],
            (mode, true) if mode.is_relocatable() => {
                vec![(5, "function pointers with `-c`".into())]
            }
            (_, true) => vec![(5, "function pointers".into())],
            (_, false) => vec![
                (0, format!("ptxas {}", setting.toolchain)),
                (1, format!("{} family", setting.family())),
                (2, setting.mode.describe().0.into()),
                (3, module.code_base.into()),
                (4, "**all of the above**".into()),
            ],
        };
        for row in rows {
            let row = self.0.entry(row).or_default();
            row.compiles += 1;
            row.identical += u32::from(outcome.is_identical);
            row.split += u32::from(outcome.is_split);
            row.seconds += outcome.seconds;
            row.split_seconds += if outcome.is_split { outcome.seconds } else { 0.0 };
        }
    }

    pub fn differences(&self) -> u32 {
        let totals = self.0.iter().filter(|((group, _), _)| *group >= 4);
        totals.map(|(_, row)| row.compiles - row.identical).sum()
    }

    pub fn print(&self) {
        if !self.0.is_empty() {
            println!("| | Compiles | Identical | Split | ptxas's CPU time | Share of it split |");
            println!("|---|--:|--:|--:|--:|--:|");
        }
        for ((_, name), Row { compiles, identical, split, seconds, split_seconds }) in &self.0 {
            let share = 100.0 * split_seconds / seconds.max(f64::MIN_POSITIVE);
            println!(
                "| {name} | {compiles} | {identical} | {split} | {seconds:.0} s | {share:.1}% |"
            );
        }
    }
}
