//! Starting, watching and ending the processes of a test.

use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Only a hang takes this long, even on a crowded machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// Runs `command`, which has to succeed.
#[track_caller]
pub fn checked(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{said}", output.status);
    output
}

/// Waits until `holds`, and fails the test with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Loopback ports that are free just now, for a server that cannot choose its own. They lie below
/// those that the kernel hands out, so no other test's connection takes one meanwhile.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let first = 10_000 + RandomState::new().hash_one(()) % 20_000;
    let mut free = (first as u16..).filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::array::from_fn(|_| free.next().expect("a free port"))
}

/// Whether the process exists and has not exited.
pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Sends `signal` to a process that the test started, if it is still there.
pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).expect("a process id"), signal);
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// Whether the child has ended.
    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().expect("our child").is_some()
    }

    /// Kills the child without warning, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Waits for the child, and says whether it succeeded.
    pub fn succeeds(mut self) -> bool {
        eventually("the child exits", || self.has_exited());
        self.0.wait().expect("our child").success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
