//! The figures of `docs/performance.md`. Name scenarios to run only those.

mod counter;
mod group_commit;
mod history;
mod processes;
mod proxy;
mod refresh;

use std::time::Duration;

/// What is added to each round trip: about what a PUT to S3 takes.
const LATENCY: Duration = Duration::from_millis(30);

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It leaves the samples sorted.
fn median<T: Ord + Copy>(samples: &mut [T]) -> T {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

#[tokio::main]
async fn main() -> Outcome {
    let arguments = std::env::args().skip(1);
    let names: Vec<String> = arguments.filter(|name| !name.starts_with('-')).collect();
    if let [role, branch] = &names[..]
        && role == processes::SATURATE
    {
        return processes::saturate(branch).await;
    }
    let wanted = |scenario| names.is_empty() || names.iter().any(|name| name == scenario);
    if wanted("group_commit") {
        group_commit::run().await?;
    }
    if wanted("refresh") {
        refresh::run().await?;
    }
    if wanted("history") {
        history::run().await?;
    }
    if wanted("processes") {
        processes::run().await?;
    }
    Ok(())
}
