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
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.ok_or("the peak is unknown")?.trim().parse::<f64>()? / 1024.0)
}
