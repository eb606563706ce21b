//! The pipeline in miniature: a real ptxas, and a cache in memory.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::Command;

use bytes::Bytes;
use ptxfarm_cubin::first_difference;
use ptxfarm_split::{Layout, Merged, Plan, Setting, Unsplittable, divide, probe};

/// Splits in this process, so that a test decides what is cached and what shares a batch.
#[derive(Clone)]
pub struct Rig {
    ptxas: PathBuf,
    /// The layout and the options.
    pub setting: Setting,
    /// The parts, by key.
    pub cache: HashMap<blake3::Hash, Bytes>,
    /// The most units in a batch.
    pub batch_size: usize,
    /// The kernels that the latest call had to compile.
    pub compiled: Vec<String>,
}

/// Why a module was not merged.
#[derive(Debug)]
pub enum Whole {
    /// The splitter says so.
    Unsplittable(Unsplittable),
    /// ptxas says this of a batch.
    BatchRejected(String),
}

impl std::fmt::Display for Whole {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unsplittable(reason) => reason.fmt(out),
            Self::BatchRejected(log) => write!(out, "ptxas rejected a batch: {log}"),
        }
    }
}

impl From<Unsplittable> for Whole {
    fn from(reason: Unsplittable) -> Self {
        Self::Unsplittable(reason)
    }
}

impl Rig {
    /// An empty cache for this version of ptxas, with these options by their long names.
    pub fn new(version: &str, options: &str) -> Self {
        let layout = Layout::named(version).or(Layout::named("12.9")).unwrap();
        Self {
            ptxas: crate::ptxas(version),
            setting: Setting {
                layout,
                options: options.split_whitespace().map(Into::into).collect(),
            },
            cache: HashMap::new(),
            batch_size: 3,
            compiled: Vec::new(),
        }
    }

    /// An empty cache that puts all units in one batch, with the layout that fits the probe.
    pub fn qualified(setting: crate::Setting) -> Self {
        let cold = Self::new(setting.toolchain, &format!("{} --verbose", setting.options()));
        let mut rigs = Layout::all().map(|layout| Self {
            setting: Setting { layout, ..cold.setting.clone() },
            batch_size: usize::MAX,
            ..cold.clone()
        });
        rigs.find(|rig| rig.fits(&probe(b""))).expect("a layout fits")
    }

    /// Whether `ptx` has a plan, and this toolchain passes the further probes that it needs.
    pub fn qualifies_for(&self, ptx: &str) -> bool {
        self.plan(ptx.as_bytes()).is_ok_and(|plan| plan.probes().iter().all(|it| self.fits(it)))
    }

    fn fits(&self, probe: &[u8]) -> bool {
        matches!(Self { batch_size: 1, ..self.clone() }.difference(probe), Ok(None))
    }

    /// ptxas's output, or its log if it fails.
    pub fn ptxas(&self, ptx: &[u8]) -> Result<Merged, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("input.ptx"), ptx).unwrap();
        let mut command = Command::new(&self.ptxas);
        command
            .args(&self.setting.options)
            .args(["input.ptx", "-o", "output"])
            .current_dir(&folder);
        let output = command.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr).replace("input.ptx", "\0");
        if !output.status.success() {
            return Err(format!("{}: {log}", output.status));
        }
        let cubin = std::fs::read(folder.path().join("output")).unwrap();
        Ok(Merged { cubin, log: log.into(), witnesses: Vec::new() })
    }

    /// The plan under this setting.
    pub fn plan(&self, ptx: &[u8]) -> Result<Plan, Unsplittable> {
        Plan::new(Bytes::copy_from_slice(ptx), self.setting.clone())
    }

    /// Compiles what is missing, and merges.
    pub fn split(&mut self, ptx: &[u8]) -> Result<Merged, Whole> {
        self.compiled.clear();
        let plan = self.plan(ptx)?;
        let mut missing: Vec<_> = (0..plan.units().len()).collect();
        missing.retain(|&unit| !self.cache.contains_key(&plan.units()[unit].key));
        let witness = plan.evident_witness(&missing);
        let (alone, others): (Vec<_>, Vec<_>) =
            missing.iter().partition(|&&it| Some(it) == witness);
        let mut batches = alone.chunks(1).chain(others.chunks(self.batch_size));
        batches.try_for_each(|units| self.compile(&plan, units))?;
        let mut merged = plan.merge(&self.parts(&plan));
        for is_last_try in [false, true] {
            let Some(redo) = merged.as_ref().err().and_then(|it| plan.redo(it)) else { break };
            match is_last_try {
                true => self.compile(&plan, &redo.units)?,
                false => redo.witnesses.chunks(1).try_for_each(|it| self.compile(&plan, it))?,
            }
            merged = plan.merge(&self.parts(&plan));
        }
        let (merged, compiled) = (merged?, self.compiled.len());
        if merged.witnesses.iter().all(|witness| missing.contains(witness)) {
            merged.witnesses.chunks(1).try_for_each(|unit| self.compile(&plan, unit))?;
            self.compiled.truncate(compiled);
        }
        Ok(merged)
    }

    /// The cached part of each unit.
    pub fn parts(&self, plan: &Plan) -> Vec<Bytes> {
        let part = |key| self.cache.get(key).expect("a batch yields its units' keys").clone();
        plan.units().iter().map(|unit| part(&unit.key)).collect()
    }

    fn compile(&mut self, plan: &Plan, units: &[usize]) -> Result<(), Whole> {
        let batch = plan.batch(units);
        let Merged { cubin, log, .. } = self.ptxas(&batch).map_err(Whole::BatchRejected)?;
        let parts = divide(batch.into(), self.setting.clone(), &cubin, &log)?;
        let wanted: HashSet<_> = units.iter().map(|&unit| plan.units()[unit].key).collect();
        let parts = parts.into_iter().filter(|part| wanted.contains(&part.key));
        self.cache.extend(parts.map(|part| (part.key, part.blob.into())));
        let kernels = units.iter().map(|&unit| &plan.units()[unit]).filter(|unit| unit.is_kernel);
        self.compiled.extend(kernels.map(|kernel| kernel.name.clone()));
        Ok(())
    }

    /// Splits `ptx`, and says how the result differs from ptxas's, if it does.
    pub fn difference(&mut self, ptx: &[u8]) -> Result<Option<String>, Whole> {
        let ours = self.split(ptx)?;
        let real = match self.ptxas(ptx) {
            Ok(real) => real,
            Err(log) => return Ok(Some(format!("merged a module that ptxas rejects: {log}"))),
        };
        let (our_log, real_log) = (without_times(&ours.log), without_times(&real.log));
        Ok(first_difference(&ours.cubin, &real.cubin).or_else(|| {
            (our_log != real_log).then(|| format!("our log:\n{our_log}\nptxas's:\n{real_log}"))
        }))
    }

    /// Asserts that `ptx` splits, with ptxas's result.
    #[track_caller]
    pub fn check(&mut self, ptx: impl AsRef<[u8]>) {
        match self.difference(ptx.as_ref()) {
            Ok(None) => {}
            Ok(Some(difference)) => panic!("{:?}: {difference}", self.setting),
            Err(whole) => panic!("{:?}: not split: {whole}", self.setting),
        }
    }
}

fn without_times(log: &[u8]) -> String {
    let lines = str::from_utf8(log).unwrap().lines();
    lines.map(|line| line.split("Compile time").next().unwrap()).collect::<Vec<_>>().join("\n")
}
