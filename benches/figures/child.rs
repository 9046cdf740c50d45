//! Work in a process of its own, whose peak memory is then its alone.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;

use crate::Outcome;

/// Runs this program with other arguments, and returns its [`answer`].
pub async fn ask<T: DeserializeOwned>(arguments: &[&str]) -> Outcome<T> {
    json_of(Command::new(std::env::current_exe()?).args(arguments)).await
}

pub async fn answer<T: Serialize>(work: impl Future<Output = Outcome<T>>) -> Outcome {
    println!("{}", serde_json::to_string(&work.await?)?);
    Ok(())
}

pub async fn json_of<T: DeserializeOwned>(command: &mut Command) -> Outcome<T> {
    let output = command.kill_on_drop(true).output().await?;
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout)?),
        false => Err(format!(
            "{}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        )
        .into()),
    }
}

/// The most that this process has had resident, as Linux counts it.
pub fn peak_mib() -> Outcome<f64> {
    status_mib("VmHWM:")
}

pub fn resident_mib() -> Outcome<f64> {
    status_mib("VmRSS:")
}

/// The time that this process has run, for itself and in the kernel.
pub fn cpu_seconds() -> Outcome<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap_or_default()
        .split(' ')
        .skip(11)
        .take(2);
    Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

fn status_mib(field: &str) -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(peak.ok_or("the memory is unknown")?.trim().parse::<f64>()? / 1024.0)
}
