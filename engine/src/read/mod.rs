//! Reading at one commit.

mod answer;
mod encoder;
mod export;
mod get;
mod json;
mod tables;

use arrow::array::RecordBatch;
use ferryline_protocol::{Error, ErrorCode, Result, Settings};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use answer::Answer;
pub use export::{Export, ExportOptions};
pub use get::{Found, distinct};
pub use tables::TableInfo;

fn deserialize_row<T: DeserializeOwned>(row: Value) -> Result<T> {
    serde_json::from_value(row).map_err(|fault| {
        Error::invalid(format!("a row does not fit the requested type: {fault}"))
            .with_hint("match the type's fields to the columns, with Option for a nullable one")
    })
}

/// Holds a result, which is all in memory, to `max_result_bytes`.
pub struct ResultSize {
    bytes: usize,
    limit: usize,
}

impl ResultSize {
    pub fn new(settings: &Settings) -> Self {
        let (bytes, limit) = (0, settings.max_result_bytes);
        Self { bytes, limit }
    }

    /// Returns the batch's size.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<usize> {
        let bytes = crate::values::batch_bytes(batch).max(batch.num_rows());
        self.bytes += bytes;
        if self.bytes <= self.limit {
            return Ok(bytes);
        }
        let message = format!("the result has over {} bytes", self.limit);
        Err(Error::new(ErrorCode::TooLarge, message).with_hint(
            "ask for fewer rows, stream them in a file's format, or raise max_result_bytes",
        ))
    }
}
