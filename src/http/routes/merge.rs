//! Merges, reverts and restores.

use actix_web::web;
use ferryline_protocol::{CommitId, Error, OnConflict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::write::{Options, one_key};
use crate::http::access::not_covered;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Merge, Merged, Restore, Revert, Reverted};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MergeRequest {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`.
    source: String,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    on_conflict: OnConflict,
    expected_source_head: Option<CommitId>,
    /// It needs the action `branch` too.
    #[serde(default)]
    delete_source: bool,
    message: Option<String>,
    idempotency_key: Option<String>,
    expected_head: Option<CommitId>,
}

/// Takes a source's changes into a branch. A `merge_conflict` lists its `conflicts`.
///
/// A merge that changes the schema needs the action `admin` too. Without that, it brings no index along.
#[utoipa::path(
    post,
    path = "/v1/merge",
    params(Options, ("Idempotency-Key" = Option<String>, Header, description = "Makes it safe to send again")),
    request_body = MergeRequest,
    responses((status = 200, description = "The outcome", body = Merged)),
)]
pub async fn merge(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Merge)?, call.options::<Options>()?);
    let (target, author) = options.branch_and_author(&access)?;
    let request: MergeRequest = call.body(payload).await?.json()?;
    let key = one_key(call.idempotency_key()?, request.idempotency_key)?;
    if request.delete_source {
        access.require(Action::Branch)?;
    }
    call.keyed_change(async move {
        let mut merge =
            match request.delete_source || access.names_own_branch(&request.source).await? {
                true => target
                    .merge(access.branch(Some(&request.source))?.name())
                    .only_a_branch(),
                false => target.merge(access.checked(&request.source).await?),
            };
        merge = merge
            .dry_run(request.dry_run)
            .keep_schema(!access.allows(Action::Admin))
            .on_conflict(request.on_conflict)
            .delete_source(request.delete_source)
            .maybe(request.expected_source_head, Merge::expected_source_head)
            .maybe(author, Merge::author)
            .maybe(request.message, Merge::message)
            .maybe(key, Merge::idempotency_key)
            .maybe(request.expected_head, Merge::expected_head);
        match merge.await {
            Ok(merged) => Encoded::json(&merged),
            Err(error) => Err(access.withhold_rows(access.withhold_base(error).await)),
        }
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RevertRequest {
    /// It must have been made on one of the token's branches.
    commit: CommitId,
    /// Undoes only this author's writes in it.
    only_author: Option<String>,
    /// Undoes every write in it.
    #[serde(default)]
    all: bool,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    on_conflict: OnConflict,
    message: Option<String>,
    idempotency_key: Option<String>,
    expected_head: Option<CommitId>,
}

/// Undoes a commit's rows, and keeps later writes. It needs the actions `write` and `read`.
///
/// A commit of several writes needs `only_author` or `all`, and is otherwise refused with its `writes`.
#[utoipa::path(
    post,
    path = "/v1/revert",
    params(Options, ("Idempotency-Key" = Option<String>, Header, description = "Makes it safe to send again")),
    request_body = RevertRequest,
    responses((status = 200, description = "The outcome", body = Reverted)),
)]
pub async fn revert(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Write)?, call.options::<Options>()?);
    access.require(Action::Read)?;
    let (branch, author) = options.branch_and_author(&access)?;
    let request: RevertRequest = call.body(payload).await?.json()?;
    let key = one_key(call.idempotency_key()?, request.idempotency_key)?;
    call.keyed_change(async move {
        let commit = request.commit;
        // Undoing the commit that a branch starts at would show the rows from before that.
        if !access.was_made_on_own_branch(commit).await? {
            return Err(not_covered(&commit.to_string()));
        }
        let mut revert = match (request.only_author, request.all) {
            (Some(_), true) => {
                return Err(
                    Error::invalid("both only_author and all are given").with_hint("give one")
                );
            }
            (Some(author), false) => branch.revert(commit).only_author(author),
            (None, true) => branch.revert(commit).all(),
            (None, false) => branch.revert(commit),
        };
        revert = revert
            .dry_run(request.dry_run)
            .on_conflict(request.on_conflict)
            .maybe(author, Revert::author)
            .maybe(request.message, Revert::message)
            .maybe(key, Revert::idempotency_key)
            .maybe(request.expected_head, Revert::expected_head);
        Encoded::json(&revert.await?)
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RestoreRequest {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`.
    to: String,
    message: Option<String>,
    expected_head: Option<CommitId>,
}

#[derive(Serialize, ToSchema)]
struct Restored {
    commit: CommitId,
}

/// Makes a new commit with the schema and the rows of another.
#[utoipa::path(
    post,
    path = "/v1/restore",
    params(Options),
    request_body = RestoreRequest,
    responses((status = 200, description = "The new commit", body = Restored)),
)]
pub async fn restore(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Admin)?, call.options::<Options>()?);
    let (branch, author) = options.branch_and_author(&access)?;
    let request: RestoreRequest = call.body(payload).await?.json()?;
    call.change(async move {
        let commit = branch
            .restore(access.checked(&request.to).await?)
            .maybe(author, Restore::author)
            .maybe(request.message, Restore::message)
            .maybe(request.expected_head, Restore::expected_head)
            .await?;
        Encoded::json(&Restored { commit })
    })
    .await
}
