//! A table version as DataFusion scans it: through Lance's scanner, with a bounded read-ahead.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::TableType;
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::{Expr, ident};
use lance::Dataset;
use lance::dataset::scanner::Scanner;

use super::pushdown::lance_filter;
use super::scalar::{kernel, physical};
use crate::resources::memory::Held;
use crate::tables::format::with_json_as;
use crate::tables::table::Table;

/// How far a scan fetches ahead of what is decoded. Lance's default is gigabytes.
const READ_AHEAD_BYTES: u64 = 16 << 20;
/// How far a query's scan goes while memory is spare. A round trip brings it no more than that.
const MAX_READ_AHEAD_BYTES: u64 = 128 << 20;
/// A scan holds what it has fetched ahead, and as much again that it is decoding.
const HELD_PER_BYTE_AHEAD: u64 = 2;
/// The most that a batch of wide rows takes.
const BATCH_BYTES: u64 = 4 << 20;

pub fn limit_read_ahead(scanner: &mut Scanner) {
    read_ahead_by(scanner, READ_AHEAD_BYTES);
}

fn read_ahead_by(scanner: &mut Scanner, bytes: u64) {
    scanner.io_buffer_size(bytes).batch_size_bytes(BATCH_BYTES);
}

/// What a scan of a table then holds of its files.
pub fn read_ahead_bytes(table: &Table) -> usize {
    held_bytes(table, READ_AHEAD_BYTES)
}

fn held_bytes(table: &Table, read_ahead: u64) -> usize {
    table.file_bytes().min(HELD_PER_BYTE_AHEAD * read_ahead) as usize
}

/// Takes the memory for a query's scan of a table, and returns how far that may fetch ahead.
pub async fn admit_scan(table: &Table, memory: &Held) -> crate::error::Result<u64> {
    let least = read_ahead_bytes(table);
    let most = held_bytes(table, MAX_READ_AHEAD_BYTES);
    memory.admit(least).await?;
    let held = least + memory.take_spare(most - least);
    Ok(match held == most {
        true => MAX_READ_AHEAD_BYTES,
        false => held as u64 / HELD_PER_BYTE_AHEAD,
    })
}

/// A table version as a query sees it.
#[derive(Debug)]
pub struct Source {
    dataset: Dataset,
    schema: SchemaRef,
    read_ahead: u64,
}

impl Source {
    pub fn new(dataset: Dataset, schema: SchemaRef, read_ahead: u64) -> Self {
        Self {
            dataset,
            schema,
            read_ahead,
        }
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match filter.any_column_refs() {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let filter = conjunction(filters.iter().cloned()).map(|condition| {
            let (schema, named) = (self.schema(), condition.column_refs());
            let fields = schema.fields().iter();
            let fields = fields.filter(|field| named.iter().any(|c| c.name == *field.name()));
            let columns = Schema::new(Vec::from_iter(fields.cloned()));
            lance_filter(condition.clone(), columns, false)
        });
        let mut scanner = self.dataset.scan();
        read_ahead_by(&mut scanner, self.read_ahead);
        let wanted = projection.map_or(Ok(Schema::clone(&self.schema)), |positions| {
            self.schema.project(positions)
        })?;
        scanner.project(&Vec::from_iter(
            wanted.fields().iter().map(|field| field.name()),
        ))?;
        if let Some(filter) = filter.transpose()? {
            scanner.filter_expr(filter);
        }
        scanner.limit(limit.map(|rows| rows.try_into().unwrap_or(i64::MAX)), None)?;
        with_json_as_text(scanner.create_plan().await?, &wanted)
    }
}

fn with_json_as_text(
    scan: Arc<dyn ExecutionPlan>,
    wanted: &Schema,
) -> Result<Arc<dyn ExecutionPlan>> {
    let stored = DFSchema::try_from(scan.schema())?;
    let pairs = || stored.fields().iter().zip(wanted.fields());
    if pairs().all(|(stored, wanted)| stored.data_type() == wanted.data_type()) {
        return Ok(scan);
    }
    let decode = |(_, field): (_, &arrow::datatypes::FieldRef)| {
        let to = field.data_type().clone();
        let text = kernel(
            "json_text",
            vec![ident(field.name())],
            to.clone(),
            move |args| Ok(with_json_as(&args[0], &to)?),
        );
        Ok((physical(&text, &stored)?, field.name().clone()))
    };
    let columns: Vec<_> = pairs().map(decode).collect::<Result<_>>()?;
    Ok(Arc::new(ProjectionExec::try_new(columns, scan)?))
}
