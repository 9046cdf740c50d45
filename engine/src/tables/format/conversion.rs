//! Reads a table's files under a schema that widens a column, or adds one with a default.
//!
//! Stock Lance cannot do that, so it serves only until the files have been written anew.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use ferryline_formats::values::repeated;
use futures::stream::{BoxStream, StreamExt};

use super::{DataFile, Selection, Shape};
use crate::error::{Error, Result};
use crate::store::storage::Reader;

#[derive(Debug)]
pub struct Conversion {
    /// The shape that the files were written for.
    pub from: Shape,
    /// For each column of the new shape.
    pub sources: Vec<ColumnSource>,
}

#[derive(Debug, Clone)]
pub enum ColumnSource {
    /// A position in the old shape.
    Kept(usize),
    /// An array of the one value that every row gets.
    Filled(ArrayRef),
}

impl Conversion {
    pub(super) async fn read(
        &self,
        file: &DataFile,
        reader: Arc<Reader>,
        (shape, columns): (&Shape, &[usize]),
        selection: Selection,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let sources = Vec::from_iter(columns.iter().map(|at| self.sources[*at].clone()));
        let kept = sources.iter().filter_map(|source| match source {
            ColumnSource::Kept(at) => Some(*at),
            ColumnSource::Filled(_) => None,
        });
        let batches = file
            .read_as_stored(reader, &self.from, &Vec::from_iter(kept), selection)
            .await?;
        let schema = shape.project(columns)?;
        let convert = move |batch: Result<RecordBatch>| {
            let (batch, mut next) = (batch?, 0..);
            let column = |(source, field): (_, &arrow::datatypes::FieldRef)| match source {
                &ColumnSource::Kept(_) => {
                    cast(batch.column(next.next().unwrap_or(0)), field.data_type())
                        .map_err(Error::internal)
                }
                ColumnSource::Filled(value) => Ok(repeated(value, batch.num_rows())?),
            };
            let columns = sources
                .iter()
                .zip(schema.fields())
                .map(column)
                .collect::<Result<_>>()?;
            let size = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            RecordBatch::try_new_with_options(schema.clone(), columns, &size)
                .map_err(Error::internal)
        };
        Ok(batches.map(convert).boxed())
    }
}
