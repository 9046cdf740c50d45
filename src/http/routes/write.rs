//! `POST /v1/write`.

use actix_web::web;
use ferryline_protocol::{Receipt, Request, Result, Write, WriteRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Branch;
use crate::http::access::Access;
use crate::http::call::{Call, one_of};
use crate::http::reply::{Encoded, Reply, too_large};
use crate::http::tokens::Action;
use crate::maybe::Maybe;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The default is `main`.
    branch: Option<String>,
    /// Who the log credits. With a token, it can only be the token's author.
    author: Option<String>,
}

impl Options {
    pub fn branch_and_author(self, access: &Access) -> Result<(Branch, Option<String>)> {
        Ok((
            access.branch(self.branch.as_deref())?,
            access.author(self.author)?,
        ))
    }
}

/// Commits a write atomically, together with whatever other writes are waiting.
#[utoipa::path(
    post,
    path = "/v1/write",
    params(Options, ("Idempotency-Key" = Option<String>, Header, description = "Makes it safe to send again")),
    request_body = WriteRequest,
    responses((status = 200, description = "It is durable", body = Receipt)),
)]
pub async fn write(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Write)?, call.options::<Options>()?);
    let (branch, author) = options.branch_and_author(&access)?;
    let (key, body) = (call.idempotency_key()?, call.body(payload).await?);
    call.keyed_change(async move {
        let (write, _memory) = body.parse(Write::from_json).await?;
        let request = write.as_ref();
        check_size(request, &access)?;
        if request.evaluates_stored_rows() {
            let hint = "where, set_expr, if, on, delete_missing and read show what is stored; write by key, or use a token that may read";
            access.require(Action::Read).map_err(|error| error.with_hint(hint))?;
        }
        // The errors of the other operations quote only the sender's own rows.
        let has_updates = request.has_updates();
        if let Some(read) = &request.read {
            access.require_commit(read.at).await?;
        }
        let key = one_key(key, request.terms.idempotency_key.clone())?;
        let write = write.maybe(key, Write::idempotency_key);
        let written = branch.write(write.maybe(author, Write::author)).await;
        Encoded::json(&written.map_err(|error| match has_updates {
            true => access.withhold_rows(error),
            false => error,
        })?)
    })
    .await
}

fn check_size(request: &Request, access: &Access) -> Result<()> {
    let most = access.store.settings().http.max_operations;
    if request.operations.len() > most {
        return Err(too_large("operations", "max_operations", most));
    }
    access.check_max_rows("rows and keys", request.rows_and_keys())
}

pub fn one_key(in_header: Option<String>, in_request: Option<String>) -> Result<Option<String>> {
    one_of("an idempotency key", in_header, in_request)
}
