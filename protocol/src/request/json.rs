//! The JSON form of a write request.

use serde::Deserialize;
use serde_json::Value;

use super::{Authorship, Mode, Operation, Rows, Write};
use crate::text::without_bom;
use crate::{Error, Result};

// An unknown field is refused: it may be a condition that the sender counts on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"ops\"")]
struct Request {
    ops: Vec<Op>,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[serde(expecting = "an object with \"op\" and \"type\"")]
enum Op {
    Insert { r#type: String, rows: Vec<Value> },
    Upsert { r#type: String, rows: Vec<Value> },
    Delete { r#type: String, keys: Vec<Value> },
}

impl From<Op> for Operation {
    fn from(op: Op) -> Self {
        let put = |name, mode, rows| Self::Put {
            name,
            mode,
            rows: Rows::Json(rows),
        };
        match op {
            Op::Insert { r#type, rows } => put(r#type, Mode::Insert, rows),
            Op::Upsert { r#type, rows } => put(r#type, Mode::Upsert, rows),
            Op::Delete { r#type: name, keys } => Self::Delete { name, keys },
        }
    }
}

impl Write {
    /// Parses a request such as `{"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "ada"}]}]}`.
    pub fn from_json(text: &str) -> Result<Self> {
        let request: Request = serde_json::from_str(without_bom(text)).map_err(|fault| {
            Error::invalid(format!("malformed write request: {fault}")).with_hint(
                r#"send {"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "ada"}]}]}"#,
            )
        })?;
        Ok(Self {
            operations: request.ops.into_iter().map(Operation::from).collect(),
            authorship: Authorship {
                author: None,
                message: request.message,
            },
            fault: None,
        })
    }
}
