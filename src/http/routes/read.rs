//! Rows and tables at one commit.

use std::sync::Arc;

use actix_web::{HttpResponse, web};
use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Schema;
use ferryline_protocol::{CommitId, Error, Result, Sql};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::ErrorBody;
use super::load::CONTENT_TYPES;
use crate::http::access::Access;
use crate::http::call::{Call, one_of};
use crate::http::reply::{COMMIT_HEADER, Encoded, Reply, too_large};
use crate::http::tokens::Action;
use crate::{Format, Found, Snapshot, TableInfo};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct At {
    /// The default is `main`.
    branch: Option<String>,
    /// A branch, a tag or a commit id. With `branch`, it must be in that one's history.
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
    /// A branch, a tag or a commit id.
    at: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    /// A key of several columns is an array.
    keys: Vec<Value>,
}

#[derive(Serialize, ToSchema)]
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
    responses(
        (status = 200, description = "The rows", content((GetAnswer = "application/json"), ("application/vnd.apache.arrow.stream"))),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn get(call: Call, payload: web::Payload) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    let (in_arrow, body) = (call.accepts_arrow(), call.body(payload).await?);
    call.answer(async move {
        let (request, limit) = (
            body.json::<GetRequest>()?,
            access.store.settings().http.max_rows,
        );
        if request.keys.len() > limit {
            return Err(too_large("keys", "max_rows", limit));
        }
        let snapshot = at.or(request.at)?.snapshot(&access).await?;
        let found = snapshot.get(&request.type_name, request.keys).await?;
        if in_arrow {
            let rows = row_for_each_key(&found).map_err(Error::internal)?;
            return Encoded::arrow(found.commit(), &rows.schema(), &[rows]);
        }
        Encoded::json(&GetAnswer {
            commit: found.commit(),
            rows: found.rows()?,
        })
    })
    .await
}

fn row_for_each_key(found: &Found) -> arrow::error::Result<RecordBatch> {
    let positions: UInt64Array = found
        .positions()
        .iter()
        .map(|at| at.map(|at| at as u64))
        .collect();
    let fields = found.batch().schema_ref().fields().iter();
    let fields: Vec<_> = fields
        .map(|field| (**field).clone().with_nullable(true))
        .collect();
    let columns = take_arrays(found.batch().columns(), &positions, None)?;
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    /// A branch, a tag or a commit id.
    at: Option<String>,
    /// One SELECT.
    query: String,
    /// The values of `$1`, `$2` and so on.
    #[serde(default)]
    params: Vec<Value>,
}

#[derive(ToSchema)]
#[expect(
    dead_code,
    reason = "it only describes how an `Answer` serializes, row by row"
)]
pub struct SqlAnswer {
    commit: CommitId,
    rows: Vec<Value>,
    /// The answer holds until one of these types changes.
    types_read: Vec<String>,
}

/// Runs one read-only query across the tables of one commit.
#[utoipa::path(
    post,
    path = "/v1/sql",
    params(At),
    request_body = SqlRequest,
    responses(
        (status = 200, description = "The result", content((SqlAnswer = "application/json"), ("application/vnd.apache.arrow.stream"))),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn sql(call: Call, payload: web::Payload) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    let (in_arrow, body) = (call.accepts_arrow(), call.body(payload).await?);
    call.answer(async move {
        let request: SqlRequest = body.json()?;
        let query = request
            .params
            .iter()
            .fold(Sql::new(request.query), Sql::bind);
        let answer = at
            .or(request.at)?
            .snapshot(&access)
            .await?
            .sql(query)
            .await?;
        match in_arrow {
            true => Encoded::arrow(answer.commit(), answer.schema(), answer.batches()),
            false => Encoded::json(&answer),
        }
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ExportOptions {
    /// The default is `main`.
    branch: Option<String>,
    /// A branch, a tag or a commit id. With `branch`, it must be in that one's history.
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
    responses(
        (status = 200, description = "The file, with its commit in Ferryline-Commit", content((String = "text/csv"), (String = "application/x-ndjson"), ("application/vnd.apache.arrow.stream"))),
        (status = "default", description = "An error", body = ErrorBody),
    ),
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
    let stream = call.service.streams.take(1)?;
    let opening = async move {
        let snapshot = At { branch, at }.snapshot(&access).await?;
        let options = crate::ExportOptions::from(format).gzip(gzip);
        let options =
            (spreadsheet_safe.into_iter()).fold(options, crate::ExportOptions::spreadsheet_safe);
        Ok((
            snapshot.commit(),
            snapshot.export(&type_name, options).await?,
        ))
    };
    let (commit, mut export) = call.read(opening).await?;
    let (sender, mut pieces) = mpsc::channel(1);
    call.service.runtime.spawn(async move {
        let _stream = stream;
        loop {
            let piece = export.next().await.transpose();
            let has_more = matches!(piece, Ok(Some(_)));
            if sender.send(piece).await.is_err() || !has_more {
                return;
            }
        }
    });
    let pieces = stream::poll_fn(move |context| {
        let stopped = || Err(Error::internal("the export stopped"));
        pieces
            .poll_recv(context)
            .map(|piece| piece.unwrap_or_else(stopped).transpose())
    });
    let content_type = CONTENT_TYPES
        .into_iter()
        .find(|(_, known)| *known == format && !gzip);
    Ok(HttpResponse::Ok()
        .content_type(content_type.map_or("application/octet-stream", |(name, _)| name))
        .insert_header((COMMIT_HEADER, commit.to_string()))
        .streaming(pieces))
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
    responses(
        (status = 200, description = "The tables", body = TablesAnswer),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn tables(call: Call) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    call.answer(async move {
        let snapshot = at.snapshot(&access).await?;
        Encoded::json(&TablesAnswer {
            commit: snapshot.commit(),
            tables: snapshot.tables().await?,
        })
    })
    .await
}
