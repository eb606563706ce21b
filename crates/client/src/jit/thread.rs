//! A thread and a runtime for one call.
//!
//! The caller's thread may be inside another runtime, have a small stack, or die of SIGPIPE, and a
//! runtime that outlived the call would be broken in a forked child.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

/// Whether tokio has set up the state that all its runtimes share.
static TOKIO_IS_READY: AtomicBool = AtomicBool::new(false);

/// Runs `job` on a thread of its own, and blocks until it is done.
pub(super) fn wait_for<T: Send>(job: impl AsyncFnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = builder().spawn_scoped(scope, || block_on(job()))?;
        thread.join().unwrap_or_else(|_| Err(panicked()))
    })
}

/// Runs `job` on a thread of its own, for as long as this future is kept.
pub(super) async fn spawn<T: Send + 'static>(
    job: impl AsyncFnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (mut sender, receiver) = oneshot::channel();
    builder().spawn(move || {
        let unless_dropped = async {
            tokio::select! {
                result = job() => Some(result),
                () = sender.closed() => None,
            }
        };
        if let Some(result) = block_on(unless_dropped).transpose() {
            let _ = sender.send(result);
        }
    })?;
    receiver.await.unwrap_or_else(|_| Err(panicked()))
}

fn builder() -> thread::Builder {
    thread::Builder::new().name("ptxfarm".into())
}

fn panicked() -> io::Error {
    io::Error::other("ptxfarm's thread panicked")
}

#[expect(unsafe_code)]
fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    // SAFETY: the set is plain data, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
    if !TOKIO_IS_READY.load(Ordering::Acquire) {
        // SAFETY: the handler may run on any thread, any number of times.
        unsafe { libc::pthread_atfork(Some(ready_tokio), None, None) };
    }
    Ok(runtime()?.block_on(future))
}

fn runtime() -> io::Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    TOKIO_IS_READY.store(true, Ordering::Release);
    Ok(runtime)
}

/// A child forked while another thread is setting tokio up would wait for that thread forever.
extern "C" fn ready_tokio() {
    if !TOKIO_IS_READY.load(Ordering::Acquire) {
        drop(runtime().map(Runtime::shutdown_background));
    }
}
