//! Running a search: check it, rank the rows, and read the best.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Float32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use ferryline_protocol::{ErrorCode, IndexDef, IndexKind, Metric};
use futures::FutureExt;
use futures::future::OptionFuture;
use indexmap::IndexSet;

use super::rows::Rows;
use super::scope::Scope;
use super::text::best_rows;
use super::vector::nearest_rows;
use super::{Hit, Search, highest_first, keep_top};
use crate::error::{Error, Result};
use crate::query::read::Answer;
use crate::query::sql::{Expression, Watch, read_ahead_bytes};
use crate::resources::memory::Held;
use crate::resources::result_size::ResultSize;
use crate::state::snapshot::Snapshot;
use crate::tables::table::Table;

const MAX_K: usize = 10_000;
const MAX_TEXT_BYTES: usize = 64 << 10;
/// In a hybrid search, a row gets 1 / (this + its rank) from each ranking.
const RANK_OFFSET: f32 = 60.0;
/// How many rows of each ranking count at least.
const LEAST_FUSED: usize = 50;

/// Runs one search, under the limits of a SQL query.
#[tracing::instrument(level = "debug", skip_all)]
pub async fn run_search(snapshot: &Snapshot, search: &Search) -> Result<Answer> {
    let (engine, snapshot, search) = (snapshot.engine(), snapshot.clone(), search.clone());
    let mut watch = Watch::begin(snapshot.engine()).await?;
    let running = watch.running.clone();
    let searching = async move {
        let table = snapshot.table_named(&search.type_name).await?;
        let query = Query::new(&snapshot, table, &search)?;
        running.memory.admit(2 * read_ahead_bytes(table)).await?;
        query.run(&running.memory).boxed().await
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
    /// Each with the index that would serve it.
    vector: Option<(IndexDef, &'a [f32])>,
    text: Option<(IndexDef, &'a str)>,
    filter: Option<Expression>,
    columns: Vec<usize>,
    rank: &'static str,
}

impl<'a> Query<'a> {
    fn new(snapshot: &'a Snapshot, table: &'a Arc<Table>, search: &'a Search) -> Result<Self> {
        let (engine, layout) = (snapshot.engine(), &table.layout);
        let index = |kind: IndexKind, column: &str| {
            kind.column_of(&layout.def, column)?;
            let wanted = IndexDef {
                table: layout.def.id,
                column: column.to_owned(),
                kind,
                metric: None,
                language: None,
            };
            let kept = snapshot
                .projection()
                .indexes()
                .iter()
                .find(|kept| kept.rivals(&wanted))
                .cloned()
                .unwrap_or(wanted);
            Ok::<_, Error>(IndexDef {
                metric: search.metric.or(kept.metric),
                ..kept
            })
        };
        let vector = search.vector.as_ref().map(|(column, vector)| {
            index(IndexKind::Vector, column).map(|index| (index, &vector[..]))
        });
        let text = search
            .text
            .as_ref()
            .map(|(column, text)| index(IndexKind::Fts, column).map(|index| (index, &text[..])));
        let rank = match (&vector, &text) {
            (Some(_), Some(_)) => "_relevance_score",
            (Some(_), None) => "_distance",
            (None, _) => "_score",
        };
        let named = search
            .columns
            .iter()
            .filter(|name| *name != rank)
            .map(|name| {
                layout
                    .shape
                    .arrow
                    .index_of(name)
                    .or_else(|_| layout.def.def.position(name))
            });
        let columns: IndexSet<usize> = match search.columns.is_empty() {
            true => (0..layout.def.def.columns().len()).collect(),
            false => named.collect::<Result<_, _>>()?,
        };
        let filter = search
            .filter
            .as_ref()
            .map(|sql| Expression::condition(engine, layout, sql, engine.clock.now()));
        let query = Self {
            vector: vector.transpose()?,
            text: text.transpose()?,
            filter: filter.transpose()?,
            columns: columns.into_iter().collect(),
            rank,
            snapshot,
            table,
            search,
        };
        query.check().map(|()| query)
    }

    fn check(&self) -> Result<()> {
        let search = self.search;
        let (message, hint) = match (&self.vector, &self.text) {
            _ if !(1..=MAX_K).contains(&search.k) => {
                (format!("k is {}", search.k), format!("give 1 to {MAX_K}"))
            }
            _ if let Some(probes) =
                search.probes.filter(|probes| !(1..=MAX_K).contains(probes)) =>
            {
                (format!("probes is {probes}"), format!("give 1 to {MAX_K}"))
            }
            (None, _)
                if search.metric.is_some()
                    || search.probes.is_some()
                    || search.min_distance.is_some() =>
            {
                (
                    "a text search has no metric, no probes and no distance".to_owned(),
                    "leave them out".to_owned(),
                )
            }
            (_, None) if search.matching.is_some() => (
                "a vector search matches no words".to_owned(),
                "give a text too".to_owned(),
            ),
            (_, Some((_, text))) if text.len() > MAX_TEXT_BYTES => {
                return Err(Error::new(ErrorCode::TooLarge, "the text has over 64 KiB")
                    .with_hint("search for fewer words"));
            }
            (Some((index, vector)), _) => return self.check_vector(index, vector),
            _ => return Ok(()),
        };
        Err(Error::invalid(message).with_hint(hint))
    }

    fn check_vector(&self, index: &IndexDef, vector: &[f32]) -> Result<()> {
        let (def, name) = (&self.table.layout.def.def, &index.column);
        let kind = &def.columns()[def.position(name)?].kind;
        let (message, hint) = if kind.vector_length() != Some(vector.len() as u32) {
            (
                format!(
                    "the vector has {} numbers, and column {name} is {kind}",
                    vector.len()
                ),
                "give a vector of the column's length",
            )
        } else if !vector.iter().all(|number| number.is_finite()) {
            (
                "the vector holds a NaN or an infinity".to_owned(),
                "give finite numbers",
            )
        } else if index.metric == Some(Metric::Cosine) && vector.iter().all(|number| *number == 0.0)
        {
            (
                "a vector of zeros has no cosine".to_owned(),
                "give another vector, or another metric",
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(message).with_hint(hint))
    }

    async fn run(mut self, memory: &Held) -> Result<Answer> {
        let rows = Rows {
            files: self.snapshot.files(),
            table: self.table,
            memory,
        };
        let scope = Scope::new(rows, self.filter.take()).await?;
        let (ranks, addresses): (Vec<_>, Vec<_>) = self.ranked(&scope).await?.into_iter().unzip();
        let fields = self
            .columns
            .iter()
            .map(|at| self.table.layout.shape.arrow.field(*at).clone());
        let schema = Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new(
            self.rank,
            DataType::Float32,
            true,
        )]))));
        let (at_once, mut size, mut batches) = (
            self.table.batch_rows(),
            ResultSize::new(&self.snapshot.engine().settings),
            Vec::new(),
        );
        for (ranks, addresses) in ranks.chunks(at_once).zip(addresses.chunks(at_once)) {
            let mut columns = if self.columns.is_empty() {
                Vec::new()
            } else {
                rows.take(addresses, &self.columns).await?
            };
            columns.push(Arc::new(Float32Array::from(ranks.to_vec())));
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)?;
            memory.try_grow(size.add(&batch)?)?;
            batches.push(batch);
        }
        Ok(Answer {
            commit: self.snapshot.projection().head(),
            types_read: vec![self.search.type_name.clone()],
            schema,
            batches,
        })
    }

    async fn ranked(&self, scope: &Scope<'_>) -> Result<Vec<Hit>> {
        let (search, is_hybrid) = (self.search, self.vector.is_some() && self.text.is_some());
        let k = if is_hybrid {
            search.k.max(LEAST_FUSED)
        } else {
            search.k
        };
        let nearest = OptionFuture::from(
            self.vector
                .as_ref()
                .map(|(index, vector)| nearest_rows(scope, index, vector, search, k).boxed()),
        );
        let best = OptionFuture::from(
            self.text
                .as_ref()
                .map(|(index, text)| best_rows(scope, index, text, search, k).boxed()),
        );
        match futures::join!(nearest, best) {
            (Some(nearest), Some(best)) => Ok(fused([nearest?, best?], search.k)),
            (nearest, best) => nearest.or(best).unwrap_or(Ok(Vec::new())),
        }
    }
}

/// Reciprocal rank fusion, which needs no common scale for distances and scores.
fn fused(rankings: [Vec<Hit>; 2], k: usize) -> Vec<Hit> {
    let mut scores = BTreeMap::new();
    for (rank, (_, row)) in rankings.iter().flat_map(|ranking| (1_u16..).zip(ranking)) {
        *scores.entry(*row).or_insert(0.0) += (RANK_OFFSET + f32::from(rank)).recip();
    }
    let mut hits = Vec::from_iter(scores.into_iter().map(|(row, score)| (score, row)));
    keep_top(&mut hits, k, highest_first);
    hits
}
