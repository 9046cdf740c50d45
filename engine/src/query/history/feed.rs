//! The change feed: a life's commits in order, each as its difference from its first parent.

use bytes::Bytes;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{
    ChangePage, ChangedCommit, CommitId, ErrorCode, FeedPlace, Position, Refs, Scope, View,
    type_changes,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::page::Page;
use crate::error::{Error, PublicError, Result};
use crate::state::catalog;
use crate::state::commits::state_at;
use crate::state::snapshot::Snapshot;

/// The most versions that one page passes, however few of them it shows.
const MAX_VERSIONS: u64 = 4096;
const READAHEAD: usize = 32;

/// Where a feed starts.
#[derive(Debug, Clone, Copy)]
pub enum FeedStart {
    /// After the head.
    Now,
    /// After one of the branch's commits, or the one that it starts at.
    After(CommitId),
    /// Where an earlier page ended.
    Cursor(FeedPlace),
}

/// What a page of the feed is to hold.
#[derive(Debug, Clone)]
pub struct Feed {
    /// Types, or rows too.
    pub view: View,
    /// A commit that changes nothing in it is left out, if it filters types.
    pub scope: Scope,
    /// The most commits, and the most rows.
    pub limit: usize,
}

/// A version on its way to being a state.
enum Fetched {
    Known(Snapshot),
    Stored(Bytes),
}

impl Feed {
    /// The cursor for `start`. `head` is the current state of `branch`.
    pub async fn cursor(
        &self,
        head: &Snapshot,
        branch: &str,
        start: FeedStart,
    ) -> Result<FeedPlace> {
        let (engine, now) = (head.engine(), head.projection());
        let fork_point = engine.registry.known().refs.fork_point(branch, now.life());
        let version = match start {
            FeedStart::Cursor(cursor) => return resume(head, branch, cursor).await,
            FeedStart::Now => now.version(),
            FeedStart::After(commit) if Some(commit) == fork_point => 1,
            FeedStart::After(commit) if commit.life() != now.life() => {
                let name = catalog::name_of(&engine.storage, commit.life()).await?;
                return Err(match name.as_deref() == Some(branch) {
                    true => replaced(branch),
                    false => not_on(branch, &format!("commit {commit}")),
                });
            }
            FeedStart::After(commit) if commit.version() > now.version() => {
                return Err(not_on(branch, &format!("commit {commit}")));
            }
            FeedStart::After(commit) => commit.version(),
        };
        let version = above_floor(head, version)?;
        if let FeedStart::After(commit) = start
            && commit.life() == now.life()
        {
            state_at(head, commit).await?;
        }
        let first = expired_unless_read(head, version, head.earlier(version).await).await?;
        // Only here, since a follower must not fail once a type that it watches is dropped.
        self.scope
            .check(first.projection().tables(), now.tables())?;
        Ok(FeedPlace {
            life: now.life(),
            version,
            position: Position::default(),
            head: first.projection().head(),
            renames: Default::default(),
        })
    }

    /// The commits from a [`cursor`](Self::cursor) on, up to `head`.
    #[tracing::instrument(name = "changes", level = "debug", skip_all)]
    pub async fn page(&self, head: &Snapshot, cursor: FeedPlace) -> Result<ChangePage> {
        expired_unless_read(head, cursor.version, self.read(head, cursor).await).await
    }

    async fn read(&self, head: &Snapshot, cursor: FeedPlace) -> Result<ChangePage> {
        let mut room = Page::new(self.limit, head.engine())?;
        let mut next = cursor;
        let (mut page, newest) = (ChangePage::new(cursor.into()), head.projection().version());
        let versions = cursor.version + 1..=newest.min(cursor.version + MAX_VERSIONS);
        let fetches: Vec<_> = versions.map(|version| fetch(head, version)).collect();
        let mut fetches = stream::iter(fetches).buffered(READAHEAD.min(self.limit));
        let mut before = head.earlier(cursor.version).await?;
        while page.commits.len() < self.limit
            && !room.is_full()
            && let Some(fetched) = fetches.try_next().await?
        {
            let after = match fetched {
                Fetched::Known(state) => state,
                Fetched::Stored(bytes) => before.successor(bytes).await?,
            };
            let schemas = [&before, &after, head].map(|state| &**state.projection().tables());
            let (tables, renames) = next.renames.follow(&self.scope.types, schemas)?;
            let scope = Scope {
                tables: (!self.scope.types.is_empty()).then_some(tables),
                ..self.scope.clone()
            };
            let (commit, rest) = self
                .commit([&before, &after], &scope, next.position, &mut room)
                .await?;
            page.commits.extend(commit);
            next.position = rest.unwrap_or_default();
            if rest.is_none() {
                (next.version, next.renames) = (next.version + 1, renames);
            }
            if next.reached() == after.projection().version() {
                next.head = after.projection().head();
            }
            before = after;
        }
        (page.next, page.caught_up) = (next.into(), next.version == newest);
        Ok(page)
    }

    /// One commit from `start` on, unless it is left out, and the place of what did not fit.
    async fn commit(
        &self,
        states @ [before, after]: [&Snapshot; 2],
        scope: &Scope,
        start: Position,
        room: &mut Page,
    ) -> Result<(Option<ChangedCommit>, Option<Position>)> {
        let (row, types) = (
            after.projection().commit(),
            type_changes(before.projection(), after.projection()),
        );
        let is_wanted = !scope.filters_types() || types.iter().any(|change| scope.has(change));
        if !row.kind.moves_the_head() || !is_wanted {
            return Ok((None, None));
        }
        let (mut commit, mut rest) = (ChangedCommit::new(row, types), None);
        match self.view {
            View::Types => commit.types.retain(|change| scope.has(change)),
            _ => (commit.changes, rest) = room.fill(states, &commit.types, scope, start).await?,
        }
        commit.complete = rest.is_none();
        Ok((Some(commit), rest))
    }
}

async fn fetch(head: &Snapshot, version: u64) -> Result<Fetched> {
    let slots = catalog::slots(&head.engine().storage, head.projection().life());
    match head.known_earlier(version) {
        Some(state) => Ok(Fetched::Known(state)),
        None => slots.read(version).await.map(Fetched::Stored),
    }
}

/// The cursor, if the branch has the commits that led to it.
pub async fn resume(head: &Snapshot, branch: &str, cursor: FeedPlace) -> Result<FeedPlace> {
    if cursor.life != head.projection().life() {
        return Err(replaced(branch));
    }
    let is_elsewhere = || {
        not_on(branch, "the cursor's commit").with_hint(
            "the store may have been restored; read the branch afresh, and follow it from there",
        )
    };
    if cursor.reached() > head.projection().version() {
        return Err(is_elsewhere());
    }
    let version = above_floor(head, cursor.version)?;
    let cursor = FeedPlace { version, ..cursor };
    // The floor may have risen past this head, over maintenance alone.
    let reached = cursor.reached().min(head.projection().version());
    let state = expired_unless_read(head, version, head.earlier(reached).await).await?;
    match state.projection().head() == cursor.head {
        true => Ok(cursor),
        false => Err(is_elsewhere()),
    }
}

fn above_floor(head: &Snapshot, version: u64) -> Result<u64> {
    let floors = &head.engine().registry.known().refs.floors;
    Ok(floors
        .resumed_at(head.projection().life(), version)
        .ok_or_else(|| expired(head))?)
}

async fn expired_unless_read<T>(head: &Snapshot, version: u64, result: Result<T>) -> Result<T> {
    let life = head.projection().life();
    let require_retained = |refs: &Refs| match refs
        .floor_version(life)
        .is_some_and(|floor| floor <= version)
    {
        true => Ok(()),
        false => Err(expired(head)),
    };
    head.engine().registry.judge(result, require_retained).await
}

fn expired(head: &Snapshot) -> PublicError {
    let floors = &head.engine().registry.known().refs.floors;
    (floors.expired(head.projection().life(), "that place in the feed"))
        .with_hint("export the types at one commit, such as `oldest` or the head, and follow the feed after that commit")
}

fn replaced(branch: &str) -> Error {
    let message = format!(
        "the feed was of another branch than the {} of today",
        quoted(branch)
    );
    Error::new(ErrorCode::BranchReplaced, message)
        .with_hint("read the branch afresh, and follow it from the commit of that read")
}

fn not_on(branch: &str, what: &str) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("{what} is not on the branch {}", quoted(branch)),
    )
    .with_hint("give one of the branch's own commits, or the one that it starts at")
}
