//! When the daemon leaves: on request, when idle, or as soon as it can for a later release.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Default)]
struct State {
    calls: usize,
    outdated: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Lifetime {
    state: watch::Sender<State>,
    /// Ends every call at once.
    pub(crate) stop: CancellationToken,
}

/// Keeps the daemon from counting as idle.
pub(crate) struct Visit(watch::Sender<State>);

impl Lifetime {
    pub(crate) fn visit(&self) -> Visit {
        self.state.send_modify(|state| state.calls += 1);
        Visit(self.state.clone())
    }

    pub(crate) fn mark_outdated(&self) {
        self.state.send_modify(|state| state.outdated = true);
    }

    /// Ends once no call has been in progress for `patience`.
    pub(crate) async fn idle_for(&self, patience: Duration) {
        let mut state = self.state.subscribe();
        loop {
            let idle = state.wait_for(|state| state.calls == 0).await.map(|state| *state);
            if idle.is_ok_and(|state| state.outdated)
                || tokio::time::timeout(patience, state.changed()).await.is_err()
            {
                return;
            }
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.calls -= 1);
    }
}
