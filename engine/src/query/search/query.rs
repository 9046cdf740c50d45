//! Running a search through Lance's scanner.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{Float32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::Expr;
use ferryline_protocol::{ColumnType, ErrorCode, IndexDef, IndexKind, Metric};
use futures::{FutureExt, TryStreamExt};
use indexmap::IndexSet;
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use lance_index::scalar::FullTextSearchQuery;

use super::Search;
use super::request::Wanted;
use crate::error::{Error, Result};
use crate::query::read::Answer;
use crate::query::sql::{Expression, Watch, limit_read_ahead, read_ahead_bytes};
use crate::resources::memory::Held;
use crate::resources::result_size::ResultSize;
use crate::state::snapshot::Snapshot;
use crate::tables::format::{batch_as, cause_of};
use crate::tables::segment_build::{build, distance_type};
use crate::tables::table::{Table, View};

const MAX_K: usize = 10_000;
const PROBES: usize = 16;
const MAX_TEXT_BYTES: usize = 64 << 10;
/// An index holds a byte for each number, so this many times `k` rows are ranked again exactly.
const REFINE_FACTOR: u32 = 2;

/// Runs one search, under the limits of a SQL query.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn run_search(snapshot: &Snapshot, search: &Search) -> Result<Answer> {
    let (engine, snapshot, search) = (snapshot.engine(), snapshot.clone(), search.clone());
    let mut watch = Watch::begin(snapshot.engine()).await?;
    let running = watch.running.clone();
    let searching = async move {
        let id = snapshot.projection().tables().named(&search.type_name)?.id;
        let table = snapshot.table(id).await?;
        let query = Query::new(&snapshot, table, &search)?;
        running.memory.admit(2 * read_ahead_bytes(table)).await?;
        query.run(&running.memory).await
    };
    let answer = watch.step(searching).await;
    engine.tables.caches.report_lance().await;
    answer
}

/// A search that has been checked against its table.
struct Query<'a> {
    snapshot: &'a Snapshot,
    table: &'a Arc<Table>,
    search: &'a Search,
    /// The index that would serve it.
    index: IndexDef,
    filter: Option<Expr>,
    schema: Arc<Schema>,
}

