//! The figures of `docs/performance.md`. Name scenarios to run only those.

mod branches;
mod bulk;
mod changes;
mod chart;
mod child;
mod clients;
mod counter;
mod drive;
mod fleet;
mod growth;
mod history;
mod nearest;
mod package;
mod peers;
mod processes;
mod proxy;
mod refresh;
mod released;
mod replicas;
mod rows;
mod search;
mod shapes;
mod site;
mod tails;
mod targets;
mod writers;

use std::time::Duration;

use targets::Targets;

/// What is added to each round trip: about what a PUT to S3 takes.
const LATENCY: Duration = Duration::from_millis(30);

/// And about what one to S3 Express takes.
const EXPRESS_LATENCY: Duration = Duration::from_millis(7);
const SCENARIOS: [&str; 27] = [
    "injected",
    "minio",
    "express",
    "stalls",
    "requests",
    "tails",
    "released",
    "disk",
    "shapes",
    "hot-rows",
    "documents",
    "large-tables",
    "branches",
    "hundred-million",
    "endurance",
    "keys",
    "load",
    "scan",
    "refresh",
    "search",
    "index-lag",
    "cost",
    "history",
    "replicas",
    "processes",
    "lancedb",
    "python",
];

/// That of the `ferryline` command. The peers that run in this process get it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It leaves the samples sorted.
fn median<T: Ord + Copy>(samples: &mut [T]) -> T {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

async fn run(scenario: &str, targets: &mut Targets) -> Outcome {
    match scenario {
        "injected" => writers::injected(targets).await,
        "python" => package::run(targets).await,
        "crowds" => writers::crowds().await,
        "minio" => writers::minio(targets).await,
        "express" => writers::express().await,
        "stalls" => writers::stalls(targets).await,
        "requests" => shapes::requests(targets).await,
        "tails" => tails::run(targets).await,
        "released" => released::run(targets).await,
        "disk" => writers::disk(targets).await,
        "shapes" => shapes::run(targets).await,
        "hot-rows" => changes::hot_rows(targets).await,
        "documents" => changes::documents(targets).await,
        "large-tables" => changes::large_tables(targets).await,
        "branches" => branches::run(targets).await,
        "hundred-million" => growth::hundred_million(targets).await,
        "endurance" => growth::endurance(targets).await,
        "keys" => growth::keys(targets).await,
        "load" => bulk::load(targets).await,
        "scan" => bulk::scan(targets).await,
        "refresh" => refresh::run(targets).await,
        "search" => nearest::run(targets).await,
        "index-lag" => search::lag(targets).await,
        "cost" => shapes::cost().await,
        "history" => history::run().await,
        "replicas" => replicas::run(targets).await,
        "lancedb" => clients::run(targets).await,
        "processes" => processes::run().await,
        _ => Err(format!("{scenario} is none of {SCENARIOS:?}").into()),
    }
}

#[tokio::main]
async fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let names = arguments.iter().filter(|name| !name.starts_with('-'));
    let scenarios = match &names.map(String::as_str).collect::<Vec<_>>()[..] {
        [processes::SATURATE, branch] => return processes::saturate(branch).await,
        [growth::ENDURE] => return child::answer(growth::endure()).await,
        [growth::GROW] => return child::answer(growth::grow()).await,
        [growth::COLD_INSERT, uri] => return child::answer(growth::cold_insert(uri)).await,
        [bulk::LOAD_ONCE, loader, file] => {
            return child::answer(bulk::load_once(loader, file)).await;
        }
        [] => SCENARIOS.to_vec(),
        names => names.to_vec(),
    };
    let mut targets = Targets::default();
    for scenario in scenarios {
        println!("## {scenario}\n");
        run(scenario, &mut targets).await?;
        println!();
    }
    print!("{targets}");
    Ok(())
}
