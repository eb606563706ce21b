//! The board as operators see it.

use ptxfarm_model::Priority;
use ptxfarm_proto::RELEASE;
use ptxfarm_proto::farm::{CallRecord, FarmStatus, JobStatus, JobsReply, Toolchain};
use ptxfarm_toolchain::Version;

use super::{Board, Place};

impl Board {
    pub(crate) fn status(&self) -> FarmStatus {
        let queued = self.jobs.values().filter(|job| job.place == Place::Queued).count();
        FarmStatus {
            release: RELEASE.into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            workers: self.fleet.statuses(),
            queued_jobs: queued as u64,
            running_jobs: (self.jobs.len() - queued) as u64,
            totals: Some(self.totals),
        }
    }

    pub(crate) fn list_jobs(&self, limit: usize) -> JobsReply {
        let mut jobs: Vec<_> = self.jobs.iter().filter(|_| limit > 0).collect();
        jobs.sort_unstable_by_key(|&(&number, job)| {
            (job.place == Place::Queued, job.caller.priority, number)
        });
        let jobs = jobs.into_iter().take(limit).map(|(&number, job)| JobStatus {
            number,
            worker: match job.place {
                Place::Running(id) => self.fleet.get(id).map(|worker| worker.offer.name.clone()),
                Place::Queued | Place::Finishing => None,
            },
            client: job.caller.client.to_string(),
            label: job.caller.label.clone(),
            call: job.caller.call.clone(),
            jit: job.caller.priority == Priority::Jit,
            results: job.keys.len() as u64,
            weight: job.spec.weight,
            seconds: job.since.elapsed().as_secs_f64(),
            attempts: job.attempts,
        });
        JobsReply { jobs: jobs.collect(), total: self.jobs.len() as u64 }
    }

    /// The newest toolchain on offer that `name` is the id, the version or the series of.
    pub(crate) fn toolchain_named(&self, name: &str) -> Option<Toolchain> {
        let fits = |toolchain: &&Toolchain| {
            let series = toolchain.version.rsplit_once('.').map_or("", |(series, _)| series);
            ["", &toolchain.id, &toolchain.version, series].contains(&name)
        };
        self.fleet
            .toolchains()
            .filter(fits)
            .max_by_key(|&toolchain| (Version::parse(&toolchain.version), toolchain))
            .cloned()
    }

    /// Adds a client's account of a call to the totals.
    pub(crate) fn count_call(&mut self, record: &CallRecord) {
        let Some(report) = &record.report else { return };
        // One absurd figure must not spoil the totals for good.
        let plausible = |seconds: f64| if (0.0..1e7).contains(&seconds) { seconds } else { 0.0 };
        self.totals.calls += 1;
        self.totals.ptxas_seconds += plausible(report.ptxas_seconds);
        self.totals.saved_seconds += plausible(report.saved_seconds);
    }
}
