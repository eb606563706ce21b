//! Being, starting and stopping the local daemon.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use anyhow::{Context as _, Result};
use ptxfarm_client::{Context, daemon_of};
use ptxfarm_home::{Config, Home};

use crate::runtime::{block_on, serve};

/// A log that has grown past this is set aside, in place of the one before it.
const MAX_LOG_BYTES: i64 = 4 << 20;

pub fn run() -> Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().context("the daemon starts by itself when a call needs it")?;
    // Else the socket would stay open, and take connections, after the daemon has stopped listening.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;

    let home = Home::from_env()?;
    // A home that cannot be written is no reason not to share the cores.
    let _ = send_stderr_to_log(&home);
    let log_home = home.clone();
    crate::logging::start(move || log(&log_home));
    let config = Config::load_for_daemon(&home)?;
    Ok(serve(ptxfarm_daemon::serve(home, config, listener))??)
}

fn log(home: &Home) -> io::StderrLock<'static> {
    let log = io::stderr().lock();
    if rustix::fs::fstat(&log).is_ok_and(|file| file.st_size > MAX_LOG_BYTES) {
        let _ = fs_err::rename(home.log_file(), home.log_file().with_added_extension("old"));
        let _ = send_stderr_to_log(home);
    }
    log
}

fn send_stderr_to_log(home: &Home) -> io::Result<()> {
    let path = home.log_file();
    fs_err::create_dir_all(path.with_file_name(""))?;
    let log = fs_err::OpenOptions::new().append(true).create(true).open(path)?;
    Ok(rustix::stdio::dup2_stderr(log.file())?)
}

pub fn start() -> Result<()> {
    Ok(block_on(Context::load()?.daemon().start())??)
}

pub fn stop() -> Result<()> {
    let stopped = block_on(daemon_of(Home::from_env()?).stop())??;
    eprintln!("{}", if stopped { "Stopped the daemon." } else { "No daemon is running." });
    Ok(())
}
