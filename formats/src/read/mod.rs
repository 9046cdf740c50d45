//! From a file's bytes to checked batches of rows. Everything here blocks.

mod batches;
mod columns;
mod csv;
mod filter;
mod infer;
mod ipc;
mod json;
mod json_rows;
mod options;
mod parquet;
mod parse;
mod rejects;
mod spelling;
mod unpack;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use ferryline_protocol::Result;

pub use infer::{Inference, column_of};
pub use ipc::{ipc_batch, ipc_batches, ipc_schema};
pub use options::{Options, Partition, needs_option};
pub use parse::{Chunk, Findings, Job};
pub use rejects::{Reject, Rejects};
pub use spelling::{Decimal, Reliance};

/// What a [`Job`] needs from the program that runs it.
pub trait Host {
    /// Plans a SQL condition on rows of `schema`.
    fn condition(&self, sql: &str, schema: &SchemaRef) -> Result<Box<dyn Condition>>;

    /// Makes room for decoding a part of the file that takes this much memory.
    fn reserve(&self, bytes: usize) -> Result<()>;

    /// Makes room for this much more, which stays in the [`Findings`].
    fn keep(&self, bytes: usize) -> Result<()>;

    /// Takes the next rows.
    fn send(&self, chunk: Chunk) -> Result<()>;
}

/// A planned SQL condition.
pub trait Condition {
    /// The columns that it needs, by position.
    fn columns(&self) -> &[usize];

    /// One of the `untyped` columns whose text it compares where a number may be meant.
    fn compared_as_text(&self, untyped: &[&str], schema: &Schema) -> Option<String>;

    /// Its value in each row of a batch of its [`columns`](Self::columns).
    fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray>;
}

/// See [`Host::reserve`].
type Reserve<'a> = &'a dyn Fn(usize) -> Result<()>;

/// Takes each batch of a file.
type Visit<'a> = &'a mut dyn FnMut(&RecordBatch) -> Result<()>;
