//! Follows first parents backwards, through forks and past maintenance.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use ferryline_protocol::{Commit, CommitId, CommitKind, ErrorCode, Refs, TableDef, When};
use futures::future::join_all;

use super::times::expired_at;
use super::{BranchFilter, may_show};
use crate::error::{Error, Result};
use crate::state::catalog::{commit_at, first_past, slots};
use crate::state::commits::state_at;
use crate::state::snapshot::Snapshot;

const READAHEAD: usize = 64;

/// Which commits a page of the log is to hold.
#[derive(Default)]
pub struct LogFilter {
    /// Only those that led to this one.
    pub before: Option<CommitId>,
    /// Only those from then on.
    pub since: Option<When>,
    /// Only those up to then.
    pub until: Option<When>,
    /// Only those with a write of this author.
    pub author: Option<String>,
    /// Only those that changed this type, under whatever name it had then.
    pub type_name: Option<String>,
    /// It ends with the first commit that was made on a branch for which this does not hold.
    pub only: Option<Box<BranchFilter>>,
}

/// Up to `limit` of the commits that led to this state. It ends where cleanup has removed the
/// history, unless the filter names a time from before that.
pub async fn read_log(
    snapshot: &Snapshot,
    filter: &LogFilter,
    limit: usize,
) -> Result<Vec<Commit>> {
    let engine = snapshot.engine();
    let [since, until] =
        [filter.since, filter.until].map(|when| Some(when?.time(engine.clock.now())));
    let mut walk = Ancestors::start(snapshot, filter, until).await?;
    let mut trail = filter
        .type_name
        .as_deref()
        .map(|name| TypeTrail::new(snapshot, name));
    let mut log = Vec::new();
    while let Some(id) = walk.next.filter(|_| log.len() < limit) {
        let wanted = if filter.author.is_some() || trail.is_some() {
            READAHEAD
        } else {
            limit - log.len()
        };
        let commit = match (walk.take(id, wanted).await, since) {
            (Err(error), Some(since)) if error.code() == ErrorCode::Expired => {
                return Err(expired_at(engine, id.life(), since));
            }
            (Err(error), _)
                if error.code() == ErrorCode::Expired && id != snapshot.projection().head() =>
            {
                break;
            }
            (commit, _) => commit?,
        };
        if since.is_some_and(|since| commit.time < since) {
            break;
        }
        let has_the_type = match &mut trail {
            Some(trail) => trail.is_changed_by(&commit).await?,
            None => true,
        };
        let has_the_author = filter
            .author
            .as_ref()
            .is_none_or(|author| commit.authors.contains_key(author));
        log.extend((has_the_type && has_the_author).then_some(commit));
    }
    // A misspelt name must not pass for a type that nobody has changed.
    if let Some(trail) =
        trail.filter(|trail| !trail.was_seen && filter.before.is_none() && limit > 0)
    {
        snapshot.projection().tables().named(&trail.name)?;
    }
    Ok(log)
}

/// A chain of first parents.
struct Ancestors<'a> {
    snapshot: &'a Snapshot,
    only: Option<&'a BranchFilter>,
    next: Option<CommitId>,
    /// A commit's parent is usually just before it, so the versions there are read together.
    read: VecDeque<Commit>,
    visited: HashSet<CommitId>,
}

impl<'a> Ancestors<'a> {
    async fn start(
        snapshot: &'a Snapshot,
        filter: &'a LogFilter,
        until: Option<DateTime<Utc>>,
    ) -> Result<Self> {
        let only = filter.only.as_deref();
        let mut next = match filter.before {
            None => Some(snapshot.projection().head()),
            Some(before) => find_ancestor(snapshot, before)
                .await?
                .parents
                .first()
                .copied(),
        };
        if let Some((newest, until)) = next.zip(until) {
            next = newest_until(snapshot, newest, until, only).await?;
        }
        Ok(Self {
            snapshot,
            only,
            next,
            read: VecDeque::new(),
            visited: HashSet::new(),
        })
    }

    /// The commit `id`, which is the next. About `wanted` of them are still to come.
    async fn take(&mut self, id: CommitId, wanted: usize) -> Result<Commit> {
        let storage = &self.snapshot.engine().storage;
        let is_retained = self
            .snapshot
            .engine()
            .registry
            .known()
            .refs
            .locate(id)
            .is_some();
        let read = std::iter::from_fn(|| self.read.pop_front())
            .find(|commit| commit.id == id && is_retained);
        let is_last = read.is_none() && !may_show(self.snapshot.engine(), self.only, id).await?;
        let commit = match read {
            Some(commit) => Some(commit),
            None => {
                self.read = commits_up_to(self.snapshot, id, wanted).await?.into();
                self.read
                    .pop_front()
                    .filter(|commit| commit.id == id && self.visited.insert(id))
            }
        };
        let commit = commit.ok_or_else(|| {
            Error::corrupt(
                slots(storage, id.life()).path(id.version()),
                "it holds another commit",
            )
        })?;
        self.next = commit.parents.first().copied().filter(|_| !is_last);
        Ok(commit)
    }
}

