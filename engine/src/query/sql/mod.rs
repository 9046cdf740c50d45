//! SQL through DataFusion: queries over a snapshot, and expressions over one table's rows.

mod cancellation;
mod dependencies;
mod equalities;
mod expression;
mod provider;
mod pushdown;
mod query;
mod relational;
mod rules;
mod running;
mod scalar;
mod series;
mod session;
mod syntax;
mod untyped;

use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use ferryline_protocol::ErrorCode;

pub use equalities::Equalities;
pub use expression::Expression;
pub use provider::{limit_read_ahead, read_ahead_bytes};
pub use query::{GivenTables, Query, export_sql, run_sql};
pub use running::{Watch, require_running};

use crate::error::Error;

/// What a batch between two operators should take at most.
const BATCH_BYTES: usize = 8 << 20;

/// The error for a fault that is a limit on memory.
fn exhausted(fault: &DataFusionError) -> Option<Error> {
    let DataFusionError::ResourcesExhausted(cause) = fault.find_root() else {
        return None;
    };
    let message = format!("the SQL needs too much memory: {cause}");
    let hint = "work on fewer rows or smaller values, or raise sql_memory_bytes";
    Some(Error::new(ErrorCode::TooLarge, message).with_hint(hint))
}

fn unsupported(construct: &str) -> Error {
    Error::invalid(format!("the SQL uses what is not supported: {construct}"))
        .with_hint("write it another way; the manual's page on SQL lists what is refused")
}

/// The same columns under other names.
fn relabelled(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)
}

/// DataFusion's words for what went wrong.
fn cause_of(fault: &DataFusionError) -> String {
    let words = fault.find_root().strip_backtrace();
    crate::tables::format::without_source_paths(&words).replace("Arrow error: ", "")
}

/// The hint for a failure that is due to a value, and not to how the SQL is written. It goes by the
/// words, since Lance may pass on nothing else.
fn hint_for_value(cause: &str) -> Option<&'static str> {
    let hints = [
        (
            "Arithmetic overflow",
            "cast an operand to a wider type, such as DECIMAL(38, 0) or DOUBLE",
        ),
        (
            "Divide by zero",
            "divide by nullif(x, 0), which gives null for a zero",
        ),
        (
            "Cast error",
            "cast to a type that holds the value (in a sum, cast its argument), or use TRY_CAST to get null",
        ),
    ];
    hints
        .into_iter()
        .find_map(|(words, hint)| cause.contains(words).then_some(hint))
}

pub fn timed_out(limit: Duration) -> Error {
    Error::new(
        ErrorCode::TooLarge,
        format!("the SQL ran for over {limit:?}"),
    )
    .with_hint("work on fewer rows, or raise sql_timeout")
}

/// DataFusion recurses, with frames of up to 100 KiB in a debug build, on whatever thread the
/// caller has. This much is enough for any tree that [`syntax`] lets through.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    const STACK_BYTES: usize = 32 << 20;
    stacker::maybe_grow(STACK_BYTES, STACK_BYTES, work)
}
