//! Compiling one text: per kernel where that is exact, and in one piece where it may not be.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use ptxfarm_model::{CompiledKernel, Mode, Report, Route};
use ptxfarm_split::{Layout, Merged, Plan};
use ptxfarm_store::Key;
use ptxfarm_toolchain::Output;
use tokio::task::block_in_place;

use crate::demand::Origin;
use crate::entry::{Facts, ModuleEntry, UnitEntry};
use crate::job::{Failure, count_kernels, setting};
use crate::work::{Grouping, Work};
use crate::{Declined, Engine, Request, causes};

/// ptxas's verdict on a text, and the account of how it was reached.
pub(crate) struct Compiled {
    pub(crate) module: ModuleEntry,
    pub(crate) report: Report,
    pub(crate) kernels: Vec<CompiledKernel>,
}

/// A merged module, and what it was merged from.
pub(crate) struct Merge {
    pub(crate) output: Output,
    pub(crate) keys: Vec<Key>,
    plan: Arc<Plan>,
    costs: Vec<(Origin, f64)>,
}

impl Engine {
    /// Compiles `ptx`, whose sources' stamps are already in it. A rejection is a verdict too.
    pub(crate) async fn compile_text(
        self: &Arc<Self>,
        request: &Request,
        ptx: Bytes,
    ) -> Result<Compiled, Declined> {
        let reason = match self.compile_split(request, &ptx).await {
            Ok(compiled) => return Ok(compiled),
            Err(Failure::Rejected(_)) => "ptxas rejects a part of the module".into(),
            Err(failure) => failure.to_string(),
        };
        Ok(self.compile_whole(request, ptx).await?.because(reason))
    }

    /// Why this call must get no merged cubin, new or cached.
    pub(crate) fn why_not_merge(&self, request: &Request) -> Option<String> {
        match request.call.settings.mode {
            Mode::Whole | Mode::Off => Some("the mode is `whole`".into()),
            Mode::Split | Mode::Recache | Mode::Warm => self.quarantine.reason(&request.toolchain),
        }
    }

    pub(crate) async fn compile_whole(
        &self,
        request: &Request,
        ptx: Bytes,
    ) -> Result<Compiled, Failure> {
        let work = block_in_place(|| Work::whole(request.run(ptx.clone())));
        let (module, origin) = match self.obtain(request, &work).await {
            Ok(mut results) => {
                let result = results.remove(0);
                (ModuleEntry::decode(&result.entry).ok_or_else(unreadable)?, result.origin)
            }
            Err(Failure::Rejected(output)) => {
                let facts = Facts { kernels: count_kernels(&ptx), ..Facts::default() };
                (ModuleEntry { output, facts }, Origin::Local)
            }
            Err(failure) => return Err(failure),
        };
        let mut report = Report { route: Route::Whole, ..Report::default() };
        tally(&mut report, origin, module.facts.kernels, module.facts.seconds);
        Ok(Compiled { module, report, kernels: Vec::new() })
    }

    async fn compile_split(
        self: &Arc<Self>,
        request: &Request,
        ptx: &Bytes,
    ) -> Result<Compiled, Failure> {
        if let Some(reason) = self.why_not_merge(request) {
            return Err(Failure::Unsplittable(reason));
        }
        ptxfarm_split::admits(request.call.options.words())?;
        let probe = block_in_place(|| ptxfarm_split::probe(ptx));
        let plan = plan(request, ptx, self.qualified_layout(request, probe).await?)?;
        self.qualify_for(request, &plan).await?;
        let merge = self.merge(request, plan, Grouping::Cheapest).await?;
        if let Some(whole) = self.verify(request, ptx, &merge).await {
            return Ok(whole);
        }

        let mut report = Report { route: Route::Split, ..Report::default() };
        let mut compiled = Vec::new();
        for (unit, &(origin, seconds)) in merge.plan.units().iter().zip(&merge.costs) {
            tally(&mut report, origin, unit.is_kernel.into(), seconds);
            if unit.is_kernel && origin != Origin::Reused {
                compiled.push((unit, seconds));
            }
        }
        let kernels = block_in_place(|| causes::explain(&self.cache, request, compiled));
        let seconds = report.ptxas_seconds + report.saved_seconds;
        let facts = Facts { kernels: report.kernels, merged: true, seconds, ..Facts::default() };
        Ok(Compiled { module: ModuleEntry { output: merge.output, facts }, report, kernels })
    }

    /// Obtains the parts of `plan`, and joins them.
    pub(crate) async fn merge(
        &self,
        request: &Request,
        plan: Plan,
        grouping: Grouping,
    ) -> Result<Merge, Failure> {
        let plan = Arc::new(plan);
        let mut work = Work::split(request, plan.clone(), grouping);
        let mut costs = vec![(Origin::Reused, 0.0); work.keys().len()];
        let Merged { cubin, log } = loop {
            let mut parts = Vec::new();
            for (result, cost) in self.obtain(request, &work).await?.into_iter().zip(&mut costs) {
                let entry = UnitEntry::decode(&result.entry).ok_or_else(unreadable)?;
                parts.push(entry.part);
                if cost.0 == Origin::Reused {
                    *cost = (result.origin, entry.seconds);
                }
            }
            match guarded(|| plan.merge(&parts))? {
                Err(doubt) if work.stale.is_empty() && !doubt.recompile().is_empty() => {
                    work.stale = doubt.recompile().into();
                }
                merged => break merged?,
            }
        };
        let output = Output { status: 0, log: log.into(), cubin: Some(cubin.into()) };
        Ok(Merge { output, keys: work.keys().into(), plan, costs })
    }
}

impl Compiled {
    pub(crate) fn because(mut self, reason: String) -> Self {
        self.report.reason = Some(reason);
        self
    }
}

pub(crate) fn plan(request: &Request, ptx: &Bytes, layout: Layout) -> Result<Plan, Failure> {
    Ok(guarded(|| Plan::new(ptx.clone(), setting(layout, &request.call.options)))??)
}

fn tally(report: &mut Report, origin: Origin, kernels: u64, seconds: f64) {
    report.kernels += kernels;
    if origin == Origin::Reused {
        report.saved_seconds += seconds;
    } else {
        report.compiled += kernels;
        report.remote += if origin == Origin::Remote { kernels } else { 0 };
        report.ptxas_seconds += seconds;
    }
}

/// Runs a step of the splitter. A bug in it costs a whole compile, not the call.
fn guarded<T>(step: impl FnOnce() -> T) -> Result<T, Failure> {
    let result = block_in_place(|| catch_unwind(AssertUnwindSafe(step)));
    result.map_err(|_| Failure::Unsplittable("the splitter failed; see the log".into()))
}

fn unreadable() -> Failure {
    Failure::Machine("a stored result is unreadable".into())
}
