//! `Compile`: the engine that daemons run, run here, with the board as its farm.

use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use ptxfarm_engine::{Demand, Farm, Finished, Request, Shortfall};
use ptxfarm_model::{Call, Outcome, Record, Settings};
use ptxfarm_proto::farm::{self as wire, CompileReply, CompileRequest};
use ptxfarm_proto::{MAX_MODULE_BYTES, pieces};
use ptxfarm_toolchain::{FileNames, Options, Toolchain, Version};
use ptxfarm_uplink::{Interruption, Terms, call_record};
use tonic::{Status, Streaming};

use super::{Replies, build, next, shortened};
use crate::coordinator::{Coordinator, Room};

/// The board, reached without the network.
struct Inside {
    coordinator: Arc<Coordinator>,
    terms: Terms,
}

impl Farm for Inside {
    fn meet<'a>(&'a self, demand: &'a Demand) -> BoxFuture<'a, Result<(), Shortfall>> {
        let coordinator = self.coordinator.clone();
        let open = |requests| {
            std::future::ready(Ok(build::serve(coordinator, StreamExt::map(requests, Ok))))
        };
        let shortfall = |interruption| match interruption {
            Interruption::Job(shortfall) => shortfall,
            Interruption::Unanswered(status) | Interruption::Ended(status) => {
                Shortfall::Farm(status.message().into())
            }
        };
        ptxfarm_uplink::build(demand, &self.terms, open)
            .map(move |result| result.map_err(shortfall))
            .boxed()
    }

    fn tell(&self, record: Record) {
        self.coordinator.board.lock().count_call(&call_record(record));
    }
}

pub(super) async fn serve(
    coordinator: &Arc<Coordinator>,
    client: String,
    mut messages: Streaming<CompileRequest>,
) -> Result<Replies<CompileReply>, Status> {
    let first = next(&mut messages).await?;
    let offered = coordinator.board.lock().toolchain_named(&first.toolchain);
    let offered = offered
        .ok_or_else(|| Status::failed_precondition("no worker has such a ptxas; see Status"))?;
    let mut request = Request::new(toolchain(&offered)?, call(&first)?);
    let farm = Arc::new(Inside {
        coordinator: coordinator.clone(),
        terms: Terms { client, patience_seconds: 0 },
    });
    request.farm = Some(farm.clone());

    let (mut ptx, mut room, mut message) = (Vec::new(), Room::default(), Some(first));
    while let Some(CompileRequest { ptx: bytes, ptx_text: text, .. }) = message {
        coordinator.make_room(&mut room, bytes.len() + text.len())?;
        ptx.extend_from_slice(&bytes);
        ptx.extend_from_slice(text.as_bytes());
        if ptx.len() as u64 > MAX_MODULE_BYTES {
            return Err(Status::resource_exhausted("a module is over 4 GiB"));
        }
        message = messages.message().await?;
    }

    let finished = coordinator.engine.compile(&request, ptx.into()).await;
    let Finished { outcome, compiled } =
        finished.map_err(|declined| Status::unavailable(declined.0))?;
    let Outcome { output, report, notices } = outcome;
    farm.tell(Record::new(report.clone(), compiled));
    let mut messages =
        String::from_utf8_lossy(&output.log_naming(request.call.label.as_bytes())).into_owned();
    messages.extend(notices.iter().map(|notice| format!("{notice}\n")));
    let mut cubin = pieces(output.cubin.unwrap_or_default());
    let verdict = CompileReply {
        status: output.status.into(),
        messages,
        report: Some(report.into()),
        toolchain: Some(offered),
        cubin: cubin.next().unwrap_or_default(),
    };
    let rest = cubin.map(|cubin| CompileReply { cubin, ..CompileReply::default() });
    Ok(stream::iter([verdict].into_iter().chain(rest).map(Ok)).boxed())
}

fn toolchain(offered: &wire::Toolchain) -> Result<Arc<Toolchain>, Status> {
    let identity = blake3::Hash::from_hex(&offered.id).ok().zip(Version::parse(&offered.version));
    let (id, version) =
        identity.ok_or_else(|| Status::internal("a worker misnames its toolchain"))?;
    Ok(Arc::new(Toolchain::elsewhere(id, version)))
}

fn call(request: &CompileRequest) -> Result<Call, Status> {
    let options = Options::parse(&request.options)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let label =
        if request.name.is_empty() { "module.ptx".into() } else { shortened(&request.name) };
    Ok(Call {
        file_names: options.records_file_names().then(|| FileNames::of(Path::new(&label), None)),
        label,
        options,
        sources: Vec::new(),
        settings: Settings { repair: request.repair().into(), ..Settings::default() },
        priority: request.priority().into(),
        farm: None,
        bucket: None,
    })
}
