//! A server process, and two ways to talk to it: as a good client, and byte by byte.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub const ARROW: &str = "application/vnd.apache.arrow.stream";

/// A child process that is killed when this is dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct Served {
    pub process: Owned,
    pub client: Client,
    log: std::path::PathBuf,
}

impl std::ops::Deref for Served {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Served {
    /// Creates a store of the [`GRAPH`] schema, and serves it with these settings.
    pub async fn new(site: &Site, settings: &str) -> Self {
        site.create().await;
        Self::start(site, &["--config", &site.file("settings.toml", settings)])
    }

    pub fn start(site: &Site, options: &[&str]) -> Self {
        Self::of(site, site.command(env!("CARGO_BIN_EXE_ferryline")), options)
    }

    pub fn of(site: &Site, mut command: Command, options: &[&str]) -> Self {
        let log = site.scratch(&format!("server-{:x}.log", rand::random::<u64>()));
        command
            .args(["serve", "--json", "--listen", "127.0.0.1:0"])
            .args(options);
        let mut process = Owned(
            command
                .stderr(std::fs::File::create(&log).unwrap())
                .spawn()
                .unwrap(),
        );
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert!(!line.is_empty(), "{:?}", std::fs::read_to_string(&log));
        let started: Value = serde_json::from_str(&line).unwrap();
        let client = Client::new(started["url"].as_str().unwrap());
        Self {
            process,
            client,
            log,
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until the log has these words.
    pub async fn logs(&self, words: &str) {
        while !self.log().contains(words) {
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }
}

/// One `[[token]]` table. The token is its author's name with `-secret` after it.
pub fn token(author: &str, branches: &[&str], actions: &[&str]) -> String {
    let sha256 = token_hash(author);
    format!(
        "[[token]]\nauthor = '{author}'\nsha256 = '{sha256}'\nbranches = {branches:?}\nactions = {actions:?}\n"
    )
}

pub fn token_hash(author: &str) -> String {
    hex::encode(Sha256::digest(format!("{author}-secret")))
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    http: reqwest::Client,
    token: Option<String>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(url: &str) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        Self {
            url: url.to_owned(),
            http,
            token: None,
        }
    }

    pub fn by(&self, author: &str) -> Self {
        let token = Some(format!("{author}-secret"));
        Self {
            token,
            ..self.clone()
        }
    }

    /// `line` is a method and a path, as in `GET /v1/log`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self.http.request(
            method.parse::<Method>().unwrap(),
            format!("{}{path}", self.url),
        );
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn send(&self, line: &str, body: impl ToString) -> Answer {
        Answer::of(self.request(line).body(body.to_string())).await
    }

    pub async fn call(&self, line: &str) -> Answer {
        Answer::of(self.request(line)).await
    }

    /// Inserts a person, and returns the commit.
    pub async fn add(&self, branch: &str, id: &str) -> String {
        let receipt = self
            .send(&format!("POST /v1/write?branch={branch}"), inserting(id))
            .await;
        receipt.ok()["commit"].as_str().unwrap().to_owned()
    }

    pub async fn sql(&self, query: &str, accept: &str) -> Answer {
        let request = self.request("POST /v1/sql").header("accept", accept);
        Answer::of(request.body(json!({"query": query}).to_string())).await
    }

    pub async fn ids(&self, at: &str) -> Value {
        let query = json!({"at": at, "query": "SELECT id FROM Person ORDER BY id"});
        let rows = self.send("POST /v1/sql", query).await.ok()["rows"].take();
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["id"].clone())
            .collect()
    }

    /// A series of `/metrics`, named without the prefix.
    pub async fn metric(&self, series: &str) -> f64 {
        let (text, start) = (
            self.call("GET /metrics").await.text(),
            format!("ferryline_{series} "),
        );
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn until(&self, series: &str, value: f64) {
        while self.metric(series).await != value {
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// As `Raw::begin`, on a new connection.
    pub async fn begin(&self, line: &str, length: usize, start: &str) -> Raw {
        let connection = Raw::send(self.address(), "").await;
        connection.begin(line, length, start).await
    }

    /// An idle connection that the server has already answered on.
    pub async fn accepted(&self) -> Raw {
        let request = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
        let mut connection = Raw::send(self.address(), request).await;
        while connection.0.read_u8().await.unwrap() != b'}' {}
        connection
    }
}

/// Between two looks at another process.
pub const POLL: Duration = Duration::from_millis(10);

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await.unwrap().to_vec(),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        self.json()
    }

    /// `200`, or a status and a code, as in `404 not_found`.
    pub fn outcome(&self) -> String {
        if self.status == 200 {
            return "200".to_owned();
        }
        let error = self.json()["error"].take();
        assert!(error["hint"].as_str().is_some_and(|hint| !hint.is_empty()));
        assert_eq!(
            self.headers.contains_key("retry-after"),
            matches!(self.status, 429 | 503)
        );
        format!("{} {}", self.status, error["code"].as_str().unwrap())
    }
}

pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn send(address: &str, text: &str) -> Self {
        Self(TcpStream::connect(address).await.unwrap())
            .more(text)
            .await
    }

    pub async fn more(mut self, text: &str) -> Self {
        self.0.write_all(text.as_bytes()).await.unwrap();
        self
    }

    /// Sends a request's head, and `start` of a body of `length` bytes.
    pub async fn begin(self, line: &str, length: usize, start: &str) -> Self {
        let head = format!("{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n");
        self.more(&format!("{head}content-length: {length}\r\n\r\n{start}"))
            .await
    }

    /// Everything up to the end of the connection, however that comes.
    pub async fn answer(mut self) -> String {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).await.ok();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub fn inserting(id: &str) -> Value {
    json!({"ops": [{"op": "insert", "type": "Person", "rows": [{"id": id}]}]})
}

pub fn with(mut request: Value, field: &str, value: impl Into<Value>) -> Value {
    request[field] = value.into();
    request
}
