//! Commits, and the changes to one row.

use actix_web::web;
use ferryline_protocol::{Commit, CommitId, RowHistory, When};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::http::call::{Call, one_of};
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{History, Log};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct LogOptions {
    /// The default is `main`.
    branch: Option<String>,
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`. With `branch`, it must be in that one's history.
    at: Option<String>,
    /// The default is 100.
    limit: Option<usize>,
    /// The last commit of the previous page.
    #[param(value_type = Option<String>)]
    before: Option<CommitId>,
    /// Only the commits from this time on: `2026-01-31T12:00:00Z`, a date, or an age such as `2h`.
    #[param(value_type = Option<String>)]
    since: Option<When>,
    /// Only those up to this time.
    #[param(value_type = Option<String>)]
    until: Option<When>,
    /// Only those that hold a write of this author.
    author: Option<String>,
    /// Only those that changed this type.
    #[serde(rename = "type")]
    type_name: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct LogAnswer {
    commits: Vec<Commit>,
}

/// Lists commits, newest first, as far back as the token's branches reach.
#[utoipa::path(
    get,
    path = "/v1/log",
    params(LogOptions),
    responses((status = 200, description = "A page of commits", body = LogAnswer)),
)]
pub async fn log(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<LogOptions>()?);
    access.check_max_rows("commits in its page", options.limit.unwrap_or(0))?;
    call.answer(async move {
        let snapshot = access
            .snapshot(options.at.as_deref(), options.branch.as_deref())
            .await?;
        let mut log = snapshot
            .log()
            .maybe(options.limit, Log::limit)
            .maybe(options.before, Log::before)
            .maybe(options.since, Log::since)
            .maybe(options.until, Log::until)
            .maybe(options.author, Log::author)
            .maybe(options.type_name, Log::type_name);
        if access.is_limited() {
            let access = access.clone();
            log = log.only(move |name| access.covers(name));
        }
        let mut commits = log.await?;
        let ids: Vec<CommitId> = commits.iter().map(|commit| commit.id).collect();
        let covered = access.commits(&ids).await?;
        commits.truncate(ids.iter().take_while(|id| covered.contains(id)).count());
        Encoded::json(&LogAnswer { commits })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct CommitOptions {
    #[param(value_type = String)]
    id: CommitId,
}

/// Finds one commit. For a token that may write, this settles `in_doubt`.
#[utoipa::path(
    get,
    path = "/v1/commit",
    params(CommitOptions),
    responses((status = 200, description = "It was made", body = Commit)),
)]
pub async fn commit(call: Call) -> Reply {
    let access = call
        .may(Action::Write)
        .or_else(|_| call.may(Action::Read))?;
    let CommitOptions { id } = call.options()?;
    call.answer(async move {
        let id = access.require_commit(id).await?;
        let mut commit = match access.allows(Action::Write) {
            true => access.store.commit(id).await?,
            false => access.store.find_commit(id).await?,
        };
        if !access.allows(Action::Read) {
            commit.show_only(access.author(None)?.as_deref());
        }
        Encoded::json(&commit)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HistoryOptions {
    /// The default is `main`.
    branch: Option<String>,
    /// As in the body.
    at: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HistoryRequest {
    /// A REF. With `branch`, it must be in that one's history.
    at: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    /// A value, or an array for a key of several columns.
    key: Value,
    /// Looks no further back than this time.
    #[schema(value_type = Option<String>)]
    since: Option<When>,
    /// The default is 100.
    limit: Option<usize>,
}

/// Lists the changes to one row, newest first, as far as the token's branches reach.
#[utoipa::path(
    post,
    path = "/v1/history",
    params(HistoryOptions),
    request_body = HistoryRequest,
    responses((status = 200, description = "The changes", body = RowHistory)),
)]
pub async fn history(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<HistoryOptions>()?);
    let request: HistoryRequest = call.body(payload).await?.json()?;
    let at = one_of("at", request.at, options.at)?;
    access.check_max_rows("changes in its page", request.limit.unwrap_or(0))?;
    call.answer(async move {
        let snapshot = access
            .snapshot(at.as_deref(), options.branch.as_deref())
            .await?;
        let mut history = snapshot
            .history(request.type_name, request.key)
            .maybe(request.limit, History::limit)
            .maybe(request.since, History::since);
        if access.is_limited() {
            history = history.only(move |name| access.covers(name));
        }
        Encoded::json(&history.await?)
    })
    .await
}
