//! A query is one `SELECT`: over the table, or over the rows that a search has ranked.

use std::sync::Arc;

use actix_web::web;
use arrow::datatypes::{DataType, Field, Schema};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::dialect::{Dialect, ROW_ID, quote};
use super::ranking::{PLACE, QUERY, Ranking};
use super::table::Table;
use crate::http::call::Call;
use crate::http::reply::{ARROW, Encoded, Reply};
use crate::http::tokens::Action;
use crate::lancedb::notes::client_schema;
use crate::{Error, ExportOptions, Format, Result, Snapshot, Sql, TypeDef};

/// No column can have these names.
const HITS: &str = "$hits";
const ROWS: &str = "\"$rows\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    version: Option<u64>,
    /// A client that wants all rows asks for 2^63 − 1.
    pub k: u64,
    #[serde(default)]
    pub offset: u64,
    pub filter: Option<String>,
    pub prefilter: Option<bool>,
    columns: Option<Columns>,
    #[serde(default)]
    with_row_id: bool,
    order_by: Option<Vec<Order>>,
    pub full_text_query: Option<Value>,
    #[serde(default)]
    pub vector: Value,
    pub vector_column: Option<String>,
    pub distance_type: Option<Value>,
    pub lower_bound: Option<f32>,
    upper_bound: Option<f32>,
    pub minimum_nprobes: Option<usize>,
    #[serde(default)]
    pub bypass_vector_index: bool,
    // These give up rows for speed. A search here decides by itself how far to go, and misses no fresh row.
    #[serde(rename = "nprobes")]
    _nprobes: Option<IgnoredAny>,
    #[serde(rename = "maximum_nprobes")]
    _maximum_nprobes: Option<IgnoredAny>,
    #[serde(rename = "ef")]
    _ef: Option<IgnoredAny>,
    #[serde(rename = "refine_factor")]
    _refine_factor: Option<IgnoredAny>,
    #[serde(rename = "search_effort")]
    _search_effort: Option<IgnoredAny>,
    #[serde(rename = "approx_mode")]
    _approx_mode: Option<IgnoredAny>,
    #[serde(rename = "fast_search")]
    _fast_search: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Columns {
    Named(Vec<String>),
    Computed(Map<String, Value>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    column_name: String,
    ascending: bool,
    nulls_first: bool,
}

/// The parts of a query in Ferryline's SQL.
struct Select {
    /// Each output's name, with its expression.
    outputs: Vec<(String, String)>,
    conditions: Vec<String>,
    order: Vec<String>,
}

pub async fn query(call: Call, payload: web::Payload) -> Reply {
    let (table, query) = Table::with_body::<Query>(&call, Action::Read, payload).await?;
    let service = call.service.clone();
    call.answer(async move {
        let snapshot = table.at(query.version).await?;
        let def = snapshot.schema().require(&table.name)?;
        let ranking = Ranking::of(&query, def, &snapshot).await?;
        let (select, named) = query.select(def, ranking.as_ref())?;
        let options = ExportOptions::from(Format::Arrow).schema(select.presented(def)?);
        let file = match ranking {
            Some(ranking) => {
                let hits = ranking.hits(&snapshot, def, named).await?;
                snapshot
                    .clone()
                    .with_table(HITS, hits)
                    .export_sql(
                        format!(
                            "{} OFFSET {}",
                            select.text(&quote(HITS)),
                            ranking.late_offset()
                        ),
                        options,
                    )
                    .await?
            }
            None => {
                snapshot
                    .export_sql(query.scan(select, def, &snapshot).await?, options)
                    .await?
            }
        };
        Encoded::file(&snapshot, ARROW, file)
            .await?
            .holding(|| service.streams.take())
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Count {
    version: Option<u64>,
    predicate: Option<String>,
}

pub async fn count(call: Call, payload: web::Payload) -> Reply {
    let (table, Count { version, predicate }) =
        Table::with_body(&call, Action::Read, payload).await?;
    call.answer(async move {
        let snapshot = table.at(version).await?;
        let def = snapshot.schema().require(&table.name)?;
        let conditions = Vec::from_iter(
            predicate
                .map(|text| Dialect::of_queries(def).translate(&text))
                .transpose()?,
        );
        let select = Select {
            outputs: vec![("n".into(), "count(*)".into())],
            conditions,
            order: Vec::new(),
        };
        let counted: Vec<Value> = snapshot.sql(select.text(&with_keys(def))).await?.rows()?;
        Encoded::json(&counted.first().map(|row| &row["n"]))
    })
    .await
}

fn with_keys(def: &TypeDef) -> String {
    quote(&format!("{}$keys", def.name()))
}

impl Query {
    /// With the columns that it needs.
    fn select(&self, def: &TypeDef, ranking: Option<&Ranking>) -> Result<(Select, Vec<String>)> {
        let dialect = Dialect::of_queries(def);
        let path = |name: &str| {
            dialect
                .name(name)
                .transpose()
                .unwrap_or_else(|| dialect.translate(name))
        };
        let mut outputs: Vec<(String, String)> = match &self.columns {
            None => def
                .columns()
                .iter()
                .map(|column| (column.name.clone(), dialect.column(&column.name)))
                .collect(),
            Some(Columns::Named(names)) => names
                .iter()
                .map(|name| Ok((name.clone(), path(name)?)))
                .collect::<Result<_>>()?,
            Some(Columns::Computed(all)) => all
                .iter()
                .map(|(name, sql)| Ok((name.clone(), path(sql.as_str().unwrap_or_default())?)))
                .collect::<Result<_>>()?,
        };
        for name in ranking
            .map(Ranking::measure)
            .into_iter()
            .chain(self.with_row_id.then_some(ROW_ID))
        {
            if outputs.iter().all(|(output, _)| output != name) {
                outputs.push((name.to_owned(), path(name)?));
            }
        }
        let is_filtered_here = ranking.is_none() || self.prefilter == Some(false);
        let mut conditions = Vec::from_iter(
            self.filter
                .as_ref()
                .filter(|_| is_filtered_here)
                .map(|text| dialect.translate(text))
                .transpose()?,
        );
        let sorted = |order: &Order| {
            let (direction, nulls) = (
                if order.ascending { "ASC" } else { "DESC" },
                if order.nulls_first { "FIRST" } else { "LAST" },
            );
            Ok(format!(
                "{} {direction} NULLS {nulls}",
                path(&order.column_name)?
            ))
        };
        let mut order = self
            .order_by
            .iter()
            .flatten()
            .map(sorted)
            .collect::<Result<Vec<_>>>()?;
        if let Some(ranking) = ranking {
            conditions.extend(
                self.upper_bound
                    .map(|bound| format!("_distance < CAST('{bound}' AS FLOAT)")),
            );
            order.push(quote(PLACE));
            outputs.splice(
                ..0,
                ranking
                    .has_several_vectors()
                    .then(|| ("query_index".to_owned(), quote(QUERY))),
            );
        }
        Ok((
            Select {
                outputs,
                conditions,
                order,
            },
            dialect.named().into_iter().collect(),
        ))
    }

    /// Compaction moves rows, so pages in stored order could miss some. They go by key instead, which in
    /// a table without one is the order of insertion.
    async fn scan(&self, mut select: Select, def: &TypeDef, snapshot: &Snapshot) -> Result<Sql> {
        let key = Vec::from_iter(
            Dialect::of_queries(def)
                .key()
                .into_iter()
                .map(|name| (name.to_owned(), format!("{ROWS}.{}", quote(name)))),
        );
        let (columns, table) = (
            Vec::from_iter(key.iter().map(|(_, sql)| sql.clone())),
            with_keys(def),
        );
        let end = self
            .offset
            .checked_add(self.k)
            .filter(|end| *end < i64::MAX as u64);
        if !select.order.is_empty() || self.k == 0 {
            select.order.extend(columns);
            let limit = end.map_or(String::new(), |_| format!("LIMIT {}", self.k));
            return Ok(Sql::new(format!(
                "{} {limit} OFFSET {}",
                select.text(&table),
                self.offset
            )));
        }
        // Only the keys are sorted to find the page's ends, and only its rows are read.
        let keys = Select {
            outputs: key,
            conditions: select.conditions.clone(),
            order: columns.clone(),
        }
        .text(&table);
        let key_at = async |place: Option<u64>| match place {
            Some(place) => Ok::<_, Error>(
                snapshot
                    .sql(format!("{keys} LIMIT 1 OFFSET {place}"))
                    .await?
                    .rows::<Map<String, Value>>()?
                    .pop(),
            ),
            None => Ok(None),
        };
        let (before, last) = futures::try_join!(
            key_at(self.offset.checked_sub(1)),
            key_at(end.map(|end| end - 1))
        )?;
        if before.is_none() && self.offset > 0 {
            select.conditions.push("false".to_owned());
        }
        let mut values = Vec::new();
        for (comparison, key) in [(">", before), ("<=", last)]
            .into_iter()
            .filter_map(|(comparison, key)| Some((comparison, key?)))
        {
            let places =
                Vec::from_iter((1..=key.len()).map(|number| format!("${}", values.len() + number)));
            select.conditions.push(format!(
                "({}) {comparison} ({})",
                columns.join(", "),
                places.join(", ")
            ));
            select.order.clone_from(&columns);
            values.extend(key.into_values());
        }
        Ok(values
            .into_iter()
            .fold(Sql::new(select.text(&table)), Sql::bind))
    }
}

impl Select {
    fn text(&self, table: &str) -> String {
        let outputs = Vec::from_iter(
            self.outputs
                .iter()
                .map(|(name, sql)| format!("{sql} AS {}", quote(name))),
        );
        let clause = |start: &str, parts: &[String], between| match parts {
            [] => String::new(),
            _ => format!(" {start} {}", parts.join(between)),
        };
        format!(
            "SELECT {} FROM {table} AS {ROWS}{}{}",
            outputs.join(", "),
            clause("WHERE", &self.conditions, " AND "),
            clause("ORDER BY", &self.order, ", ")
        )
    }

    /// The outputs that are plain columns, in the types that the client gave them.
    fn presented(&self, def: &TypeDef) -> Result<Arc<Schema>> {
        let table = client_schema(def)?;
        let field = |(name, sql): &(String, String)| match table
            .fields()
            .iter()
            .find(|field| quote(field.name()) == *sql)
        {
            Some(field) => Some((**field).clone().with_name(name)),
            None => (name == ROW_ID).then(|| Field::new(ROW_ID, DataType::UInt64, true)),
        };
        let fields = Vec::from_iter(self.outputs.iter().filter_map(field));
        Ok(Arc::new(Schema::new_with_metadata(
            fields,
            table.metadata().clone(),
        )))
    }
}
