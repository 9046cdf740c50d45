//! The vector or text searches that a query stands for. A client makes a hybrid search of two queries.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::kernels::numeric::mul;
use arrow::compute::{SortOptions, concat_batches, sort_to_indices, take_record_batch};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lance_index::scalar::inverted::query::{FtsQuery, MatchQuery, Operator};
use serde_json::Value;

use super::dialect::Dialect;
use super::query::Query;
use super::table::not_understood;
use crate::lancedb::indexes::metric;
use crate::lancedb::unsupported;
use crate::maybe::Maybe;
use crate::{Error, ErrorCode, IndexKind, Match, Result, Search, Snapshot, TypeDef};

/// The columns that are added to the hits: which vector found each, and their order.
pub const QUERY: &str = "$query";
pub const PLACE: &str = "$place";

/// The most rows that a search gives.
const MAX_K: usize = 10_000;
const MAX_SEARCHES: usize = 256;

pub struct Ranking {
    /// One for each vector, or for each column of texts, with the factor of its scores.
    searches: Vec<(Search, f32)>,
    is_of_text: bool,
    offset: usize,
    end: usize,
}

impl Ranking {
    /// `None` for a plain scan.
    pub async fn of(query: &Query, def: &TypeDef, snapshot: &Snapshot) -> Result<Option<Self>> {
        let searches = match (vectors(&query.vector)?, &query.full_text_query) {
            (vectors, None) if vectors.is_empty() => return Ok(None),
            (vectors, None) => vectors
                .into_iter()
                .map(|vector| Ok((nearest(query, def, vector)?, 1.0)))
                .collect::<Result<_>>()?,
            (vectors, Some(text)) if vectors.is_empty() => texts(text, def, snapshot).await?,
            _ => {
                return Err(unsupported(
                    "a vector and a text in one query",
                    "make a hybrid search",
                ));
            }
        };
        if searches.len() > MAX_SEARCHES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("the query has over {MAX_SEARCHES} vectors or columns"),
            )
            .with_hint("send fewer at a time"));
        }
        let filter = query
            .filter
            .as_ref()
            .filter(|_| query.prefilter != Some(false));
        let filter = filter
            .map(|text| Dialect::of_changes(def).translate(text))
            .transpose()?;
        let end = query.offset.saturating_add(query.k) as usize;
        let bounded = |(search, boost): (Search, f32)| {
            (
                search.maybe(&filter, Search::filter).k(end.clamp(1, MAX_K)),
                boost,
            )
        };
        Ok(Some(Self {
            searches: searches.into_iter().map(bounded).collect(),
            is_of_text: query.full_text_query.is_some(),
            offset: query.offset as usize,
            end,
        }))
    }

    pub fn measure(&self) -> &'static str {
        if self.is_of_text {
            "_score"
        } else {
            "_distance"
        }
    }

    /// What is skipped only after the postfilter and the order, as in Lance.
    pub fn late_offset(&self) -> usize {
        if self.has_several_vectors() {
            0
        } else {
            self.offset
        }
    }

    pub fn has_several_vectors(&self) -> bool {
        !self.is_of_text && self.searches.len() > 1
    }

    /// The page of each ranking, with the key, these columns and the measure.
    pub async fn hits(
        &self,
        snapshot: &Snapshot,
        def: &TypeDef,
        columns: Vec<String>,
    ) -> Result<RecordBatch> {
        let (key, mut found) = (Dialect::of_queries(def).key(), Vec::new());
        for (search, boost) in &self.searches {
            let answer = snapshot
                .search(
                    search.clone().columns(
                        key.iter()
                            .copied()
                            .chain(columns.iter().map(String::as_str)),
                    ),
                )
                .await?;
            let rows =
                concat_batches(answer.schema(), answer.batches()).map_err(Error::internal)?;
            if self.end > MAX_K && rows.num_rows() == MAX_K {
                return Err(Error::new(
                    ErrorCode::TooLarge,
                    format!("a search gives at most {MAX_K} rows"),
                )
                .with_hint("give a lower limit, or a filter"));
            }
            found.push(boosted(rows, *boost).map_err(Error::internal)?);
        }
        self.joined(found, key.len()).map_err(Error::internal)
    }

    fn joined(
        &self,
        mut found: Vec<RecordBatch>,
        key_columns: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let schema = found[0].schema();
        if self.is_of_text && found.len() > 1 {
            found = vec![best_of_each_row(
                &concat_batches(&schema, &found)?,
                key_columns,
            )?];
        }
        let page = |rows: &RecordBatch| {
            let (start, end) = (
                (self.offset - self.late_offset()).min(rows.num_rows()),
                self.end.min(rows.num_rows()),
            );
            rows.slice(start, end - start)
        };
        let pages = Vec::from_iter(found.iter().map(page));
        let queries = Int32Array::from_iter_values(
            (0..)
                .zip(&pages)
                .flat_map(|(query, page)| std::iter::repeat_n(query, page.num_rows())),
        );
        let places: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..queries.len() as u32));
        let (mut fields, mut columns) = (
            schema.fields().to_vec(),
            concat_batches(&schema, &pages)?.columns().to_vec(),
        );
        for (name, values) in [(QUERY, Arc::new(queries) as ArrayRef), (PLACE, places)] {
            fields
                .push(arrow::datatypes::Field::new(name, values.data_type().clone(), false).into());
            columns.push(values);
        }
        RecordBatch::try_new(arrow::datatypes::Schema::new(fields).into(), columns)
    }
}

