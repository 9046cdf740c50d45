//! `POST /v1/write`.

use actix_web::web;
use ferryline_protocol::{Error, HttpSettings, Receipt, Request, Result, Write, WriteRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::ErrorBody;
use crate::Branch;
use crate::http::access::Access;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply, too_large};
use crate::http::tokens::Action;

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
    responses(
        (status = 200, description = "It is durable", body = Receipt),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn write(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Write)?, call.options::<Options>()?);
    let (branch, author) = options.branch_and_author(&access)?;
    let (key, body) = (call.header("idempotency-key")?, call.body(payload).await?);
    call.keyed_change(async move {
        let write = Write::from_json(body.text()?)?;
        let request = write.request();
        check_size(request, &access.store.settings().http)?;
        if let Some(read) = &request.read {
            access.require_commit(read.at).await?;
        }
        let key = one_key(key, request.terms.idempotency_key.clone())?;
        let write = key.into_iter().fold(write, Write::idempotency_key);
        Encoded::json(
            &branch
                .write(author.into_iter().fold(write, Write::author))
                .await?,
        )
    })
    .await
}

fn check_size(request: &Request, limits: &HttpSettings) -> Result<()> {
    if request.operations.len() > limits.max_operations {
        return Err(too_large(
            "operations",
            "max_operations",
            limits.max_operations,
        ));
    }
    match request.rows_and_keys() > limits.max_rows {
        true => Err(too_large("rows and keys", "max_rows", limits.max_rows)),
        false => Ok(()),
    }
}

pub fn one_key(in_header: Option<String>, in_request: Option<String>) -> Result<Option<String>> {
    match (in_header, in_request) {
        (Some(one), Some(other)) if one != other => Err(Error::invalid(
            "the header and the request give different idempotency keys",
        )
        .with_hint("give the key in one place")),
        (one, other) => Ok(one.or(other)),
    }
}
