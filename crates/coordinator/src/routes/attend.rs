//! The coordinator's side of a worker's call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use ptxfarm_proto::farm::worker_message::Event;
use ptxfarm_proto::farm::{Assignment, JobEnd, JobResult, LoadCheckEnd, WorkerMessage};
use ptxfarm_proto::{Gatherer, digest, spread};
use ptxfarm_store::{Key, Packed};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::{Replies, next};
use crate::board::{JobId, WorkerId};
use crate::coordinator::Coordinator;

pub(super) async fn serve(
    coordinator: Arc<Coordinator>,
    mut messages: Streaming<WorkerMessage>,
) -> Result<Replies<Assignment>, Status> {
    let Some(Event::Offer(offer)) = next(&mut messages).await?.event else {
        return Err(Status::invalid_argument("a worker starts with an Offer"));
    };
    let (sender, orders) = mpsc::unbounded_channel();
    let id = coordinator.board.lock().join(offer, sender);
    tokio::spawn(async move {
        if let Err(status) = listen(&coordinator, id, messages).await {
            tracing::debug!(why = status.message(), "a worker's call ended");
        }
        coordinator.board.lock().leave(id);
    });
    let assignments = UnboundedReceiverStream::new(orders);
    Ok(assignments
        .flat_map(|(event, payload)| stream::iter(spread(event, payload).map(Ok)))
        .boxed())
}

async fn listen(
    coordinator: &Coordinator,
    id: WorkerId,
    mut messages: Streaming<WorkerMessage>,
) -> Result<(), Status> {
    let mut gatherer = Gatherer::default();
    let mut results = HashMap::<JobId, Vec<(Key, Packed)>>::new();
    while let Some(message) = messages.message().await? {
        let Some((event, payload)) = gatherer.push(message)? else { continue };
        match event {
            Event::Offer(offer) => coordinator.board.lock().revise(id, offer),
            Event::Result(JobResult { job, key }) => {
                if coordinator.board.lock().holds(id, job) {
                    results.entry(job).or_default().push((digest(&key)?, Packed(payload)));
                }
            }
            Event::End(JobEnd { job, failure }) => {
                let mut results = results.remove(&job).unwrap_or_default();
                let expected = coordinator.board.lock().end(
                    id,
                    job,
                    failure.map(|failure| (failure, payload)),
                );
                if let Some(expected) = expected.map(HashSet::<Key>::from_iter) {
                    results.retain(|(key, _)| expected.contains(key));
                    let _ = coordinator.harvests.send((job, results)).await;
                }
            }
            Event::LoadCheckEnd(LoadCheckEnd { check, reply }) => {
                coordinator.board.lock().end_load_check(id, check, reply.unwrap_or_default());
            }
        }
    }
    Ok(())
}
