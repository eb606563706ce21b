//! The test that admits a form to the table: whatever happens around it, and whatever is cached,
//! the merged result is the real ptxas's.
//!
//! Forms are tried many at a time. A group that fails, or that is not split, is halved until the
//! forms at fault stand alone.

mod example;
mod operands;
mod scene;

use std::collections::{BTreeMap, BTreeSet};

use ptxfarm_ptx::forms::Position;

pub use example::Example;
pub(crate) use operands::INPUTS;
use scene::{Holder, MARK, Scene};

use crate::{Rig, Setting};

/// The text that a group may have. ptxas slows down in a longer kernel.
const GROUP_BYTES: usize = 60_000;
/// A kernel's parameters must fit in 4 KiB.
const GROUP_PARAMETERS: usize = 100;

/// Variables that nothing names: as they are added, and then resized.
const CONSTANT: [&str; 2] =
    [".const .align 4 .b8 constant[12] = {1};", ".const .align 16 .b8 constant[4000] = {1};"];
const GLOBAL: [&str; 2] = [
    ".global .align 4 .b8 global[12];",
    ".visible .global .align 256 .b8 global[70000] = {1}; .global .u32 further;",
];
const SHARED: [&str; 2] =
    [".shared .align 4 .b8 shared[12];", ".shared .align 128 .b8 shared[4000];"];
const DYNAMIC: [&str; 2] =
    [".extern .shared .align 8 .b8 dynamic[];", ".extern .shared .align 1024 .b8 dynamic[];"];

/// The least module that needs the rules for function pointers.
const TAKES_AN_ADDRESS: &str =
    ".func f() {}\n.entry a() { .reg .b64 %f; mov.u64 %f, f; }\n.entry b() {}\n";

/// What a trial found.
#[derive(Default)]
pub struct Findings<'a> {
    /// The examples that were split at every step, with ptxas's result.
    pub shown: Vec<&'a Example>,
    /// Those that were compiled whole at some step, with the reason.
    pub whole: Vec<(&'a Example, String)>,
    /// Those with a wrong result, with the step and the difference. Some may show only together.
    pub wrong: Vec<(Vec<&'a Example>, String)>,
    /// The modules that were compared.
    pub steps: usize,
}

/// Tries forms under one setting.
pub struct Trial {
    setting: Setting,
    /// With the neighbours in its cache.
    rig: Rig,
}

enum Fault {
    Whole(String),
    Wrong(String),
}

impl Trial {
    /// A trial with this toolchain, target and mode.
    pub fn new(setting: Setting) -> Self {
        let mut trial = Self { setting, rig: Rig::qualified(setting) };
        let neighbours = trial.scene(&[], Holder::Kernel).to_string();
        trial.rig.check(neighbours);
        trial
    }

    /// Whether modules with function pointers are split, so that forms are tried in them too.
    pub fn splits_pointers(&self) -> bool {
        self.rig.qualifies_for(&(self.setting.header() + TAKES_AN_ADDRESS))
    }

    /// Those of `examples` that ptxas takes under this setting, and what it says of each other one.
    pub fn sift<'a>(
        &self,
        examples: &[&'a Example],
    ) -> (Vec<&'a Example>, Vec<(&'a Example, String)>) {
        let mut rejected = Vec::new();
        let groups = groups(examples).into_iter();
        let accepted = groups.flat_map(|group| self.accepted(group, Holder::Kernel, &mut rejected));
        (accepted.collect(), rejected)
    }

    /// Tries examples that ptxas takes.
    pub fn run<'a>(&self, examples: &[&'a Example]) -> Findings<'a> {
        let mut findings = Findings::default();
        let splits_pointers = self.splits_pointers();
        for mut group in groups(examples) {
            self.judge(&group, Holder::Kernel, &mut findings);
            group.retain(|example| example.fits_function());
            self.judge(&group, Holder::Function, &mut findings);
            if splits_pointers {
                self.judge(&group, Holder::TakenFunction, &mut findings);
            }
        }
        findings
    }

    fn scene<'a>(&self, examples: &'a [&'a Example], holder: Holder) -> Scene<'a> {
        Scene {
            setting: self.setting,
            examples,
            holder,
            copies: 1,
            callers: 1,
            has_neighbours: true,
            strangers: "",
        }
    }

    fn accepted<'a>(
        &self,
        mut group: Vec<&'a Example>,
        holder: Holder,
        rejected: &mut Vec<(&'a Example, String)>,
    ) -> Vec<&'a Example> {
        while !group.is_empty() {
            let ptx = Scene { has_neighbours: false, ..self.scene(&group, holder) }.to_string();
            let Err(log) = self.rig.ptxas(ptx.as_bytes()) else { break };
            let mut blamed = blamed(&ptx, &log);
            if let [_] = group[..] {
                blamed = BTreeMap::from([(0, log.as_str())]);
            } else if blamed.is_empty() {
                let halves = [group.split_off(group.len() / 2), group].into_iter().rev();
                return halves.flat_map(|half| self.accepted(half, holder, rejected)).collect();
            }
            for (index, message) in blamed.into_iter().rev() {
                rejected.push((group.remove(index), message.into()));
            }
        }
        group
    }

    fn judge<'a>(&self, group: &[&'a Example], holder: Holder, findings: &mut Findings<'a>) {
        if group.is_empty() {
            return;
        }
        let (fault, known) = match self.play(self.scene(group, holder), &mut findings.steps) {
            Ok(()) if holder == Holder::Kernel => return findings.shown.extend(group),
            Ok(()) => return,
            Err(fault) => (fault, findings.wrong.len()),
        };
        if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            [first, second].into_iter().for_each(|half| self.judge(half, holder, findings));
        }
        match fault {
            Fault::Whole(reason) if group.len() == 1 => {
                findings.whole.push((group[0], format!("in a {holder}: {reason}")))
            }
            Fault::Wrong(how) if findings.wrong.len() == known => {
                findings.wrong.push((group.into(), how))
            }
            _ => {}
        }
    }

    /// The declarations of each step that adds or resizes some. A change that the key covers would
    /// hide the others, so it has steps of its own.
    fn strangers(&self, example: &Example) -> Vec<String> {
        let is_variable = example.row.position == Position::Variable;
        let spaces = [
            (CONSTANT, is_variable),
            (GLOBAL, is_variable),
            (SHARED, self.setting.mode.is_relocatable()),
            (DYNAMIC, true),
        ];
        let (covered, free): (Vec<_>, Vec<_>) = spaces.iter().partition(|(_, covered)| *covered);
        let together = [0, 1].map(|step| free.iter().map(|(space, _)| space[step]).collect());
        let apart = covered.iter().flat_map(|(space, _)| space.map(String::from));
        together.into_iter().chain(apart).collect()
    }

    /// The modules that a scene is taken through, each with its name.
    fn steps<'a>(&self, scene: Scene<'a>, strangers: &'a [String]) -> Vec<(String, Scene<'a>)> {
        let (added, two) = (("added".to_owned(), scene), Scene { callers: 2, ..scene });
        match scene.holder {
            Holder::Kernel => {}
            Holder::Function => return vec![added, ("called by two".into(), two)],
            // One of them has ptxas's first copy, which in a batch goes to a stub.
            Holder::TakenFunction => {
                return vec![("taken by two".into(), Scene { has_neighbours: false, ..two })];
            }
        }
        // Where ptxas marks a lone kernel, a module of one is not split.
        let copies = 1 + usize::from(self.rig.setting.layout.marks_lone_kernel);
        let mut steps = vec![
            added,
            ("in two".into(), Scene { copies: 2, ..scene }),
            ("with no variables at all".into(), Scene { has_neighbours: false, copies, ..scene }),
        ];
        for strangers in strangers {
            steps.push((format!("beside `{strangers}`"), Scene { strangers, ..scene }));
        }
        // The last step has compiled the neighbours again, in one batch with the forms.
        steps.push(("removed".into(), Scene { copies: 0, ..steps[steps.len() - 1].1 }));
        steps
    }

    /// Takes the scene through its steps, with one cache.
    fn play(&self, scene: Scene, count: &mut usize) -> Result<(), Fault> {
        let strangers = self.strangers(scene.examples[0]);
        let mut rig = self.rig.clone();
        for (step, scene) in self.steps(scene, &strangers) {
            *count += 1;
            match rig.difference(scene.to_string().as_bytes()) {
                Ok(None) => {}
                Ok(Some(difference)) => return Err(Fault::Wrong(format!("{step}: {difference}"))),
                Err(whole) => return Err(Fault::Whole(whole.to_string())),
            }
        }
        Ok(())
    }
}

