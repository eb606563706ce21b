//! Signals as streams.

use std::io;

use futures::{Stream, StreamExt, stream};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// What tells a server to stop.
pub const STOP: [Signal; 2] = [Signal::TERM, Signal::INT];

/// Each of these signals that arrives from now on. They no longer end the process.
pub fn listen(kinds: impl IntoIterator<Item = Signal>) -> io::Result<impl Stream<Item = Signal>> {
    let mut signals = stream::SelectAll::new();
    for kind in kinds {
        let mut listener = signal(SignalKind::from_raw(kind.as_raw()))?;
        signals.push(stream::poll_fn(move |waker| listener.poll_recv(waker)).map(move |()| kind));
    }
    Ok(signals)
}
