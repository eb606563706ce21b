//! Nothing about a cubin's layout is documented, so each toolchain has to show, once for each set
//! of options, that a layout we know reproduces its output for the probe modules.

use std::sync::Arc;

use bytes::Bytes;
use ptxfarm_split::{Layout, Plan};
use ptxfarm_store::Key;
use tokio::task::block_in_place;

use crate::job::Failure;
use crate::keys::KeyBuilder;
use crate::pipeline::plan;
use crate::verify::difference;
use crate::work::Grouping;
use crate::{Engine, Request};

impl Engine {
    /// The first layout under which this toolchain, with these options, splits `probe` exactly.
    pub(crate) async fn qualified_layout(
        self: &Arc<Self>,
        request: &Request,
        probe: Vec<u8>,
    ) -> Result<Layout, Failure> {
        let key = KeyBuilder::new("qualification 1").toolchain(&request.toolchain);
        // Another release's splitter has to qualify for itself.
        let key = key.options(&request.call.options).field(env!("CARGO_PKG_VERSION"));
        let key = key.field(&probe).finish();

        let verdict = match self.stored_verdict(&key) {
            Some(verdict) => verdict,
            None => {
                let work = self.clone().qualify(request.aside(), key, probe.into());
                self.qualifying.run(key, work).await.0?
            }
        };
        verdict.ok_or_else(|| no_layout_fits(request))
    }

    /// Checks that the rules which only some modules need hold too, if `plan` needs them.
    pub(crate) async fn qualify_for(
        self: &Arc<Self>,
        request: &Request,
        plan: &Plan,
    ) -> Result<(), Failure> {
        for probe in plan.probes() {
            if self.qualified_layout(request, probe).await? != plan.layout() {
                return Err(no_layout_fits(request));
            }
        }
        Ok(())
    }

    fn stored_verdict(&self, key: &Key) -> Option<Option<Layout>> {
        Some(Layout::named(str::from_utf8(&self.cache.get(key)?).ok()?))
    }

    async fn qualify(
        self: Arc<Self>,
        request: Request,
        key: Key,
        probe: Bytes,
    ) -> Result<Option<Layout>, Failure> {
        let verdict = self.first_fitting_layout(&request, &probe).await?;
        let name = verdict.map_or("", Layout::name);
        tracing::info!(ptxas = %request.toolchain.version, options = %request.call.options, layout = name, "qualified");
        block_in_place(|| self.cache.put(key, Bytes::from(name)));
        Ok(verdict)
    }

    async fn first_fitting_layout(
        &self,
        request: &Request,
        probe: &Bytes,
    ) -> Result<Option<Layout>, Failure> {
        let whole = self.compile_whole(request, probe.clone()).await?.module.output;
        for layout in Layout::all().filter(|_| whole.succeeded()) {
            let Ok(plan) = plan(request, probe, layout) else { continue };
            match self.merge(request, plan, Grouping::Scattered).await {
                Ok(merge) if difference(&merge.output, &whole).is_none() => {
                    return Ok(Some(layout));
                }
                Err(failure @ Failure::Machine(_)) => return Err(failure),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn no_layout_fits(request: &Request) -> Failure {
    let version = request.toolchain.version;
    Failure::Unsplittable(format!("no known layout fits ptxas {version} with these options"))
}
