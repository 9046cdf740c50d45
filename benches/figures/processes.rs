//! Real processes that contend for one branch, on an S3 server behind a delaying proxy.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use ferryline::{Store, Write};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::Outcome;
use crate::site::{Medium, Site};

/// The argument that makes this program one of the contending processes.
pub const SATURATE: &str = "saturate";
const WRITERS: usize = 64;
const CONTEST: Duration = Duration::from_secs(30);
const WARM_UP: Duration = Duration::from_secs(2);
const REPEATS: usize = 5;
const SCHEMA: &str = "[node.Row.columns]\nnote = 'string?'\n";

/// Writes until standard input ends or the branch is gone, and prints what came of it.
pub async fn saturate(branch: &str) -> Outcome {
    let store = Store::open(std::env::var("FERRYLINE_STORE")?).await?;
    let (branch, stop) = (store.branch(branch), CancellationToken::new());
    let write = async |_| {
        let (mut acked, mut longest) = (0, Duration::ZERO);
        while !stop.is_cancelled() {
            let started = Instant::now();
            match branch.write(Write::new().insert("Row", json!({}))).await {
                Err(error) if error.code() == ferryline::ErrorCode::NotFound => break,
                receipt => acked += receipt?.inserted,
            }
            longest = longest.max(started.elapsed());
        }
        Outcome::Ok((acked, longest))
    };
    let wait = async {
        tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
        stop.cancel();
        Ok(())
    };
    let (writers, ()) = tokio::try_join!(try_join_all((0..WRITERS).map(write)), wait)?;
    let acked: u64 = writers.iter().map(|(acked, _)| acked).sum();
    let longest = writers.iter().map(|(_, longest)| *longest).max();
    println!(
        "{}",
        json!([acked, longest.unwrap_or_default().as_secs_f64()])
    );
    Ok(store.close().await?)
}

struct Bucket(Site);

impl Bucket {
    fn spawn(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome<Child> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(self.0.medium.variables());
        command.env("FERRYLINE_STORE", &self.0.uri);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(command.kill_on_drop(true).spawn()?)
    }

    /// Runs the `ferryline` command. Returns its answer and the seconds from its start to its exit.
    async fn cli(&self, arguments: &[&str], input: &str) -> Outcome<(Value, f64)> {
        let started = Instant::now();
        let arguments = [arguments, &["--json"]].concat();
        let mut child = self.spawn(env!("CARGO_BIN_EXE_ferryline"), &arguments)?;
        if let Some(stdin) = &mut child.stdin {
            stdin.write_all(input.as_bytes()).await?;
        }
        Ok((finish(child).await?, started.elapsed().as_secs_f64()))
    }

    /// Creates a branch, and starts that many processes on it.
    async fn saturated(&self, branch: &str, processes: usize) -> Outcome<Vec<Child>> {
        self.cli(&["branch", "create", branch], "").await?;
        let start = |_| self.spawn(std::env::current_exe()?, &[SATURATE, branch]);
        (0..processes).map(start).collect()
    }
}

async fn finish(child: Child) -> Outcome<Value> {
    let output = child.wait_with_output().await?;
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout)?),
        false => Err(format!("a process ended with {}", output.status).into()),
    }
}

pub async fn run() -> Outcome {
    let bucket = Bucket(Medium::s3()?.site()?);
    bucket.cli(&["init", "--schema", "-"], SCHEMA).await?;
    println!(
        "| Processes | Writes/s together | Smallest share | Longest wait |\n|---|---|---|---|"
    );
    for processes in 1..=3 {
        contest(&bucket, processes).await?;
    }
    println!("\n| Busy processes | Write | Schema change | Branch delete |\n|---|---|---|---|");
    for processes in 0..=2 {
        commands(&bucket, processes).await?;
    }
    Ok(())
}

async fn contest(bucket: &Bucket, processes: usize) -> Outcome {
    let branch = format!("contest-{processes}");
    let (children, started) = (bucket.saturated(&branch, processes).await?, Instant::now());
    sleep(CONTEST).await;
    let results = try_join_all(children.into_iter().map(finish)).await?;
    let seconds = started.elapsed().as_secs_f64();
    let results: Vec<(u64, f64)> = serde_json::from_value(results.into())?;
    let total: u64 = results.iter().map(|(acked, _)| acked).sum();
    let count = ["sql", "SELECT count(*) AS n FROM Row", "--at", &branch];
    if bucket.cli(&count, "").await?.0["rows"][0]["n"] != total {
        return Err("the stored rows are not the acknowledged ones".into());
    }
    let least = results.iter().map(|(acked, _)| *acked).min().unwrap_or(0);
    let longest = results.iter().map(|(_, wait)| *wait).fold(0.0, f64::max);
    let (rate, share) = (total as f64 / seconds, 100.0 * least as f64 / total as f64);
    println!("| {processes} | {rate:.0} | {share:.0}% | {longest:.1} s |");
    Ok(())
}

/// The slowest of several runs of each command.
async fn commands(bucket: &Bucket, processes: usize) -> Outcome {
    let write = json!({"ops": [{"op": "insert", "type": "Row", "rows": [{}]}]}).to_string();
    let schema = format!("{SCHEMA}added = 'int64?'");
    let mut slowest = [0.0_f64; 3];
    for repeat in 0..REPEATS {
        let branch = format!("commands-{processes}-{repeat}");
        let children = bucket.saturated(&branch, processes).await?;
        let commands: [(&[&str], &str); 3] = [
            (&["write", "-", "--branch", &branch], &write),
            (&["schema", "apply", "-", "--branch", &branch], &schema),
            (&["branch", "delete", &branch], ""),
        ];
        for (slowest, (arguments, input)) in slowest.iter_mut().zip(commands) {
            sleep(WARM_UP).await;
            *slowest = slowest.max(bucket.cli(arguments, input).await?.1);
        }
        try_join_all(children.into_iter().map(finish)).await?;
    }
    let [write, schema, delete] = slowest;
    println!("| {processes} | {write:.1} s | {schema:.1} s | {delete:.1} s |");
    Ok(())
}
