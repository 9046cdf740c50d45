//! Converts a load's rows after a concurrent schema change, since its source can be read only once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::read::Options;
use ferryline_formats::values::conform_stored;
use ferryline_protocol::TypeDef;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;
use crate::write::prepare::{Run, RunBuilder};

/// Rows that have been read do not say which of their values were given, and which are defaults.
pub fn keeps_the_defaults(old: &TypeDef, new: &TypeDef) -> bool {
    (old.columns().iter())
        .all(|column| old.default_of(&column.name) == new.default_of(&column.name))
}

/// The same rows for a table that has `layout` now.
pub async fn refit(
    run: &Arc<Run>,
    layout: &Arc<Layout>,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<Arc<Run>> {
    let (old, new) = (&run.layout, &layout.def.def);
    if layout.has_the_columns_of(old) && layout.def == old.def {
        return Ok(run.clone());
    }
    options.require_columns(new, |at| {
        old.def.def.column(&new.columns()[at].name).is_some()
    })?;
    let staged = stream::iter(&run.staged).then(|file| snapshot.files().all_rows(old, file));
    let held = stream::iter(run.held_batch());
    let mut batches = held.chain(staged.try_flatten()).boxed();
    let (engine, mut first_row) = (snapshot.engine(), 0);
    let mut refitted = RunBuilder::new(engine, layout).spooled();
    while let Some(batch) = batches.try_next().await? {
        let batch = without_unused(&batch, layout)?;
        for piece in conform_stored(&batch, &layout.rows, &engine.random, first_row)? {
            refitted
                .push(piece.map_err(|error| at_line(run, error.into()))?)
                .await?;
        }
        first_row += batch.num_rows();
    }
    Ok(Arc::new(refitted.finish(run.origin.clone()).await?))
}

/// Leaves out the dropped columns that hold no value. One that does fails the load.
fn without_unused(batch: &RecordBatch, layout: &Layout) -> Result<RecordBatch> {
    let is_used = |at: &usize| {
        let name = batch.schema_ref().field(*at).name();
        layout.shape.arrow.column_with_name(name).is_some()
            || batch.column(*at).null_count() < batch.num_rows()
    };
    let used: Vec<usize> = (0..batch.num_columns()).filter(is_used).collect();
    batch.project(&used).map_err(Error::internal)
}

fn at_line(run: &Run, error: Error) -> Error {
    match error.detail("row").and_then(Value::as_u64) {
        Some(row) => run.origin.locate(row as u32, error.without("row")),
        None => error,
    }
}
