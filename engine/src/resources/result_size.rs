//! The limit on one result.

use arrow::array::RecordBatch;
use ferryline_formats::values::batch_bytes;
use ferryline_protocol::{ErrorCode, Settings};

use crate::error::{Error, Result};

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
        let bytes = batch_bytes(batch).max(batch.num_rows());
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
