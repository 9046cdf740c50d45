//! Named consumers of the feed.

use actix_web::web;
use ferryline_protocol::{Consumer, FeedCursor, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::access::Access;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;

/// For changing a consumer, which makes no commit, and so has an action of its own besides `write`.
pub fn may_consume(call: &Call) -> Result<Access> {
    call.may(Action::Write)
        .or_else(|_| call.may(Action::Consume))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct OnBranch {
    /// The default is `main`, and for a listing every branch of the token.
    branch: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Consumers {
    consumers: Vec<Consumer>,
}

/// Lists the consumers, with how far behind each is.
#[utoipa::path(
    get,
    path = "/v1/consumers",
    params(OnBranch),
    responses((status = 200, description = "The consumers", body = Consumers)),
)]
pub async fn list_consumers(call: Call) -> Reply {
    let (access, OnBranch { branch }) = (call.may(Action::Read)?, call.options()?);
    branch
        .iter()
        .try_for_each(|name| access.require_name(name))?;
    call.answer(async move {
        let wanted =
            |name: &str| access.covers(name) && branch.as_deref().is_none_or(|only| only == name);
        Encoded::json(&Consumers {
            consumers: access.store.consumers(wanted).await?,
        })
    })
    .await
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ConsumerCursor {
    name: String,
    /// The `next` of the last page that it has dealt with.
    cursor: FeedCursor,
}

/// Stores a consumer's cursor, or creates it there. It needs the action `consume` or `write`.
#[utoipa::path(
    post,
    path = "/v1/consumers",
    params(OnBranch),
    request_body = ConsumerCursor,
    responses((status = 200, description = "What is stored", body = ConsumerCursor)),
)]
pub async fn commit_consumer(call: Call, payload: web::Payload) -> Reply {
    let branch = may_consume(&call)?.branch(call.options::<OnBranch>()?.branch.as_deref())?;
    let request: ConsumerCursor = call.body(payload).await?.json()?;
    call.change(async move {
        branch
            .commit_consumer(&request.name, request.cursor)
            .await?;
        Encoded::json(&request)
    })
    .await
}

#[derive(Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct NamedConsumer {
    name: String,
    /// The default is `main`.
    branch: Option<String>,
}

/// Forgets a consumer. It needs the action `consume` or `write`.
#[utoipa::path(
    delete,
    path = "/v1/consumers",
    params(NamedConsumer),
    responses((status = 200, description = "It is gone", body = NamedConsumer)),
)]
pub async fn delete_consumer(call: Call) -> Reply {
    let (access, NamedConsumer { name, branch }) = (may_consume(&call)?, call.options()?);
    let branch = access.branch(branch.as_deref())?;
    call.change(async move {
        branch.delete_consumer(&name).await?;
        Encoded::json(&NamedConsumer {
            name,
            branch: Some(branch.name().to_owned()),
        })
    })
    .await
}
