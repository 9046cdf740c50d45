//! Rows that a load sets aside. They stay in memory until its commit, so they have a budget.

use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use serde::Serialize;
use serde_json::Value;

/// About what a reject's error takes.
const ERROR_BYTES: usize = 1024;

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

impl Reject {
    pub(super) fn new(line: u64, error: Error, row: Value) -> Self {
        Self { line, error, row }
    }
}

/// Rejects in the order that they were found.
#[derive(Clone, Default)]
pub struct Rejects {
    /// The rows.
    pub rows: Vec<Reject>,
    /// Of these rows, and of those that they come after.
    bytes: usize,
}

impl Rejects {
    /// An empty list that has only what `earlier` has left of the limit.
    pub fn after(earlier: &Self) -> Self {
        Self {
            rows: Vec::new(),
            bytes: earlier.bytes,
        }
    }

    /// Adds a row that broke a constraint, and returns the memory that it takes.
    pub fn push_violator(
        &mut self,
        row: Value,
        error: Error,
        settings: &Settings,
    ) -> Result<usize> {
        let line = error.detail("line").and_then(Value::as_u64).unwrap_or(0);
        self.push(Reject::new(line, error, row), settings)
    }

    pub(super) fn push(&mut self, reject: Reject, settings: &Settings) -> Result<usize> {
        let bytes = memory_of(&reject.row);
        self.bytes += bytes;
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
        Ok(ERROR_BYTES + bytes)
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
