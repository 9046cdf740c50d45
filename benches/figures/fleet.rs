//! Real `serve` processes on one store, and the load balancer in front of them.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::site::Site;
use crate::{Outcome, rows};

/// How long a balancer lets requests that it has sent arrive, before their server is told to stop.
const DEREGISTRATION: Duration = Duration::from_millis(50);

pub struct Replica {
    process: Child,
    pub url: Arc<str>,
    pub lancedb_url: Arc<str>,
}

#[derive(Clone)]
pub struct Balancer {
    client: reqwest::Client,
    urls: Arc<RwLock<Vec<Arc<str>>>>,
}

pub fn command(site: &Site, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferryline"));
    command
        .args(arguments)
        .arg("--json")
        .env_clear()
        .envs(site.medium.variables());
    command
        .env("FERRYLINE_STORE", &site.uri)
        .env("FERRYLINE_LOG", "warn");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

pub fn request(number: u64) -> String {
    json!({"ops": [{"op": "insert", "type": "Row", "rows": [rows::row(number)]}]}).to_string()
}

impl Replica {
    pub async fn start(site: &Site) -> Outcome<Self> {
        let mut process = command(
            site,
            &[
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--lancedb-listen",
                "127.0.0.1:0",
            ],
        )
        .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().ok_or("no output")?)
            .read_line(&mut line)
            .await?;
        let urls: Value = serde_json::from_str(&line)?;
        let url = |name: &str| urls[name].as_str().map(Arc::from).ok_or("no URL");
        Ok(Self {
            process,
            url: url("url")?,
            lancedb_url: url("lancedb_url")?,
        })
    }

    pub async fn signal(&self, name: &str) -> Outcome {
        let kill = format!("kill -{name} {}", self.process.id().ok_or("it has ended")?);
        Ok(Command::new("sh")
            .args(["-c", &kill])
            .status()
            .await
            .map(drop)?)
    }

    pub async fn stop(&mut self) -> Outcome {
        self.signal("TERM").await?;
        match self.process.wait().await? {
            status if status.success() => Ok(()),
            status => Err(format!("a server ended with {status}").into()),
        }
    }
}

impl Balancer {
    pub fn new() -> Outcome<Self> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        Ok(Self {
            client,
            urls: Arc::default(),
        })
    }

    pub async fn add(&self, replica: &Replica) -> Outcome {
        self.get(replica, "readyz").await?;
        self.urls.write().push(replica.url.clone());
        Ok(())
    }

    pub async fn remove(&self, replica: &Replica) {
        self.urls.write().retain(|url| *url != replica.url);
        tokio::time::sleep(DEREGISTRATION).await;
    }

    /// Sends a numbered write to the server whose turn it is. It never sends one again.
    pub fn write(&self, number: u64) -> impl Future<Output = Outcome> + use<> {
        let urls = self.urls.read();
        let url = format!("{}/v1/write", urls[number as usize % urls.len()]);
        let sending = self
            .client
            .post(url)
            .header("content-type", "application/json")
            .body(request(number))
            .send();
        async move { Ok(sending.await?.error_for_status()?.bytes().await.map(drop)?) }
    }

    /// How many commits of writes a server has made.
    pub async fn commits_of(&self, replica: &Replica) -> Outcome<u64> {
        let metrics = self.get(replica, "metrics").await?;
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("ferryline_commits_total{kind=\"write\"} "));
        Ok(count.ok_or("no such metric")?.parse()?)
    }

    async fn get(&self, replica: &Replica, path: &str) -> Outcome<String> {
        let answer = self
            .client
            .get(format!("{}/{path}", replica.url))
            .send()
            .await?;
        Ok(answer.error_for_status()?.text().await?)
    }
}
