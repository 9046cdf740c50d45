//! A branch's schema.

use actix_web::web;
use ferryline_protocol::{CommitId, Schema, SchemaFile};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::read::At;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Applied, ApplySchema};

#[derive(Serialize, ToSchema)]
struct SchemaAnswer {
    commit: CommitId,
    schema: SchemaFile,
}

/// Shows the schema.
#[utoipa::path(
    get,
    path = "/v1/schema",
    params(At),
    responses((status = 200, description = "The schema", body = SchemaAnswer)),
)]
pub async fn show_schema(call: Call) -> Reply {
    let (access, at) = (call.may(Action::Read)?, call.options::<At>()?);
    call.answer(async move {
        let snapshot = at.snapshot(&access).await?;
        let (commit, schema) = (snapshot.commit(), snapshot.schema().clone().into());
        Encoded::json(&SchemaAnswer { commit, schema })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Options {
    /// The default is `main`.
    branch: Option<String>,
    /// Shows the changes and checks the rows, but commits nothing.
    dry_run: Option<bool>,
    /// Drops the types and columns that the schema lacks.
    allow_drop: Option<bool>,
    /// Who the log credits. With a token, it can only be the token's author.
    author: Option<String>,
    message: Option<String>,
    #[param(value_type = Option<String>)]
    expected_head: Option<CommitId>,
}

/// Changes the schema, in a commit of its own. The body is the whole schema, as JSON or TOML.
#[utoipa::path(
    put,
    path = "/v1/schema",
    params(Options),
    request_body(content((SchemaFile = "application/json"), (String = "application/toml"))),
    responses((status = 200, description = "The changes", body = Applied)),
)]
pub async fn apply_schema(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Admin)?, call.options::<Options>()?);
    let (branch, author) = (
        access.branch(options.branch.as_deref())?,
        access.author(options.author)?,
    );
    let body = call.body(payload).await?;
    call.change(async move {
        // No TOML document starts with a brace.
        let schema = match body.text()?.trim_start().starts_with('{') {
            true => body.json::<SchemaFile>()?.try_into()?,
            false => Schema::from_toml(body.text()?)?,
        };
        let apply = (branch.apply_schema(schema))
            .dry_run(options.dry_run == Some(true))
            .allow_drop(options.allow_drop == Some(true))
            .maybe(author, ApplySchema::author)
            .maybe(options.message, ApplySchema::message)
            .maybe(options.expected_head, ApplySchema::expected_head);
        Encoded::json(&apply.await.map_err(|error| access.withhold_rows(error))?)
    })
    .await
}
