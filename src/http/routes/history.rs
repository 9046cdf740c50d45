//! Commits.

use ferryline_protocol::{Commit, CommitId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::ErrorBody;
use crate::Log;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply, too_large};
use crate::http::tokens::Action;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct LogOptions {
    /// The default is `main`.
    branch: Option<String>,
    /// A branch, a tag or a commit id. With `branch`, it must be in that one's history.
    at: Option<String>,
    /// The default is 100.
    limit: Option<usize>,
    /// The last commit of the previous page.
    #[param(value_type = Option<String>)]
    before: Option<CommitId>,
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
    responses(
        (status = 200, description = "A page of commits", body = LogAnswer),
        (status = "default", description = "An error", body = ErrorBody),
    ),
)]
pub async fn log(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<LogOptions>()?);
    let most = call.service.limits().max_rows;
    if options.limit > Some(most) {
        return Err(too_large("commits in its page", "max_rows", most).into());
    }
    call.answer(async move {
        let snapshot = access
            .snapshot(options.at.as_deref(), options.branch.as_deref())
            .await?;
        let log = options.limit.into_iter().fold(snapshot.log(), Log::limit);
        let mut commits = options.before.into_iter().fold(log, Log::before).await?;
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
    responses(
        (status = 200, description = "It was made", body = Commit),
        (status = "default", description = "An error", body = ErrorBody),
    ),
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