fn vectors(given: &Value) -> Result<Vec<Vec<f32>>> {
    match given.get(0) {
        None => Ok(Vec::new()),
        Some(Value::Array(_)) => serde_json::from_value(given.clone()),
        Some(_) => serde_json::from_value(given.clone()).map(|vector| vec![vector]),
    }
    .map_err(not_understood)
}

fn nearest(query: &Query, def: &TypeDef, vector: Vec<f32>) -> Result<Search> {
    let fitting = def
        .columns()
        .iter()
        .filter(|column| column.kind.vector_length() == Some(vector.len() as u32));
    let column = match (&query.vector_column, &Vec::from_iter(fitting)[..]) {
        (Some(named), _) => named.trim_matches('`'),
        (None, [only]) => &only.name,
        (None, several) => {
            let message = format!(
                "{} has {} columns of vectors with {} numbers",
                def.name(),
                several.len(),
                vector.len()
            );
            return Err(Error::invalid(message)
                .with_hint("name the column, and give a vector of its length"));
        }
    };
    let metric = query.distance_type.clone().map(metric).transpose()?;
    let probes = query.minimum_nprobes.filter(|probes| *probes > 0);
    Ok(Search::vector(def.name(), column, vector)
        .exact(query.bypass_vector_index)
        .maybe(metric, Search::metric)
        .maybe(probes, Search::probes)
        .maybe(query.lower_bound, Search::min_distance))
}

/// A text with no column is looked for in all that have a text index.
async fn texts(given: &Value, def: &TypeDef, snapshot: &Snapshot) -> Result<Vec<(Search, f32)>> {
    let words = |query: MatchQuery| match (query.fuzziness, query.operator) {
        (Some(0), Operator::Or) => Ok((query.column, query.terms, Match::Any, query.boost)),
        (Some(0), Operator::And) => Ok((query.column, query.terms, Match::All, query.boost)),
        _ => Err(unsupported("fuzziness", "leave it out")),
    };
    let parts = match serde_json::from_value(given["query"].clone()).map_err(not_understood)? {
        FtsQuery::Match(query) => vec![words(query)?],
        FtsQuery::MultiMatch(all) => all
            .match_queries
            .into_iter()
            .map(words)
            .collect::<Result<_>>()?,
        FtsQuery::Phrase(query) if query.slop == 0 => {
            vec![(query.column, query.terms, Match::Phrase, 1.0)]
        }
        FtsQuery::Phrase(_) => return Err(unsupported("slop", "leave it out")),
        _ => {
            return Err(unsupported(
                "boolean, boosting and combined text queries",
                "match all the words, and filter with where",
            ));
        }
    };
    let mut searches = Vec::new();
    for (column, text, matching, boost) in parts {
        let columns = match column {
            Some(column) => vec![column.trim_matches('`').to_owned()],
            None => {
                let indexes = snapshot.indexes().await?.into_iter();
                indexes
                    .filter(|index| index.type_name == def.name() && index.kind == IndexKind::Fts)
                    .map(|index| index.column)
                    .collect()
            }
        };
        searches.extend(columns.into_iter().map(|column| {
            (
                Search::text(def.name(), column, &text).matching(matching),
                boost,
            )
        }));
    }
    match searches.is_empty() {
        true => Err(Error::invalid(format!("{} has no text index", def.name()))
            .with_hint("create one, or name the column to search")),
        false => Ok(searches),
    }
}

/// The measure is the last column.
fn boosted(rows: RecordBatch, boost: f32) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, _) = rows.into_parts();
    if let Some(scores) = columns.last_mut() {
        *scores = mul(scores, &arrow::array::Float32Array::new_scalar(boost))?;
    }
    RecordBatch::try_new(schema, columns)
}

/// As in Lance, a row that is found in several columns counts with its highest score.
fn best_of_each_row(rows: &RecordBatch, key_columns: usize) -> Result<RecordBatch, ArrowError> {
    let key = &rows.columns()[..key_columns];
    let keys = RowConverter::new(
        key.iter()
            .map(|column| SortField::new(column.data_type().clone()))
            .collect(),
    )?
    .convert_columns(key)?;
    let best_first = sort_to_indices(
        rows.column(rows.num_columns() - 1),
        Some(SortOptions::default().desc()),
        None,
    )?;
    let mut seen = HashSet::new();
    let firsts = best_first
        .values()
        .iter()
        .copied()
        .filter(|row| seen.insert(keys.row(*row as usize)));
    take_record_batch(rows, &UInt32Array::from_iter_values(firsts))
}
