//! Rows and tables at one commit.

use actix_web::web;
use ferryline_protocol::{CommitId, Result, Sql};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::load::CONTENT_TYPES;
use crate::http::access::Access;
use crate::http::call::{Call, one_of};
use crate::http::reply::{Encoded, JSON, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Format, Snapshot, TableInfo};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct At {
    /// The default is `main`.
    branch: Option<String>,
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`. With `branch`, it must be in that one's history.
    at: Option<String>,
}

impl At {
    pub async fn snapshot(&self, access: &Access) -> Result<Snapshot> {
        access
            .snapshot(self.at.as_deref(), self.branch.as_deref())
            .await
    }

    pub fn or(self, in_body: Option<String>) -> Result<Self> {
        let at = one_of("at", in_body, self.at)?;
        Ok(Self { at, ..self })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GetRequest {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`.
    at: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    /// A key of several columns is an array.
    keys: Vec<Value>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what is streamed")]
struct GetAnswer {
    commit: CommitId,
    /// One for each key, and null if it is absent.
    rows: Vec<Option<Value>>,
}

/// Looks up rows by key. In Arrow, an absent key has a row of nulls.
#[utoipa::path(
    post,
    path = "/v1/get",
    params(At),
    request_body = GetRequest,
    responses((status = 200, description = "The rows", content((GetAnswer = "application/json"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn get(call: Call, payload: web::Payload) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    let (in_arrow, body) = (call.accepts_arrow(), call.body(payload).await?);
    call.answer(async move {
        let request: GetRequest = body.json()?;
        access.check_max_rows("keys", request.keys.len())?;
        let snapshot = at.or(request.at)?.snapshot(&access).await?;
        let found = snapshot.get(&request.type_name, request.keys).await?;
        Encoded::found(&snapshot, found, in_arrow).await
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`.
    at: Option<String>,
    /// One SELECT.
    query: String,
    /// The values of `$1`, `$2` and so on.
    #[serde(default)]
    params: Vec<Value>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what is streamed")]
pub struct SqlAnswer {
    commit: CommitId,
    rows: Vec<Value>,
    /// The answer holds until one of these types changes.
    types_read: Vec<String>,
}

/// Runs one read-only query across the tables of one commit.
///
/// With a file's type in `Accept`, the rows are streamed, and may be of any size.
#[utoipa::path(
    post,
    path = "/v1/sql",
    params(At),
    request_body = SqlRequest,
    responses((status = 200, description = "The result", content((SqlAnswer = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"), ("application/vnd.apache.parquet"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn sql(call: Call, payload: web::Payload) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    let (file, body) = (accepted_file(&call), call.body(payload).await?);
    let service = call.service.clone();
    call.answer(async move {
        let request: SqlRequest = body.json()?;
        let query = request
            .params
            .iter()
            .fold(Sql::new(request.query), Sql::bind);
        let snapshot = at.or(request.at)?.snapshot(&access).await?;
        let Some((content_type, format)) = file else {
            return Encoded::answer(&snapshot, snapshot.sql(query).await?, false).await;
        };
        let file = snapshot.export_sql(query, format).await?;
        Encoded::file(&snapshot, content_type, file)
            .await?
            .holding(|| service.streams.take())
    })
    .await
}

/// The kind of file that the client wants more than the usual JSON, if any.
fn accepted_file(call: &Call) -> Option<(&'static str, Format)> {
    // Arrow is written as a stream, never with a file's footer.
    let written = CONTENT_TYPES
        .into_iter()
        .filter(|(name, _)| !name.ends_with("arrow.file"));
    let known = |wanted: String| written.clone().find(|(name, _)| *name == wanted);
    let best = call.accepted().into_iter().find_map(known);
    best.filter(|(name, _)| *name != JSON)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ExportOptions {
    /// The default is `main`.
    branch: Option<String>,
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`. With `branch`, it must be in that one's history.
    at: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    /// `jsonl`, which is the default, `json`, `csv`, `tsv`, `parquet` or `arrow`.
    format: Option<String>,
    /// Sends the file gzipped.
    #[serde(default)]
    gzip: bool,
    /// Puts a `'` before each CSV or TSV cell that a spreadsheet would run as a formula. The default is true.
    spreadsheet_safe: Option<bool>,
}

/// Streams every row of a type. After a fault the connection is cut, so no part passes for all.
#[utoipa::path(
    get,
    path = "/v1/export",
    params(ExportOptions),
    responses((status = 200, description = "The file, with its commit in Ferryline-Commit", content((String = "text/csv"), (String = "application/x-ndjson"), ("application/vnd.apache.arrow.stream")))),
)]
pub async fn export(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<ExportOptions>()?);
    let ExportOptions {
        branch,
        at,
        type_name,
        format,
        gzip,
        spreadsheet_safe,
    } = options;
    let implied = if call.accepts_arrow() {
        Format::Arrow
    } else {
        Format::Jsonl
    };
    let format = format.map_or(Ok(implied), |name| name.parse())?;
    let stream = call.service.streams.take()?;
    let known = |(_, known): &(_, Format)| *known == format && !gzip;
    let content_type = CONTENT_TYPES.into_iter().find(known);
    let content_type = content_type.map_or("application/octet-stream", |(name, _)| name);
    let opening = async move {
        let snapshot = At { branch, at }.snapshot(&access).await?;
        let options = crate::ExportOptions::from(format)
            .gzip(gzip)
            .maybe(spreadsheet_safe, crate::ExportOptions::spreadsheet_safe);
        let file = snapshot.export(&type_name, options).await?;
        let encoded = Encoded::file(&snapshot, content_type, file).await?;
        encoded.holding(|| Ok(stream))
    };
    // Its work is bounded, so it may go on while the server drains.
    Ok(call.read(opening).await?.into_response())
}

#[derive(Serialize, ToSchema)]
struct TablesAnswer {
    commit: CommitId,
    tables: Vec<TableInfo>,
}

/// Lists the tables, with the URI and version at which stock Lance opens each.
#[utoipa::path(
    get,
    path = "/v1/tables",
    params(At),
    responses((status = 200, description = "The tables", body = TablesAnswer)),
)]
pub async fn tables(call: Call) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    call.answer(async move {
        let snapshot = at.snapshot(&access).await?;
        let tables = snapshot.tables().await?;
        let commit = tables
            .first()
            .map_or(snapshot.commit(), |table| table.commit);
        Encoded::json(&TablesAnswer { commit, tables })
    })
    .await
}
