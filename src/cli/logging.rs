//! Logs on standard error.

use std::io::IsTerminal;

use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `default` is the filter, unless `FERRYLINE_LOG` gives one.
pub fn start(format: LogFormat, default: &str) {
    let filter =
        EnvFilter::try_from_env("FERRYLINE_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    let lines = fmt::layer().with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().boxed(),
    };
    let registry = tracing_subscriber::registry().with(filter);
    registry.with(lines.with_filter(filter_fn(is_safe))).init();
}

/// Below a warning, the HTTP and S3 libraries log whole requests, credentials included.
fn is_safe(event: &Metadata<'_>) -> bool {
    event.target().starts_with("ferryline") || *event.level() <= Level::WARN
}
