//! Searches, and the indexes that serve them. Lance builds and stores those, and the ranking is done here.
//!
//! The catalog says which indexes a branch keeps. A table version lists the *segments* that have
//! been built, each over some of its fragments. A search scans the fragments that none covers.

mod query;
mod request;
mod rows;
mod scope;
mod text;
mod vector;

use std::cmp::Ordering;

use ferryline_protocol::{IndexDef, IndexKind, Language, Metric};
use serde::Serialize;

pub use query::run_search;
pub use request::{Index, Search};

use crate::error::Result;
use crate::state::snapshot::Snapshot;

/// A row with its distance or its score.
type Hit = (f32, crate::tables::table::Address);

fn lowest_first(one: &Hit, other: &Hit) -> Ordering {
    one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))
}

fn highest_first(one: &Hit, other: &Hit) -> Ordering {
    other.0.total_cmp(&one.0).then(one.1.cmp(&other.1))
}

/// Leaves the first `k` hits, in order.
fn keep_top(hits: &mut Vec<Hit>, k: usize, order: impl Fn(&Hit, &Hit) -> Ordering) {
    if hits.len() > k {
        hits.select_nth_unstable_by(k, &order);
        hits.truncate(k);
    }
    hits.sort_unstable_by(order);
}

/// One index at one commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct IndexInfo {
    /// The type's name.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The column's name.
    pub column: String,
    /// What it answers.
    pub kind: IndexKind,
    /// Of a vector index alone.
    pub metric: Option<Metric>,
    /// Of a text index that stems.
    pub language: Option<Language>,
    /// The live rows that it covers.
    pub indexed_rows: u64,
    /// The live rows that a search has to scan.
    pub unindexed_rows: u64,
    /// The parts that it was built in.
    pub segments: usize,
}

/// Every index, with how far it lags.
pub async fn describe_indexes(snapshot: &Snapshot) -> Result<Vec<IndexInfo>> {
    let all = snapshot.projection().indexes().iter();
    futures::future::try_join_all(all.map(|index| describe_index(snapshot, index))).await
}

/// One index, with how far it lags.
pub async fn describe_index(snapshot: &Snapshot, index: &IndexDef) -> Result<IndexInfo> {
    let table = snapshot.table(index.table).await?;
    let unindexed_rows = table.unindexed_rows(index);
    Ok(IndexInfo {
        type_name: table.layout.def.name().to_owned(),
        column: index.column.clone(),
        kind: index.kind,
        metric: index.metric,
        language: index.language,
        indexed_rows: table.pin.rows.saturating_sub(unindexed_rows),
        unindexed_rows,
        segments: table.segments_of(index).count(),
    })
}

/// The lag of all the indexes whose tables are open.
pub fn unindexed_rows(snapshot: &Snapshot) -> u64 {
    let lag = |index: &IndexDef| Some(snapshot.opened(index.table)?.unindexed_rows(index));
    snapshot.projection().indexes().iter().filter_map(lag).sum()
}
