//! A module, as the results that it is made of.

use std::sync::Arc;

use bytes::Bytes;
use ptxfarm_split::Plan;
use ptxfarm_store::Key;
use ptxfarm_toolchain::Run;

use crate::batching::{Batch, batches};
use crate::job::{Job, whole_key};
use crate::{Request, keys};

/// How units are put into batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    Cheapest,
    /// In two batches where one would do, for a probe to show that their parts merge.
    Scattered,
}

pub(crate) struct Work {
    /// If the module is split, this has no text: each job has its own.
    run: Run,
    split: Option<(Arc<Plan>, Grouping)>,
    keys: Vec<Key>,
    /// Units to compile afresh, whatever is cached.
    pub(crate) stale: Vec<usize>,
}

impl Work {
    pub(crate) fn whole(run: Run) -> Self {
        Self { keys: vec![whole_key(&run)], run, split: None, stale: Vec::new() }
    }

    pub(crate) fn split(request: &Request, plan: Arc<Plan>, grouping: Grouping) -> Self {
        let key = keys::units(&request.toolchain, &request.call.options);
        let keys = plan.units().iter().map(|unit| key(&unit.key)).collect();
        Self {
            run: request.run(Bytes::new()),
            split: Some((plan, grouping)),
            keys,
            stale: Vec::new(),
        }
    }

    pub(crate) fn is_split(&self) -> bool {
        self.split.is_some()
    }

    pub(crate) fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub(crate) fn weight(&self, unit: usize) -> u64 {
        match &self.split {
            Some((plan, _)) => plan.units()[unit].weight,
            None => self.run.ptx.len() as u64,
        }
    }

    /// Groups `units` for `slots` processes.
    pub(crate) fn batches(&self, mut units: Vec<usize>, slots: usize) -> Vec<Batch> {
        let (mut apart, mut overhead) = (Vec::new(), 0);
        if let Some((plan, grouping)) = &self.split {
            overhead = plan.overhead();
            // A batch shows some attributes only as a join over its kernels. The witnesses, each
            // compiled alone, let a later merge tell what the others contribute.
            if units.iter().filter(|&&unit| plan.units()[unit].is_kernel).nth(1).is_some() {
                let witnesses = plan.witnesses();
                apart.extend(units.extract_if(.., |it| witnesses.contains(it)).map(|it| vec![it]));
            }
            if *grouping == Grouping::Scattered {
                apart.push(units.extract_if(.., |unit| *unit % 2 == 1).collect());
            }
        }
        let weighed =
            |pile: Vec<usize>| pile.into_iter().map(|unit| (unit, self.weight(unit))).collect();
        [units]
            .into_iter()
            .chain(apart)
            .flat_map(|it| batches(weighed(it), overhead, slots))
            .collect()
    }

    /// The job that compiles `batch`.
    pub(crate) fn job(&self, batch: &Batch) -> Job {
        let mut run = self.run.clone();
        let harvest = self.split.as_ref().map(|(plan, _)| {
            run.ptx = plan.batch(&batch.units).into();
            plan.layout()
        });
        Job { run, harvest }
    }
}
