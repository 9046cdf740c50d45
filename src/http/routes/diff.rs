//! Diffs and the change feed.

use std::time::Duration;

use ferryline_protocol::{
    ChangePage, CommitId, DiffCursor, Error, FeedCursor, Result, RowDiff, TypeKind, View,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::consumers::may_consume;
use crate::http::access::Access;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Changes, Diff};

const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A query string cannot be flattened, so each route's options get the filters from here.
macro_rules! filtered_options {
    ($name:ident for $builder:ident { $($field:tt)* }) => {
        #[derive(Deserialize, IntoParams)]
        #[into_params(parameter_in = Query)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($field)*
            /// `types` opens no table.
            #[param(inline)]
            view: Option<View>,
            /// Only these types, separated by commas.
            #[serde(rename = "type")]
            types: Option<String>,
            #[param(inline)]
            kind: Option<TypeKind>,
            /// Compares and shows rows by these columns alone, separated by commas.
            columns: Option<String>,
            /// The most rows in the page. The default is 1,000.
            limit: Option<usize>,
        }

        impl $name {
            fn filter(&self, mut builder: $builder, access: &Access) -> Result<$builder> {
                access.check_max_rows("rows in its page", self.limit.unwrap_or(0))?;
                builder = listed(&self.types).fold(builder, $builder::type_name);
                builder = listed(&self.columns).fold(builder, $builder::column);
                builder = builder.maybe(self.kind, $builder::kind);
                Ok(builder.maybe(self.limit, $builder::limit))
            }
        }
    };
}

fn listed(names: &Option<String>) -> impl Iterator<Item = &str> {
    names.iter().flat_map(|names| names.split(','))
}

filtered_options!(DiffOptions for Diff {
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`. A cursor takes its place.
    from: Option<String>,
    /// Another.
    to: Option<String>,
    /// The `next` of the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<DiffCursor>,
});

/// Compares two commits. With `view=types`, the answer has no `changes` and no `next`.
#[utoipa::path(
    get,
    path = "/v1/diff",
    params(DiffOptions),
    responses((status = 200, description = "A page of the difference", body = RowDiff)),
)]
pub async fn diff(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<DiffOptions>()?);
    call.answer(async move {
        let diff = match (options.cursor, &options.from, &options.to) {
            (Some(cursor), ..) => resumed(&access, cursor).await?,
            (None, Some(from), Some(to)) => {
                let (from, to) = futures::try_join!(access.checked(from), access.checked(to))?;
                access.store.diff(from, to)
            }
            _ => {
                return Err(
                    Error::invalid("a diff needs from and to").with_hint("give both, or a cursor")
                );
            }
        };
        show(options.filter(diff, &access)?, options.view, &access).await
    })
    .await
}

filtered_options!(BranchDiffOptions for Diff {
    /// The branch whose changes to show.
    name: String,
    /// The branch that it would be merged into. The default is `branch`.
    into: Option<String>,
    /// The default is `main`.
    branch: Option<String>,
    /// The `next` of the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<DiffCursor>,
});

/// Shows what a branch has changed since its merge base with another.
#[utoipa::path(
    get,
    path = "/v1/branch-diff",
    params(BranchDiffOptions),
    responses((status = 200, description = "A page of the difference", body = RowDiff)),
)]
pub async fn branch_diff(call: Call) -> Reply {
    let (access, options) = (
        call.may(Action::Read)?,
        call.options::<BranchDiffOptions>()?,
    );
    call.answer(async move {
        let diff = match options.cursor {
            Some(cursor) => resumed(&access, cursor).await?,
            None => {
                let into = access.source(options.into.as_deref(), options.branch.as_deref());
                let (name, into) = futures::try_join!(access.checked(&options.name), into)?;
                let diff = access.store.branch_diff(name, into);
                if access.is_limited() {
                    // The base may be a commit of a third branch.
                    access
                        .require_commit(diff.types().await?.from_commit_id)
                        .await?;
                }
                diff
            }
        };
        show(options.filter(diff, &access)?, options.view, &access).await
    })
    .await
}

/// Anyone can make up a cursor, so its commits are checked like any others.
async fn resumed(access: &Access, cursor: DiffCursor) -> Result<Diff> {
    let [from, to] = ferryline_protocol::DiffPlace::from(cursor)
        .commits
        .map(|commit| access.require_commit(commit));
    let (from, to) = futures::try_join!(from, to)?;
    Ok(access.store.diff(from, to).cursor(cursor))
}

async fn show(diff: Diff, view: Option<View>, access: &Access) -> Result<Encoded> {
    match view {
        Some(View::Types) => Encoded::json(&diff.types().await?),
        _ => Encoded::json(&access.withhold_credits(diff.rows().await?).await?),
    }
}

filtered_options!(FeedOptions for Changes {
    /// The default is `main`.
    branch: Option<String>,
    /// Starts after this commit. With neither this nor a cursor, the feed starts now.
    #[param(value_type = Option<String>)]
    after: Option<CommitId>,
    /// The `next` of the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<FeedCursor>,
    /// Starts at this consumer's stored cursor. Creating one takes the action `consume` or `write`.
    consumer: Option<String>,
    /// How long to wait for a commit: seconds, or a time such as `500ms`. 5 minutes at most.
    wait: Option<String>,
});

/// Lists a branch's commits, oldest first, each with what it changed.
#[utoipa::path(
    get,
    path = "/v1/changes",
    params(FeedOptions),
    responses((status = 200, description = "A page of the feed", body = ChangePage)),
)]
pub async fn changes(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Read)?, call.options::<FeedOptions>()?);
    let branch = access.branch(options.branch.as_deref())?;
    let feed = options.filter(
        branch.changes().view(options.view.unwrap_or_default()),
        &access,
    )?;
    let mut feed = match (options.after, options.cursor) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid("both after and cursor are given")
                .with_hint("give one")
                .into());
        }
        (Some(commit), None) => feed.after(commit),
        (None, cursor) => feed.maybe(cursor, Changes::cursor),
    };
    let wait = options
        .wait
        .as_deref()
        .map_or(Ok(Duration::ZERO), parse_wait)?;
    let (stopping, may_create) = (call.service.stopping.clone(), may_consume(&call).is_ok());
    call.answer(async move {
        match options.consumer.filter(|_| options.cursor.is_none()) {
            Some(name) if may_create => feed = feed.consumer(name),
            Some(name) => feed = feed.cursor(branch.consumer_cursor(&name).await?),
            None => {}
        }
        // A first look gives the cursor to answer with, should the server stop meanwhile.
        let page = feed.clone().await?;
        if !page.commits.is_empty() || wait.is_zero() {
            return Encoded::json(&page);
        }
        let waiting = feed.cursor(page.next).wait(wait).into_future();
        Encoded::json(
            &stopping
                .run_until_cancelled(waiting)
                .await
                .unwrap_or(Ok(page))?,
        )
    })
    .await
}

fn parse_wait(text: &str) -> Result<Duration> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let wait = seconds.or_else(|| humantime::parse_duration(text).ok());
    wait.map(|wait| wait.min(LONGEST_WAIT)).ok_or_else(|| {
        Error::invalid("wait is no length of time")
            .with_hint("give seconds, or a time such as 500ms")
    })
}
