//! Nothing about a cubin's layout is documented, so each toolchain has to show, once for each set
//! of options, that a layout we know reproduces its output for the probe modules.

use std::sync::Arc;

use bytes::Bytes;
use ptxfarm_split::Layout;
use ptxfarm_store::Key;
use tokio::task::block_in_place;

use crate::job::Failure;
use crate::keys::KeyBuilder;
use crate::verify::difference;
use crate::{Engine, Request};

impl Engine {
    /// The layout in which to split modules like `ptx` for this toolchain and these options.
    pub(crate) async fn qualified_layout(
        self: &Arc<Self>,
        request: &Request,
        ptx: &[u8],
    ) -> Result<Layout, Failure> {
        let options = &request.call.options;
        let probes = block_in_place(|| ptxfarm_split::probes(ptx));
        let key = KeyBuilder::new("qualification 1").toolchain(&request.toolchain).options(options);
        // Another release's splitter has to qualify for itself.
        let key =
            probes.iter().fold(key.field(env!("CARGO_PKG_VERSION")), KeyBuilder::field).finish();

        let verdict = match self.stored_verdict(&key) {
            Some(verdict) => verdict,
            None => {
                let work = self.clone().qualify(request.aside(), key, probes);
                self.qualifying.run(key, work).await.0?
            }
        };
        verdict.ok_or_else(|| {
            let version = request.toolchain.version;
            Failure::Unsplittable(format!(
                "no known layout fits ptxas {version} with these options"
            ))
        })
    }

    fn stored_verdict(&self, key: &Key) -> Option<Option<Layout>> {
        Some(Layout::named(str::from_utf8(&self.cache.get(key)?).ok()?))
    }

    async fn qualify(
        self: Arc<Self>,
        request: Request,
        key: Key,
        probes: Vec<Vec<u8>>,
    ) -> Result<Option<Layout>, Failure> {
        let probes: Vec<Bytes> = probes.into_iter().map(Bytes::from).collect();
        let verdict = self.first_fitting_layout(&request, &probes).await?;
        let name = verdict.map_or("", Layout::name);
        tracing::info!(ptxas = %request.toolchain.version, options = %request.call.options, layout = name, "qualified");
        block_in_place(|| self.cache.put(key, Bytes::from(name)));
        Ok(verdict)
    }

    async fn first_fitting_layout(
        &self,
        request: &Request,
        probes: &[Bytes],
    ) -> Result<Option<Layout>, Failure> {
        let wholes = probes.iter().map(|probe| self.compile_whole(request, probe.clone()));
        let wholes = futures::future::try_join_all(wholes).await?;
        if wholes.is_empty() || wholes.iter().any(|whole| !whole.module.output.succeeded()) {
            return Ok(None);
        }
        'layouts: for layout in Layout::all() {
            for (probe, whole) in probes.iter().zip(&wholes) {
                match self.split_and_merge(request, probe, layout, true).await {
                    Ok(merge) if difference(&merge.output, &whole.module.output).is_none() => {}
                    Err(failure @ Failure::Machine(_)) => return Err(failure),
                    _ => continue 'layouts,
                }
            }
            return Ok(Some(layout));
        }
        Ok(None)
    }
}
