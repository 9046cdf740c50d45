//! Searches, and the indexes that serve them.

use actix_web::web;
use ferryline_protocol::{CommitId, Error, IndexKind, Language, Match, Metric, Result, Sql};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::read::{At, SqlAnswer};
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Index, IndexInfo, Search};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SearchRequest {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`.
    at: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    column: String,
    /// Give this, `text`, or both.
    vector: Option<Vec<f32>>,
    text: Option<String>,
    /// The column for `text`, in a search with `vector` too.
    text_column: Option<String>,
    /// Which of the words a row must hold. The default is `any`.
    #[serde(rename = "match")]
    matching: Option<Match>,
    /// The most rows to return. The default is 10.
    k: Option<usize>,
    /// A SQL condition that a row must meet to be ranked.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// The values of its `$1`, `$2` and so on.
    #[serde(default)]
    params: Vec<Value>,
    /// The default is all.
    #[serde(default)]
    columns: Vec<String>,
    metric: Option<Metric>,
    /// Looks in at least this many partitions of a vector index.
    probes: Option<usize>,
    /// Scans every row, whatever indexes there are.
    #[serde(default)]
    exact: bool,
}

impl SearchRequest {
    fn into_search(self) -> Result<Search> {
        let mut search = Search::from_parts(
            self.type_name,
            self.column,
            self.vector,
            self.text,
            self.text_column,
        )?;
        search = self.matching.into_iter().fold(search, Search::matching);
        if self.filter.is_none() && !self.params.is_empty() {
            return Err(
                Error::invalid("nothing uses params").with_hint("give the where that they serve")
            );
        }
        let filter = self
            .filter
            .map(|text| self.params.iter().fold(Sql::new(text), Sql::bind));
        search = filter.into_iter().fold(
            search.columns(self.columns).exact(self.exact),
            Search::filter,
        );
        search = self.k.into_iter().fold(search, Search::k);
        search = self.metric.into_iter().fold(search, Search::metric);
        Ok(self.probes.into_iter().fold(search, Search::probes))
    }
}

/// Finds the rows nearest to a vector, with `_distance`, the best for a text, with `_score`, or for both, with
/// `_relevance_score`.
#[utoipa::path(
    post,
    path = "/v1/search",
    params(At),
    request_body = SearchRequest,
    responses((status = 200, description = "The rows, best first", content((SqlAnswer = "application/json"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn search(call: Call, payload: web::Payload) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    let (in_arrow, body) = (call.accepts_arrow(), call.body(payload).await?);
    call.answer(async move {
        let mut request: SearchRequest = body.json()?;
        let snapshot = at.or(request.at.take())?.snapshot(&access).await?;
        let answer = snapshot.search(request.into_search()?).await?;
        Encoded::answer(&snapshot, answer, in_arrow).await
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct IndexList {
    commit: CommitId,
    indexes: Vec<IndexInfo>,
}

/// Lists the indexes, with the rows that each does not cover yet.
#[utoipa::path(
    get,
    path = "/v1/indexes",
    params(At),
    responses((status = 200, description = "The indexes", body = IndexList)),
)]
pub async fn list_indexes(call: Call) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    call.answer(async move {
        let snapshot = at.snapshot(&access).await?;
        Encoded::json(&IndexList {
            commit: snapshot.commit(),
            indexes: snapshot.indexes().await?,
        })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct On {
    /// The default is `main`.
    branch: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewIndex {
    #[serde(rename = "type")]
    type_name: String,
    column: String,
    kind: IndexKind,
    /// For a vector index. The default is `l2`.
    metric: Option<Metric>,
    /// For a text index that is to reduce words to their stems.
    language: Option<Language>,
}

/// Builds an index, which from then on keeps up by itself.
#[utoipa::path(
    post,
    path = "/v1/indexes",
    params(On),
    request_body = NewIndex,
    responses((status = 200, description = "It has landed", body = IndexInfo)),
)]
pub async fn create_index(call: Call, payload: web::Payload) -> Reply {
    let (access, on) = (call.may(Action::Admin)?, call.options::<On>()?);
    let (branch, body) = (
        access.branch(on.branch.as_deref())?,
        call.body(payload).await?,
    );
    call.change(async move {
        let NewIndex {
            type_name,
            column,
            kind,
            metric,
            language,
        } = body.json()?;
        let index = Index::new(type_name, column, kind)
            .maybe(metric, Index::metric)
            .maybe(language, Index::language);
        Encoded::json(&branch.create_index(index).await?)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Which {
    /// The default is `main`.
    branch: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    column: String,
    /// Needed if the column has several.
    #[param(inline)]
    kind: Option<IndexKind>,
}

/// Drops an index.
#[utoipa::path(
    delete,
    path = "/v1/indexes",
    params(Which),
    responses((status = 200, description = "The index as it was", body = IndexInfo)),
)]
pub async fn drop_index(call: Call) -> Reply {
    let (access, which) = (call.may(Action::Admin)?, call.options::<Which>()?);
    let branch = access.branch(which.branch.as_deref())?;
    call.change(async move {
        Encoded::json(
            &branch
                .drop_index(&which.type_name, &which.column, which.kind)
                .await?,
        )
    })
    .await
}
