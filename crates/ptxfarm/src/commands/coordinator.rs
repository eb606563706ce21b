//! `ptxfarm coordinator`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use ptxfarm_coordinator::{Config, Server};
use ptxfarm_home::Home;

use crate::runtime::serve;
use crate::{logging, signals};

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args) -> Result<()> {
    let file = args.config.as_deref().map(Config::read);
    let mut config = file.transpose()?.unwrap_or_default();
    config.listen = args.listen.unwrap_or(config.listen);
    config.http = args.http.or(config.http);
    config.data = args.data.or(config.data);
    config.bucket = ptxfarm_home::bucket_settings(config.bucket)?;
    config.insecure |= args.insecure;
    logging::start(io::stderr);
    serve(async {
        let mut signals = signals::listen(signals::STOP)?;
        let server = Server::bind(config, &Home::from_env()?).await?;
        let (url, http) = (server.url()?, server.http_url()?);
        // In one write, since a script may read the first line and close the pipe.
        let lines: String = [&url].into_iter().chain(&http).flat_map(|url| [url, "\n"]).collect();
        io::stdout().write_all(lines.as_bytes())?;
        tracing::info!(url, http, "serving");
        Ok(server.serve(signals.next().map(drop)).await?)
    })?
}
