//! `ptxfarm coordinator` and `ptxfarm worker`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use ptxfarm_coordinator::Server;
use ptxfarm_home::Home;
use ptxfarm_worker::Worker;
use tokio::signal::unix::{SignalKind, signal};

use crate::context::{Context, serve};
use crate::logging;

#[derive(clap::Args)]
pub struct CoordinatorArgs {
    /// A coordinator.toml; the flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve gRPC [default: 127.0.0.1:7600]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where to serve the status page, /metrics and /healthz [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// Where to keep the store [default: `coordinator` in the home]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Listen beyond loopback even without TLS and tokens
    #[arg(long)]
    insecure: bool,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// A worker.toml; the flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The farm's URL, or several with commas between them
    #[arg(long, value_name = "URL")]
    coordinator: Option<String>,
    /// Jobs at once [default: the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    slots: Option<u16>,
    /// The memory that jobs share, such as 64GiB [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Leave after this long without a job [default: stay]
    #[arg(long, value_name = "N")]
    idle_seconds: Option<u32>,
    /// After SIGTERM, hand back the jobs that are still running after this long [default: finish them]
    #[arg(long, value_name = "N")]
    drain_seconds: Option<u32>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// Install a version of ptxas, under NVIDIA's licence, when a client wants one that no worker has
    #[arg(long)]
    install: bool,
}

pub fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let file = args.config.as_deref().map(ptxfarm_coordinator::Config::read);
    let mut config = file.transpose()?.unwrap_or_default();
    config.listen = args.listen.unwrap_or(config.listen);
    config.http = args.http.or(config.http);
    config.data = args.data.or(config.data);
    config.bucket = ptxfarm_home::bucket_settings(config.bucket)?;
    config.insecure |= args.insecure;
    logging::start(io::stderr);
    serve(async {
        let mut signals = Signals::new()?;
        let server = Server::bind(config, &Home::from_env()?).await?;
        let (url, http) = (server.url()?, server.http_url()?);
        // In one write, since a script may read the first line and close the pipe.
        let lines: String = [&url].into_iter().chain(&http).flat_map(|url| [url, "\n"]).collect();
        io::stdout().write_all(lines.as_bytes())?;
        tracing::info!(url, http, "serving");
        Ok(server.serve(signals.next()).await?)
    })?
}

pub fn worker(args: WorkerArgs) -> Result<()> {
    let context = Context::load()?;
    let file = args.config.as_deref().map(ptxfarm_worker::Config::read);
    let mut config = file.transpose()?.unwrap_or_default();
    config.coordinator = args.coordinator.or(config.coordinator);
    config.slots = args.slots.or(config.slots);
    config.memory = args.memory.or(config.memory);
    config.idle_seconds = args.idle_seconds.or(config.idle_seconds);
    config.drain_seconds = args.drain_seconds.or(config.drain_seconds);
    config.name = args.name.or(config.name);
    config.install |= args.install;
    logging::start(io::stderr);
    serve(async {
        let mut signals = Signals::new()?;
        let worker = Worker::new(config, &context.home, &context.config).await?;
        let drain_then_quit = async {
            tokio::select! {
                () = signals.next() => tracing::info!("draining; a second signal hands the running jobs back"),
                () = worker.idle() => tracing::info!("leaving for lack of work"),
            }
            tokio::select! {
                biased;
                () = worker.drain() => tracing::info!("out of time; handing the running jobs back"),
                () = signals.next() => {}
            }
        };
        tokio::select! {
            worked = worker.work() => Ok(worked?),
            () = drain_then_quit => Ok(()),
        }
    })?
}

/// SIGTERM and SIGINT.
struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
