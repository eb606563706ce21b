//! What every command starts from.

use anyhow::Result;
use ptxfarm_client::Daemon;
use ptxfarm_home::{Config, Home};

pub struct Context {
    pub home: Home,
    pub config: Config,
}

impl Context {
    pub fn load() -> Result<Self> {
        let home = Home::from_env()?;
        Ok(Self { config: Config::load(&home)?, home })
    }

    pub fn daemon(&self) -> Daemon {
        daemon_of(self.home.clone())
    }
}

pub fn daemon_of(home: Home) -> Daemon {
    Daemon::new(home, std::env::current_exe().unwrap_or_else(|_| "ptxfarm".into()))
}

/// Runs a short-lived command's calls on this thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}

/// Runs a server. It does not wait for what is still in progress at the end.
pub fn serve<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(result)
}
