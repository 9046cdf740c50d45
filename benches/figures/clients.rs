//! One program of LanceDB's client, on an embedded LanceDB and on Ferryline.

use crate::fleet::Replica;
use crate::site::{Medium, Site};
use crate::targets::Goal::{Times, Within};
use crate::targets::Targets;
use crate::{Outcome, child};

pub async fn run(targets: &mut Targets) -> Outcome {
    println!(
        "| Call | System | Writes/s | Failed or unanswered | Doubled rows |\n|---|---|---|---|---|"
    );
    for call in ["add", "merge_insert"] {
        let (site, other) = (Medium::s3()?.site()?, Medium::s3()?.site()?);
        site.create("").await?.close().await?;
        let mut server = Replica::start(&site).await?;
        let ours = writers(&site, &[call, "db://main", &server.lancedb_url]).await?;
        server.stop().await?;
        let theirs = writers(&other, &[call, &other.uri]).await?;
        for (system, (rate, failed, doubled)) in [("Ferryline", ours), ("LanceDB", theirs)] {
            println!("| `{call}` | {system} | {rate:.1} | {failed} | {doubled} |");
        }
        targets.add(
            format!("LanceDB's client, 64 writers of `{call}`"),
            Times(20.0, "embedded LanceDB"),
            ours.0 / theirs.0,
        );
        targets.add(
            "The same, failed calls and doubled rows",
            Within(0.0, "of them"),
            (ours.1 + ours.2) as f64,
        );
    }
    Ok(())
}

async fn writers(site: &Site, arguments: &[&str]) -> Outcome<(f64, u64, u64)> {
    let mut python = tokio::process::Command::new(std::env::var("FERRYLINE_TEST_PYTHON")?);
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/clients.py"))
        .args(arguments);
    child::json_of(
        python
            .env_clear()
            .envs(site.medium.variables())
            .env("AWS_EC2_METADATA_DISABLED", "true"),
    )
    .await
}