/// Keeps apart the examples that ptxas does not take together, and those for which a key covers
/// more: such a key would hide what the others depend on.
fn groups<'a>(examples: &[&'a Example]) -> Vec<Vec<&'a Example>> {
    let mut kinds = BTreeMap::<_, Vec<Vec<&Example>>>::new();
    for &example in examples {
        let Example { row, form, code, .. } = example;
        let is_wide = matches!(row.position, Position::Variable | Position::ModulePragma);
        let words = ["global", "const", "shared", "extern", "nounroll"].into_iter();
        let words: BTreeSet<_> = words.filter(|word| is_wide && form.contains(word)).collect();
        let habits = [".callprototype", "cta_group::2", "setmaxnreg"].map(|it| code.contains(it));
        let groups = kinds.entry((row.tensor_memory, words, habits)).or_default();
        let has_room = |group: &&mut Vec<&Example>| {
            group.iter().map(|it| it.items.len() + it.code.len()).sum::<usize>() < GROUP_BYTES
                && group.iter().filter(|it| !it.parameter.is_empty()).count() < GROUP_PARAMETERS
        };
        match groups.last_mut().filter(has_room) {
            Some(group) => group.push(example),
            None => groups.push(vec![example]),
        }
    }
    kinds.into_values().flatten().collect()
}

/// The examples on whose lines ptxas has found a fault, each with the message.
fn blamed<'a>(ptx: &str, log: &'a str) -> BTreeMap<usize, &'a str> {
    let lines: Vec<_> = ptx.lines().collect();
    let faults = log.lines().filter_map(|message| {
        let (line, text) = message.split_once(", line ")?.1.split_once("; ")?;
        let line = lines.get(line.parse::<usize>().ok()?.checked_sub(1)?)?;
        let index = line.rsplit_once(MARK)?.1.parse().ok()?;
        (text.starts_with("error") || text.starts_with("fatal")).then_some((index, text))
    });
    faults.collect()
}
