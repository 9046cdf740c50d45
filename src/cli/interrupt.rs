//! Ctrl-C. The store is whole whenever a process ends, so there are only local drafts to remove.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use ferryline::Result;
use futures::FutureExt;
use tokio::sync::oneshot;

/// What a shell reports for a process that SIGINT ended.
const STATUS: u8 = 130;
/// How long a command that is blocked, as on standard input, gets to notice.
const PATIENCE: Duration = Duration::from_millis(500);

pub async fn unless_interrupted(
    command: impl Future<Output = Result<ExitCode>>,
) -> Result<ExitCode> {
    let (sender, interrupted) = oneshot::channel();
    tokio::spawn(tokio::signal::ctrl_c().then(async |signal| {
        if signal.is_ok() && sender.send(()).is_ok() {
            tokio::time::sleep(PATIENCE).await;
            std::process::exit(STATUS.into());
        }
    }));
    tokio::select! {
        biased;
        Ok(()) = interrupted => {}
        outcome = command => return outcome,
    }
    let notice =
        "interrupted; a change is committed whole or not at all, and `ferryline log` shows which";
    writeln!(std::io::stderr(), "{notice}").ok();
    Ok(ExitCode::from(STATUS))
}
