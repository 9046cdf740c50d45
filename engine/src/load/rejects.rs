//! Rows that a load sets aside. They stay in memory until its commit, so they have a budget.

use std::collections::BTreeMap;

use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use serde::Serialize;
use serde_json::Value;

use crate::Snapshot;
use crate::values::row_to_json;
use crate::write::Run;

/// How many rows are read back at a time, so that the budget is met before the memory is taken.
const ROWS_AT_A_TIME: usize = 1024;

/// A row that a load set aside.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Reject {
    /// The line on which it starts.
    pub line: u64,
    /// Why it was not loaded.
    pub error: Error,
    /// The row by column name, or its text if it cannot be split into columns.
    pub row: Value,
}

/// Rejects of one kind, in the order that they were found.
#[derive(Clone, Default)]
pub struct Rejects {
    pub rows: Vec<Reject>,
    /// Of these rows, and of those that they come after.
    bytes: usize,
}

impl Rejects {
    /// The rows that broke a constraint, which share the budget with the `malformed` ones.
    pub async fn after(
        malformed: &Self,
        violations: BTreeMap<u32, Error>,
        run: &Run,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let (rows, bytes) = (Vec::new(), malformed.bytes);
        let (mut violators, settings) = (Self { rows, bytes }, &snapshot.engine().settings);
        let (numbers, mut errors) = (
            Vec::from_iter(violations.keys().copied()),
            violations.into_values(),
        );
        for numbers in numbers.chunks(ROWS_AT_A_TIME) {
            let rows = run.take(snapshot.files(), numbers).await?;
            for (position, error) in (0..numbers.len()).zip(&mut errors) {
                let line = error.detail("line").and_then(Value::as_u64).unwrap_or(0);
                let row = row_to_json(&rows, position)?;
                violators.push(Reject { line, error, row }, settings)?;
            }
        }
        Ok(violators)
    }

    /// Fails the load if there is no room for it.
    pub fn push(&mut self, reject: Reject, settings: &Settings) -> Result<()> {
        self.bytes += memory_of(&reject.row);
        if self.bytes > settings.max_reject_bytes {
            let (limit, first) = (
                settings.max_reject_bytes,
                self.rows.first().unwrap_or(&reject),
            );
            let message = format!(
                "the rows to set aside take over {limit} bytes; the first, on line {}, because {}",
                first.line,
                first.error.message()
            );
            return Err(Error::new(ErrorCode::TooLarge, message)
                .with_hint("nothing was committed; mend the file, or raise max_reject_bytes"));
        }
        self.rows.push(reject);
        Ok(())
    }
}

/// A number in a vector takes many times its text.
fn memory_of(value: &Value) -> usize {
    let member = |(name, value): (&String, _)| size_of::<String>() + name.len() + memory_of(value);
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(memory_of).sum(),
            Value::Object(members) => members.iter().map(member).sum(),
            _ => 0,
        }
}
