//! The logs of the daemon, the coordinator and the workers.

use std::env;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

const LEVEL: &str = "PTXFARM_LOG";
const FORMAT: &str = "PTXFARM_LOG_FORMAT";

/// Logs to `writer` from now on. A bad setting is a warning: it is not worth an outage.
pub fn start(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let setting = |name, default: &str| {
        let value = env::var_os(name).filter(|value| !value.is_empty());
        value.map_or(default.into(), |value| value.to_string_lossy().to_lowercase())
    };
    let (level, format) = (setting(LEVEL, "info"), setting(FORMAT, "text"));

    let ours = level.parse().unwrap_or(LevelFilter::INFO);
    // Below that, libraries log every frame, headers and all.
    let filter =
        Targets::new().with_default(ours.min(LevelFilter::WARN)).with_target("ptxfarm", ours);
    let lines = fmt::layer().with_writer(writer).log_internal_errors(false);
    let lines =
        if format == "json" { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();

    if level.parse::<LevelFilter>().is_err() {
        tracing::warn!(value = level, "{LEVEL} should be off, error, warn, info or debug");
    }
    if !["text", "json"].contains(&&*format) {
        tracing::warn!(value = format, "{FORMAT} should be text or json");
    }
}
