//! A catalog row as text: a `kind`, and a JSON `body`.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use ferryline_protocol::{CatalogRow, Commit, CommitId, CommitKind, Credit};
use serde::Serialize;
use serde::de::Error as _;

/// A commit without what follows from `by`.
#[derive(Serialize)]
struct StoredCommit<'a> {
    id: CommitId,
    kind: CommitKind,
    number: u64,
    parents: &'a [CommitId],
    time: DateTime<Utc>,
    types: &'a [String],
    by: &'a [Credit],
}

fn commit_to_text(commit: &Commit) -> serde_json::Result<String> {
    serde_json::to_string(&StoredCommit {
        id: commit.id,
        kind: commit.kind,
        number: commit.number,
        parents: &commit.parents,
        time: commit.time,
        types: &commit.types,
        by: &commit.by,
    })
}

fn commit_from_text(body: &str) -> serde_json::Result<Arc<Commit>> {
    let commit: Commit = serde_json::from_str(body)?;
    Ok(Arc::new(match commit.by.is_empty() {
        true => commit.credited(),
        false => commit.summarized(),
    }))
}

pub fn to_text(row: &CatalogRow) -> serde_json::Result<(&'static str, String)> {
    Ok(match row {
        CatalogRow::Commit(commit) => ("commit", commit_to_text(commit)?),
        CatalogRow::Schema(tables) => ("schema", serde_json::to_string(tables)?),
        CatalogRow::Pin(pin) => ("pin", serde_json::to_string(pin)?),
        CatalogRow::Ancestry(ancestry) => ("ancestry", serde_json::to_string(ancestry)?),
        CatalogRow::Fence(version) => ("fence", version.to_string()),
        CatalogRow::Indexes(indexes) => ("indexes", serde_json::to_string(indexes)?),
        CatalogRow::Name(name) => ("name", serde_json::to_string(name)?),
        CatalogRow::Publisher(named) => ("publisher", serde_json::to_string(named)?),
        CatalogRow::Checkpoint(row) => ("checkpoint", serde_json::to_string(row)?),
    })
}

pub fn from_text(kind: &str, body: &str) -> serde_json::Result<CatalogRow> {
    match kind {
        "commit" => commit_from_text(body).map(CatalogRow::Commit),
        "schema" => serde_json::from_str(body).map(CatalogRow::Schema),
        "pin" => serde_json::from_str(body).map(CatalogRow::Pin),
        "ancestry" => serde_json::from_str(body).map(CatalogRow::Ancestry),
        "fence" => serde_json::from_str(body).map(CatalogRow::Fence),
        "indexes" => serde_json::from_str(body).map(CatalogRow::Indexes),
        "name" => serde_json::from_str(body).map(CatalogRow::Name),
        "publisher" => serde_json::from_str(body).map(CatalogRow::Publisher),
        "checkpoint" => serde_json::from_str(body).map(CatalogRow::Checkpoint),
        _ => Err(serde_json::Error::custom("a row is of an unknown kind")),
    }
}

pub fn commit_among(rows: &[CatalogRow]) -> Option<&Arc<Commit>> {
    rows.iter().find_map(|row| match row {
        CatalogRow::Commit(commit) => Some(commit),
        _ => None,
    })
}