impl<'a> Query<'a> {
    fn new(snapshot: &'a Snapshot, table: &'a Arc<Table>, search: &'a Search) -> Result<Self> {
        let (engine, layout) = (snapshot.engine(), &table.layout);
        let (kind, rank) = match search.wanted {
            Wanted::Vector(_) => (IndexKind::Vector, "_distance"),
            Wanted::Text(_) => (IndexKind::Fts, "_score"),
        };
        let column = &layout.def.def.columns()[kind.column_of(&layout.def, &search.column)?];
        let mut index = IndexDef {
            table: layout.def.id,
            column: search.column.clone(),
            kind,
            metric: None,
        };
        if kind == IndexKind::Vector {
            let kept = snapshot
                .projection()
                .indexes()
                .iter()
                .find(|kept| kept.rivals(&index));
            index.metric = Some(
                search
                    .metric
                    .or(kept.and_then(|kept| kept.metric))
                    .unwrap_or_default(),
            );
        }
        check(search, &column.kind, index.metric)?;
        let named = search
            .columns
            .iter()
            .filter(|name| *name != rank)
            .map(|name| layout.def.def.position(name));
        let positions: IndexSet<usize> = match search.columns.is_empty() {
            true => (0..layout.def.def.columns().len()).collect(),
            false => named.collect::<Result<_, _>>()?,
        };
        let fields = positions
            .into_iter()
            .map(|at| layout.shape.arrow.field(at).clone());
        let filter = search.filter.as_ref().map(|sql| {
            Expression::condition(engine, layout, sql, engine.clock.now())?
                .into_filter(&layout.shape.arrow)
        });
        Ok(Self {
            schema: Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new(
                rank,
                DataType::Float32,
                true,
            )])))),
            filter: filter.transpose()?,
            snapshot,
            table,
            search,
            index,
        })
    }

    async fn run(self, memory: &Held) -> Result<Answer> {
        let (files, view) = (self.snapshot.files(), self.view().await?);
        let reader = files.reader().with(&view.objects);
        let dataset = view
            .open(&files.store, self.index.table, reader.clone())
            .await?;
        let batches = match AssertUnwindSafe(self.scan(&dataset, memory))
            .catch_unwind()
            .await
        {
            Ok(Ok(batches)) => batches?,
            Ok(Err(fault)) => {
                return Err(reader
                    .failure_behind(&fault)
                    .unwrap_or_else(|| failed(&fault)));
            }
            Err(_) => {
                return Err(reader
                    .failure()
                    .unwrap_or_else(|| Error::internal("the search made Lance panic")));
            }
        };
        Ok(Answer {
            commit: self.snapshot.projection().head(),
            types_read: vec![self.search.type_name.clone()],
            schema: self.schema,
            batches,
        })
    }

    async fn view(&self) -> Result<Cow<'a, View>> {
        let (table, files) = (self.table, self.snapshot.files());
        let view = table.view(files).await?;
        if self.index.kind != IndexKind::Fts || self.uses_index() {
            return Ok(Cow::Borrowed(view));
        }
        // Lance splits text as its index does, and with none it is case-sensitive. So it gets an
        // empty one.
        let built = build(files, table, &self.index, &[]).await?;
        let (segment, objects) =
            built.ok_or_else(|| Error::internal("Lance made no empty index"))?;
        let others = table
            .segments
            .iter()
            .filter(|other| other.name != segment.name);
        let segments = Vec::from_iter(others.chain([&segment]).cloned());
        let mut view = view.clone();
        view.objects.extend(objects);
        let view = view.with_segments(&files.store, self.index.table, &segments);
        view.await.map(Cow::Owned)
    }

    fn uses_index(&self) -> bool {
        !self.search.exact && self.table.segments_of(&self.index).next().is_some()
    }

    /// The inner error is a limit of Ferryline's own.
    async fn scan(
        &self,
        dataset: &Dataset,
        memory: &Held,
    ) -> lance_core::Result<Result<Vec<RecordBatch>>> {
        let (mut size, mut batches) = (
            ResultSize::new(&self.snapshot.engine().settings),
            Vec::new(),
        );
        if self.table.pin.rows == 0 {
            return Ok(Ok(batches));
        }
        let mut found = Box::pin(self.scanner(dataset)?.try_into_stream()).await?;
        while let Some(batch) = found.try_next().await? {
            if let Err(limit) = size
                .add(&batch)
                .and_then(|bytes| Ok(memory.try_grow(bytes)?))
            {
                return Ok(Err(limit));
            }
            batches.push(batch_as(&batch, &self.schema)?);
        }
        Ok(Ok(batches))
    }

    fn scanner(&self, dataset: &Dataset) -> lance_core::Result<Scanner> {
        let (search, mut scanner) = (self.search, dataset.scan());
        limit_read_ahead(&mut scanner);
        scanner
            .prefilter(true)
            .use_scalar_index(!search.exact)
            .disable_scoring_autoprojection();
        match &search.wanted {
            Wanted::Vector(vector) => {
                scanner.nearest(
                    &search.column,
                    &Float32Array::from(vector.clone()),
                    search.k,
                )?;
                scanner.distance_metric(distance_type(self.index.metric.unwrap_or_default()));
                scanner
                    .use_index(self.uses_index())
                    .minimum_nprobes(search.probes.unwrap_or(PROBES))
                    .refine(REFINE_FACTOR);
            }
            Wanted::Text(text) => {
                let query =
                    FullTextSearchQuery::new(text.clone()).with_column(search.column.clone())?;
                scanner.full_text_search(query.limit(Some(search.k as i64)))?;
            }
        }
        if let Some(filter) = &self.filter {
            scanner.filter_expr(filter.clone());
        }
        scanner.project(&Vec::from_iter(
            self.schema.fields().iter().map(|field| field.name()),
        ))?;
        scanner.limit(Some(search.k as i64), None)?;
        Ok(scanner)
    }
}

fn check(search: &Search, kind: &ColumnType, metric: Option<Metric>) -> Result<()> {
    let (message, hint) = match &search.wanted {
        _ if !(1..=MAX_K).contains(&search.k) => {
            (format!("k is {}", search.k), format!("give 1 to {MAX_K}"))
        }
        _ if let Some(probes) = search.probes.filter(|probes| !(1..=MAX_K).contains(probes)) => {
            (format!("probes is {probes}"), format!("give 1 to {MAX_K}"))
        }
        Wanted::Vector(vector) if kind.vector_length() != Some(vector.len() as u32) => (
            format!(
                "the vector has {} numbers, and column {} is {kind}",
                vector.len(),
                search.column
            ),
            "give a vector of the column's length".to_owned(),
        ),
        Wanted::Vector(vector) if !vector.iter().all(|number| number.is_finite()) => (
            "the vector holds a NaN or an infinity".to_owned(),
            "give finite numbers".to_owned(),
        ),
        Wanted::Vector(vector)
            if metric == Some(Metric::Cosine) && vector.iter().all(|number| *number == 0.0) =>
        {
            (
                "a vector of zeros has no cosine".to_owned(),
                "give another vector, or another metric".to_owned(),
            )
        }
        Wanted::Text(_) if search.metric.is_some() || search.probes.is_some() => (
            "a text search has no metric and no probes".to_owned(),
            "leave them out".to_owned(),
        ),
        Wanted::Text(text) if text.len() > MAX_TEXT_BYTES => {
            return Err(Error::new(ErrorCode::TooLarge, "the text has over 64 KiB")
                .with_hint("search for fewer words"));
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(message).with_hint(hint))
}

fn failed(fault: &lance_core::Error) -> Error {
    Error::invalid(format!("the search failed: {}", cause_of(fault)))
        .with_hint("check the filter against the stored values")
}
