use std::process::ExitCode;
use std::time::Duration;

use ferryline::{BranchStatus, Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::output::{TIME, print, printable, table};

const PATIENCE: Duration = Duration::from_secs(10);

/// Ask a running server what it is doing on each branch
///
/// If the server has tokens, FERRYLINE_TOKEN gives one with the action `read`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferryline status --server http://127.0.0.1:7420")]
pub struct Status {
    /// The server
    #[arg(
        long,
        env = "FERRYLINE_SERVER",
        default_value = "http://127.0.0.1:7420",
        value_name = "URL"
    )]
    server: url::Url,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Status(ferryline::Status),
    Refusal { error: Error },
}

impl Status {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let body = self.ask().await.map_err(|fault| {
            let causes = std::iter::successors(Some(&fault as &dyn std::error::Error), |fault| fault.source());
            Error::unavailable(format!("cannot reach the server: {}", causes.last().unwrap_or(&fault)))
                .with_hint("status asks a running `ferryline serve`; give its address as --server http://HOST:PORT")
        })?;
        match serde_json::from_slice(&body) {
            Ok(Answer::Status(status)) => print(context, &status, |status| Ok(describe(status))),
            Ok(Answer::Refusal { error }) if error.code() == ferryline::ErrorCode::Unauthorized => {
                Err(error.with_hint("set FERRYLINE_TOKEN"))
            }
            Ok(Answer::Refusal { error }) => Err(error),
            Err(_) => {
                Err(Error::invalid("the answer is not Ferryline's").with_hint("check --server"))
            }
        }
    }

    async fn ask(&self) -> reqwest::Result<bytes::Bytes> {
        // A proxy or a redirect would take the token somewhere else.
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(PATIENCE)
            .build()?;
        let request = client.get(format!(
            "{}/v1/status",
            self.server.as_str().trim_end_matches('/')
        ));
        let request = std::env::var("FERRYLINE_TOKEN")
            .iter()
            .fold(request, |request, token| request.bearer_auth(token.trim()));
        request.send().await?.bytes().await
    }
}

fn describe(status: &ferryline::Status) -> String {
    let header = [
        "branch",
        "head",
        "publisher",
        "queued",
        "writes/s",
        "oldest wait ms",
    ];
    let mut lines = vec![table(&header, status.branches.iter().map(row))];
    for BranchStatus {
        name, last_error, ..
    } in &status.branches
    {
        lines.extend(last_error.iter().map(|error| {
            printable(&format!(
                "{name}: {} failed at {} ({}): {}",
                error.operation,
                error.time.format(TIME),
                error.code,
                error.message
            ))
        }));
    }
    let cleanup = status
        .last_cleanup
        .map_or("never".to_owned(), |time| time.format(TIME).to_string());
    format!("{}\nlast cleanup: {cleanup}", lines.join("\n"))
}

fn row(branch: &BranchStatus) -> Vec<Value> {
    let head = branch.head.map_or("-".to_owned(), |head| head.to_string());
    let publisher = branch.publisher.as_deref().unwrap_or("-");
    vec![
        json!(branch.name),
        json!(head),
        json!(publisher),
        json!(branch.queued),
        json!(branch.writes_per_s),
        json!(branch.oldest_wait_ms),
    ]
}
