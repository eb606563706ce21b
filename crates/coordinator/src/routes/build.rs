//! The coordinator's side of one `Build` call.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use ptxfarm_proto::farm::{
    self as wire, BuildEvent, BuildRequest, Empty, Entry, build_event, build_request,
};
use ptxfarm_proto::{Gatherer, digest_bytes, digests, spread};
use ptxfarm_store::{Key, Packed};
use ptxfarm_toolchain::Options;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{next, shortened};
use crate::board::{Caller, Notice, SessionId};
use crate::coordinator::{Coordinator, Room};

const PIECES_IN_FLIGHT: usize = 16;
/// What a job takes in memory besides its PTX and its options.
const JOB_BYTES: usize = 512;
/// What a key takes in memory while somebody waits for it.
const KEY_BYTES: usize = 256;

type Events = mpsc::Sender<Result<BuildEvent, Status>>;

/// The events that answer `requests`. Dropping them ends the call.
pub(super) fn serve(
    coordinator: Arc<Coordinator>,
    requests: impl Stream<Item = Result<BuildRequest, Status>> + Send + Unpin + 'static,
) -> ReceiverStream<Result<BuildEvent, Status>> {
    let (events, outgoing) = mpsc::channel(PIECES_IN_FLIGHT);
    tokio::spawn(async move {
        tokio::select! {
            result = converse(&coordinator, requests, &events) => {
                if let Err(status) = result {
                    let _ = events.send(Err(status)).await;
                }
            }
            () = events.closed() => {}
        }
    });
    ReceiverStream::new(outgoing)
}

/// A session on the board, closed when dropped.
struct Open<'a> {
    coordinator: &'a Coordinator,
    id: SessionId,
    _room_for_keys: Room,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.coordinator.board.lock().close(self.id);
    }
}

async fn converse(
    coordinator: &Coordinator,
    mut requests: impl Stream<Item = Result<BuildRequest, Status>> + Unpin,
    events: &Events,
) -> Result<(), Status> {
    send(events, build_event::Event::Welcome(Empty {}), Bytes::new()).await;
    let Some(build_request::Event::Want(want)) = next(&mut requests).await?.event else {
        return Err(Status::invalid_argument("a build starts with a Want"));
    };
    let (session, mut notices) = open(coordinator, want, events).await?;
    let relay = async {
        while let Some(notice) = notices.recv().await {
            let (event, payload) = notice?;
            send(events, event, payload).await;
        }
        Ok(())
    };
    tokio::select! {
        result = relay => result,
        result = take_jobs(&session, requests) => result,
    }
}

/// Sends what is stored, and puts the call on the board for the rest.
async fn open<'a>(
    coordinator: &'a Coordinator,
    want: wire::Want,
    events: &Events,
) -> Result<(Open<'a>, mpsc::UnboundedReceiver<Notice>), Status> {
    let mut keys = digests(&want.keys)?;
    // In the order of the store's index, which then reads each of its pages once.
    keys.sort_unstable_by_key(|key| *key.as_bytes());
    keys.dedup();
    let mut lacking: HashSet<Key> = keys.iter().copied().collect();
    let mut search = coordinator.vault.search(if want.fresh { &[] } else { &keys });
    while let Some(portion) = search.next_portion().await {
        for (key, Packed(blob)) in portion {
            lacking.remove(&key);
            let entry = Entry { key: digest_bytes(&key), compiled: false };
            send(events, build_event::Event::Entry(entry), blob).await;
        }
    }

    let toolchain = want.toolchain.clone().unwrap_or_default();
    let caller = Caller {
        toolchain: wire::Toolchain {
            id: shortened(&toolchain.id),
            version: shortened(&toolchain.version),
        },
        priority: want.priority().into(),
        client: shortened(&want.client).into(),
        label: shortened(&want.label),
        call: shortened(&want.call),
        patience_seconds: want.patience_seconds,
    };
    tracing::info!(
        call = caller.call,
        client = &*caller.client,
        label = caller.label,
        keys = keys.len(),
        lacking = lacking.len(),
        "build"
    );
    let mut room = Room::default();
    coordinator.make_room(&mut room, lacking.len() * KEY_BYTES)?;
    let (sender, notices) = mpsc::unbounded_channel();
    let (id, claimed) = coordinator.board.lock().open(caller, keys.len(), lacking, sender);
    let session = Open { coordinator, id, _room_for_keys: room };

    // A job may have been stored and delivered between the lookup and the claim.
    for key in claimed.iter().filter(|_| !want.fresh) {
        if let Some(packed) = coordinator.vault.store.get(key) {
            coordinator.board.lock().resolve(*key, &packed, None);
        }
    }
    coordinator.board.lock().ask_or_refuse(id, claimed);
    Ok((session, notices))
}

async fn take_jobs(
    &Open { coordinator, id, .. }: &Open<'_>,
    mut requests: impl Stream<Item = Result<BuildRequest, Status>> + Unpin,
) -> Result<(), Status> {
    let (mut gatherer, mut room) = (Gatherer::default(), Room::default());
    loop {
        let message = next(&mut requests).await?;
        coordinator.board.lock().hear_from(id);
        coordinator.make_room(&mut room, message.payload.len())?;
        match gatherer.push(message)? {
            None => {}
            Some((build_request::Event::Want(_), _)) => {
                return Err(Status::invalid_argument("a build has one Want"));
            }
            Some((build_request::Event::Job(mut job), ptx)) => {
                // Workers check this too, but a refusal here is quicker.
                Options::parse(&job.options)
                    .map_err(|error| Status::invalid_argument(error.to_string()))?;
                let keys = digests(&std::mem::take(&mut job.keys))?;
                coordinator.make_room(&mut room, JOB_BYTES + prost::Message::encoded_len(&job))?;
                coordinator.board.lock().submit(id, keys, job, ptx, std::mem::take(&mut room))?;
            }
        }
    }
}

async fn send(events: &Events, event: build_event::Event, payload: Bytes) {
    for message in spread(event, payload) {
        // If the client has gone, this whole task is about to be dropped.
        let _ = events.send(Ok(message)).await;
    }
}
