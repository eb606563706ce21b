//! Compiling a share of merged modules whole as well, and comparing.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;
use ptxfarm_store::Key;
use ptxfarm_toolchain::{Output, Toolchain};
use tokio::sync::mpsc;
use tokio::task::block_in_place;

use crate::keys::KeyBuilder;
use crate::pipeline::{Compiled, Merge};
use crate::quarantine::Evidence;
use crate::{Activity, Busy, Engine, Request};

/// By default a toolchain's first few modules are verified, and then this share of them.
const FIRST_MODULES: u8 = 3;
const IDLE_SHARE: f64 = 0.02;
/// How long the engine has to be quiet before it counts as idle.
const QUIET: Duration = Duration::from_secs(2);
/// Samples wait in memory, so few are kept, and no giants.
const MAX_SAMPLES: usize = 4;
const MAX_SAMPLE_BYTES: usize = 32 << 20;

/// A merged module, with all that a mismatch would involve.
pub(crate) struct Sample {
    request: Request,
    ptx: Bytes,
    merged: Output,
    keys: Vec<Key>,
}

/// The samples that wait for idle time, and the count of calls that are at work.
pub(crate) struct IdleQueue {
    samples: mpsc::Sender<Sample>,
    busy: Activity,
}

impl IdleQueue {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Sample>) {
        let (samples, receiver) = mpsc::channel(MAX_SAMPLES);
        (Self { samples, busy: Activity::default() }, receiver)
    }

    pub(crate) fn interrupt(&self) -> Busy {
        self.busy.begin()
    }
}

impl Engine {
    /// Verifies `merge` now or later, if it is drawn. After a mismatch, returns what to answer instead.
    pub(crate) async fn verify(
        &self,
        request: &Request,
        ptx: &Bytes,
        merge: &Merge,
    ) -> Option<Compiled> {
        let sample = || Sample {
            request: request.aside(),
            ptx: ptx.clone(),
            merged: merge.output.clone(),
            keys: merge.keys.clone(),
        };
        match request.call.settings.verify {
            Some(share) if is_drawn(&merge.keys, share.get()) => {
                return self.check(&sample()).await;
            }
            Some(_) => {}
            None => {
                let is_early = self.verified_count(&request.toolchain) < FIRST_MODULES;
                let wanted = is_early || is_drawn(&merge.keys, IDLE_SHARE);
                if wanted
                    && ptx.len() <= MAX_SAMPLE_BYTES
                    && let Ok(place) = self.idle.samples.try_reserve()
                {
                    place.send(sample());
                }
            }
        }
        None
    }

    /// Checks samples while no call is at work, and gives way to any that arrives.
    pub(crate) async fn verify_when_idle(engine: Weak<Self>, mut samples: mpsc::Receiver<Sample>) {
        while let Some(sample) = samples.recv().await {
            let Some(engine): Option<Arc<Self>> = engine.upgrade() else { return };
            let mut busy = engine.idle.busy.subscribe();
            loop {
                let _ = busy.wait_for(|&calls| calls == 0).await;
                let check = async {
                    tokio::time::sleep(QUIET).await;
                    engine.check(&sample).await;
                };
                tokio::select! {
                    () = check => break,
                    _ = busy.changed() => {}
                }
            }
        }
    }

    async fn check(&self, sample: &Sample) -> Option<Compiled> {
        let Sample { request, ptx, merged, keys } = sample;
        let whole = self.compile_whole(request, ptx.clone()).await.ok()?;
        block_in_place(|| {
            let Some(difference) = difference(merged, &whole.module.output) else {
                tracing::info!(module = request.call.label, "verified");
                let count = self.verified_count(&request.toolchain).saturating_add(1);
                self.cache.put(count_key(&request.toolchain), vec![count].into());
                return None;
            };
            let evidence =
                Evidence { request, ptx, merged, whole: &whole.module.output, difference };
            let reason = self.quarantine.impose(&evidence);
            if let Some(store) = self.cache.settled() {
                // The quarantine hides these in any case; this keeps them from outliving it.
                let _ =
                    keys.iter().chain(&request.module_key).try_for_each(|key| store.remove(key));
            }
            Some(whole.because(reason))
        })
    }

    fn verified_count(&self, toolchain: &Toolchain) -> u8 {
        self.cache.get(&count_key(toolchain)).and_then(|count| count.first().copied()).unwrap_or(0)
    }
}

fn count_key(toolchain: &Toolchain) -> Key {
    KeyBuilder::new("verified modules 1").toolchain(toolchain).finish()
}

/// Draws by content, so that a rerun of a build verifies the same modules.
fn is_drawn(keys: &[Key], share: f64) -> bool {
    let lot = keys.iter().fold(0, |lot, key| {
        lot ^ u32::from_le_bytes(*key.as_bytes().first_chunk().expect("keys have 32 bytes"))
    });
    f64::from(lot) < share * (f64::from(u32::MAX) + 1.0)
}

/// How a merged module differs from ptxas's, timings aside.
pub(crate) fn difference(merged: &Output, whole: &Output) -> Option<String> {
    let (Some(ours), Some(theirs)) = (&merged.cubin, &whole.cubin) else {
        return Some("ptxas rejects the whole module".into());
    };
    fn untimed(log: &[u8]) -> impl Iterator<Item = &[u8]> {
        log.lines()
            .map(|line| line.split_once_str("Compile time = ").map_or(line, |(head, _)| head))
    }
    if ours != theirs {
        Some(ptxfarm_cubin::first_difference(ours, theirs).unwrap_or("the cubins differ".into()))
    } else {
        untimed(&merged.log).ne(untimed(&whole.log)).then(|| "the messages differ".into())
    }
}