/// The newest of `newest` and its first parents that was made by `time`. It searches one life after another.
async fn newest_until(
    snapshot: &Snapshot,
    mut newest: CommitId,
    time: DateTime<Utc>,
    only: Option<&BranchFilter>,
) -> Result<Option<CommitId>> {
    let engine = snapshot.engine();
    loop {
        let life = newest.life();
        let commit = |version| commit_at(&engine.storage, life, version);
        let search = async |floor: Option<u64>| {
            let oldest = floor.unwrap_or(u64::MAX).min(newest.version());
            let is_later = async |version| Ok(commit(version).await?.time > time);
            let first_later = first_past(oldest..newest.version() + 1, is_later).await?;
            commit((first_later - 1).max(oldest)).await
        };
        let passed = |error: Error| {
            if error.code() == ErrorCode::Expired {
                expired_at(engine, life, time)
            } else {
                error
            }
        };
        let own = commits_up_to(snapshot, newest, 1).await.map_err(passed)?;
        if !may_show(engine, only, newest).await? {
            return Ok(Some(newest).filter(|_| own[0].time <= time));
        }
        let found = engine
            .registry
            .read_under_floors(|refs| refs.floor_version(life), search)
            .await?;
        match found.parents.first() {
            _ if found.time <= time => return Ok(Some(found.head()?)),
            Some(parent) => newest = *parent,
            None => return Ok(None),
        }
    }
}

/// One type, followed backwards through its renames.
struct TypeTrail<'a> {
    snapshot: &'a Snapshot,
    /// Absent if the snapshot has no such type. Any that once had the name then counts.
    table: Option<Arc<TableDef>>,
    name: String,
    /// Whether `name` is the table's name at the next commit too. Only a change to the schema renames.
    is_current: bool,
    was_seen: bool,
}

impl<'a> TypeTrail<'a> {
    fn new(snapshot: &'a Snapshot, name: &str) -> Self {
        let table = snapshot.projection().tables().named(name).ok().cloned();
        Self {
            snapshot,
            table,
            name: name.to_owned(),
            is_current: false,
            was_seen: false,
        }
    }

    async fn is_changed_by(&mut self, commit: &Commit) -> Result<bool> {
        if let Some(table) = self.table.as_ref().filter(|_| !self.is_current) {
            let state = state_at(self.snapshot, commit.id).await?;
            self.name = state
                .projection()
                .tables()
                .counterpart(table)
                .map_or("", |then| then.name())
                .to_owned();
        }
        self.is_current = commit.kind == CommitKind::Write;
        let is_changed = commit.types.contains(&self.name);
        self.was_seen |= is_changed || self.table.is_some();
        Ok(is_changed)
    }
}

/// A commit that has not expired, and some of the versions before it.
async fn commits_up_to(snapshot: &Snapshot, id: CommitId, limit: usize) -> Result<Vec<Commit>> {
    let (engine, storage) = (snapshot.engine(), &snapshot.engine().storage);
    let require = |refs: &Refs| {
        let expired = || refs.floors.expired(id.life(), format_args!("commit {id}"));
        refs.locate(id).ok_or_else(expired)
    };
    require(&engine.registry.known().refs)?;
    let floor = engine
        .registry
        .known()
        .refs
        .floor_version(id.life())
        .unwrap_or(u64::MAX);
    let earlier = (floor..id.version())
        .rev()
        .take(limit.clamp(1, READAHEAD) - 1);
    let versions = std::iter::once(id.version()).chain(earlier);
    let mut read = join_all(versions.map(|version| commit_at(storage, id.life(), version)))
        .await
        .into_iter();
    // An earlier version that fails is read again if its turn comes, and is judged then.
    let commits = read
        .next()
        .into_iter()
        .chain(read.take_while(Result::is_ok))
        .collect();
    (engine.registry)
        .judge(commits, |refs| require(refs).map(drop))
        .await
}

async fn find_ancestor(snapshot: &Snapshot, id: CommitId) -> Result<Commit> {
    let mut found = None;
    if snapshot.projection().descends_from(id) {
        found = commits_up_to(snapshot, id, 1).await?.pop();
    }
    found.filter(|commit| commit.id == id).ok_or_else(|| {
        Error::new(
            ErrorCode::NotFound,
            format!("commit {id} is not in this history"),
        )
        .with_hint("give the last commit of the previous page, on the same branch")
    })
}
