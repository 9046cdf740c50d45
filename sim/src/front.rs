//! The calls that can go through the HTTP front.

use bytes::Bytes;
use ferryline_actors::Store;
use ferryline_protocol::{CommitId, Error, Result};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::history::{Effect, Told};
use crate::rows::Row;
use crate::workload::Op;

/// Posts a body to a path of a server of the store, and gives the status and the body of its answer.
pub type Front = fn(Store, String, Vec<u8>) -> BoxFuture<'static, Option<(u16, Bytes)>>;

/// What a receipt, a revert's report and a query's answer have.
#[derive(Deserialize)]
struct Answer {
    commit: Option<CommitId>,
    error: Option<Error>,
    #[serde(default)]
    inserted: u64,
    #[serde(default)]
    updated: u64,
    #[serde(default)]
    deleted: u64,
    #[serde(default)]
    rows: Value,
}

impl Call {
    /// Its path and its body, if it has a form in HTTP here.
    pub fn as_request(&self) -> Option<(String, Vec<u8>)> {
        let (branch, key) = (
            String::from(self.place),
            self.keyed.then(|| self.id.to_string()),
        );
        let author =
            String::from_iter(self.author.iter().map(|author| format!("&author={author}")));
        let change = |route: &str, mut body: Value| {
            (body["message"], body["idempotency_key"]) = (json!(self.id.to_string()), json!(key));
            (
                format!("/v1/{route}?branch={branch}{author}"),
                body.to_string().into_bytes(),
            )
        };
        let write = |op: Value| change("write", json!({"ops": [op]}));
        Some(match self.op {
            Op::Put { key } => write(
                json!({"op": "upsert", "type": "Item", "rows": [self.row(Some(key), Some(self.id as i64))]}),
            ),
            Op::Bump { key } => write(
                json!({"op": "update", "type": "Item", "keys": [key], "set_expr": {"value": "value + 1"}}),
            ),
            Op::DropNode { key } => write(json!({"op": "delete", "type": "Node", "keys": [key]})),
            Op::Link { from, to } => {
                write(json!({"op": "upsert", "type": "Edge", "rows": [self.edge(from, to)]}))
            }
            Op::Revert {
                commit,
                only,
                on_conflict,
            } => {
                let author = only.map(crate::rows::author);
                change(
                    "revert",
                    json!({"commit": commit, "only_author": author, "all": only.is_none(), "on_conflict": on_conflict}),
                )
            }
            _ => (
                format!("/v1/sql?branch={branch}"),
                json!({"query": self.query()?}).to_string().into_bytes(),
            ),
        })
    }
}

/// What an answer over HTTP tells.
pub fn told(body: &[u8]) -> Result<Told> {
    let answer: Answer = serde_json::from_slice(body).map_err(Error::internal)?;
    let commit = answer.commit.ok_or_else(|| {
        answer
            .error
            .unwrap_or(Error::internal("an answer has no commit"))
    })?;
    let counts = [
        answer.inserted,
        answer.updated + answer.rows.as_u64().unwrap_or(0),
        answer.deleted,
    ];
    let saw = Vec::<Row>::deserialize(answer.rows)
        .unwrap_or_default()
        .iter()
        .filter_map(|row| row.value)
        .collect();
    Ok(Told::Done(commit, Effect { counts, saw }))
}
