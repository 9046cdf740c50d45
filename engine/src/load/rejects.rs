//! Rows that a load sets aside. They stay in memory until its commit, so they have a budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::{Error, ErrorCode, Result};
use serde::Serialize;
use serde_json::Value;

use crate::values::row_to_json;
use crate::write::Run;
use crate::{Engine, Held, Snapshot};

/// How many rows are read back at a time, so that the budget is met before the memory is taken.
const ROWS_AT_A_TIME: usize = 1024;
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

/// Rejects of one kind, in the order that they were found.
#[derive(Clone, Default)]
pub struct Rejects {
    pub rows: Vec<Reject>,
    /// Of these rows, and of those that they come after.
    bytes: usize,
    memory: Option<Arc<Held>>,
}

impl Rejects {
    /// The rows that broke a constraint, which share the budget with the `malformed` ones.
    pub async fn after(
        malformed: &Self,
        violations: BTreeMap<u32, Error>,
        run: &Run,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let mut violators = Self {
            bytes: malformed.bytes,
            ..Self::default()
        };
        let (numbers, mut errors) = (
            Vec::from_iter(violations.keys().copied()),
            violations.into_values(),
        );
        for numbers in numbers.chunks(ROWS_AT_A_TIME) {
            let rows = run.take(snapshot.files(), numbers).await?;
            for (position, error) in (0..numbers.len()).zip(&mut errors) {
                let line = error.detail("line").and_then(Value::as_u64).unwrap_or(0);
                let row = row_to_json(&rows, position)?;
                violators.push(Reject { line, error, row }, snapshot.engine())?;
            }
        }
        Ok(violators)
    }

    /// Fails the load if there is no room for it.
    pub fn push(&mut self, reject: Reject, engine: &Engine) -> Result<()> {
        let (bytes, settings) = (memory_of(&reject.row), &engine.settings);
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
        let memory = self
            .memory
            .get_or_insert_with(|| engine.memory.work.hold().into());
        memory.try_grow(ERROR_BYTES + bytes)?;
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
