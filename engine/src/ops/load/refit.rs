//! Converts a load's rows after a concurrent schema change, since its source can be read only once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ferryline_formats::read::Options;
use ferryline_formats::values::conform_stored;
use ferryline_protocol::{Column, TypeDef};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;
use crate::write::prepare::{Run, RunBuilder};

/// Whether reading the file for `new` would have given the same values. Rows that have been read do not
/// say which values were filled in, how they were rounded, or what was left out.
pub fn reads_alike(old: &TypeDef, new: &TypeDef, options: &Options) -> bool {
    let is_alike = |(position, column): (usize, &Column)| {
        let kept = new
            .position(&column.name)
            .ok()
            .map(|at| (&new.columns()[at].kind, new.generated(at)));
        old.default_of(&column.name) == new.default_of(&column.name)
            && kept.is_none_or(|kept| kept == (&column.kind, old.generated(position)))
    };
    let gains_a_column = (new.columns().iter()).any(|column| old.column(&column.name).is_none());
    old.columns().iter().enumerate().all(is_alike) && !(options.ignore_extra && gains_a_column)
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
