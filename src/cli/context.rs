//! The options that every command takes.

use std::io::Read;
use std::path::{Path, PathBuf};

use ferryline::{CommitId, Error, MAIN, Result, Settings, Snapshot, Store, StoreBuilder};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::logging::LogFormat;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Context {
    /// A folder, s3://bucket/prefix, az://container/prefix or gs://bucket/prefix
    #[arg(long, global = true, env = "FERRYLINE_STORE", value_name = "PATH|URI")]
    pub store: Option<String>,
    /// The branch to work on [default: main]
    #[arg(long, global = true, value_name = "NAME")]
    pub branch: Option<String>,
    /// Who the log credits with the change
    #[arg(long, global = true, value_name = "NAME")]
    pub author: Option<String>,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON, errors included
    #[arg(long, global = true)]
    pub json: bool,
    /// How to write logs, which FERRYLINE_LOG filters
    #[arg(
        long,
        global = true,
        env = "FERRYLINE_LOG_FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,
}

impl Context {
    pub fn branch(&self) -> &str {
        self.branch.as_deref().unwrap_or(MAIN)
    }

    /// The value of an option that replaces `--branch`, or else the branch.
    pub fn instead_of_branch<'a>(
        &'a self,
        option: &str,
        value: Option<&'a str>,
    ) -> Result<&'a str> {
        match (value, &self.branch) {
            (Some(value), Some(branch)) if value != branch => {
                Err(Error::invalid(format!("--{option} and --branch differ"))
                    .with_hint("give one of them"))
            }
            _ => Ok(value.unwrap_or(self.branch())),
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        match &self.config {
            Some(path) => parse_file(path, Settings::from_toml),
            None => Ok(Settings::default()),
        }
    }

    pub fn builder(&self) -> Result<StoreBuilder> {
        let location = self.store.as_ref().ok_or_else(|| {
            Error::invalid("no store is given").with_hint("pass --store, or set FERRYLINE_STORE")
        })?;
        // Only `serve` cleans up by itself, and listens.
        let mut settings = self.settings()?;
        (
            settings.retention.keep,
            settings.retention.older_than,
            settings.peers.listen,
        ) = Default::default();
        Ok(Store::builder(location).settings(settings))
    }

    pub async fn open(&self) -> Result<Store> {
        self.builder()?.open().await
    }

    /// The state at `--at`, or else the branch's current one.
    pub async fn snapshot(&self, at: &At) -> Result<Snapshot> {
        let store = self.open().await?;
        let Some(reference) = &at.at else {
            return store.branch(self.branch()).snapshot().await;
        };
        let snapshot = store.snapshot(reference).await?;
        if let Some(branch) = &self.branch
            && !store.branch(branch).contains(snapshot.commit()).await?
        {
            return Err(Error::invalid("--at is not in the history of --branch")
                .with_hint("give one of them"));
        }
        Ok(snapshot)
    }
}

#[derive(clap::Args)]
pub struct At {
    /// Read at this branch, tag or commit id, or at a time such as main@{2h}
    #[arg(long, value_name = "REF")]
    at: Option<String>,
}

/// The conditions of a command that commits.
#[derive(clap::Args)]
pub struct Conditions {
    /// Take effect once, however often the command is run with this key
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// Commit only if this is still the branch's head
    #[arg(long, value_name = "COMMIT")]
    pub expected_head: Option<CommitId>,
}

/// Makes a change, and closes the store whatever came of it, so that a turn which this process
/// asked for holds up no other.
pub async fn closing<T>(store: &Store, change: impl IntoFuture<Output = Result<T>>) -> Result<T> {
    let outcome = change.await;
    store.close().await.and(outcome)
}

/// Parses a value that JSON spells as a string, such as an enum's variant.
pub fn named<T: DeserializeOwned>(name: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(name.into_deserializer())
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn unreadable(path: &Path, fault: &std::io::Error) -> Error {
    Error::invalid(format!("cannot read {}: {fault}", path.display()))
        .with_hint("check the path and its permissions")
}

/// Parses a whole text file, or standard input for `-`.
pub fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let mut bytes = Vec::new();
    let read = match is_stdin(path) {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map_err(|fault| unreadable(path, &fault))?;
    let encoding =
        encoding_rs::Encoding::for_bom(&bytes).map_or(encoding_rs::UTF_8, |(marked, _)| marked);
    let parsed = match encoding.decode_with_bom_removal(&bytes) {
        (text, false) => parse(&text),
        (_, true) => Err(
            Error::invalid(format!("the file is not {}", encoding.name()))
                .with_hint("save it as UTF-8"),
        ),
    };
    parsed.map_err(|error| match is_stdin(path) {
        true => error,
        false => error.with("file", path.display().to_string()),
    })
}
