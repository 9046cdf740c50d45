//! The history of one row, through forks and merges.
//!
//! Each life's versions are passed newest first. A table is opened only where its content changed,
//! and a row is read only where its place did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use ferryline_formats::values::KeyList;
use ferryline_protocol::{
    CommitId, CommitKind, ErrorCode, LifeId, Projection, RowHistory, RowRevision, TableDef, When,
};
use futures::{StreamExt, stream, try_join};
use serde_json::Value;

use super::credits::credit_in;
use super::page::{Page, change_of};
use super::{BranchFilter, Version, may_show};
use crate::error::{Error, Result};
use crate::state::commits::open_retained;
use crate::state::snapshot::Snapshot;
use crate::tables::table::Address;

const PARALLEL_COMMITS: usize = 32;
/// The most commits that are searched before the other lives have their turn.
const MAX_STEP: usize = 64;

/// Up to `limit` of the changes to the row with this key that led to `snapshot`.
#[tracing::instrument(name = "history", level = "debug", skip_all)]
pub async fn row_history(
    snapshot: &Snapshot,
    type_name: &str,
    key: Value,
    limit: usize,
    since: Option<When>,
    only: Option<&BranchFilter>,
) -> Result<RowHistory> {
    let table = snapshot.projection().tables().named(type_name)?.clone();
    let mut room = Page::new(limit, snapshot.engine())?;
    let mut search = Search {
        row: Row {
            key: KeyList::from_json(&table, &[key])?,
            table,
        },
        only,
        pending: BTreeMap::new(),
        queued: 0,
        reached: HashMap::new(),
        history: RowHistory::default(),
    };
    search
        .enter(snapshot.clone(), DateTime::<Utc>::MAX_UTC)
        .await?;
    let since = since.map(|since| since.time(snapshot.engine().clock.now()));
    while let Some(((Reverse(time), _), next)) = search.pending.pop_first()
        && since.is_none_or(|since| time >= since)
    {
        match next {
            Pending::Stretch(stretch) => search.step(stretch, time, limit).await?,
            Pending::Found(revision) if room.take(&revision).await? => {
                search.history.changes.push(*revision)
            }
            Pending::Found(_) => search.history.more = true,
        }
        if room.is_full() {
            search.history.more |= !search.pending.is_empty();
            break;
        }
    }
    Ok(search.history)
}

struct Search<'a> {
    row: Row,
    only: Option<&'a BranchFilter>,
    /// Newest first, and at one time in the order in which they were found.
    pending: BTreeMap<(Reverse<DateTime<Utc>>, u64), Pending>,
    queued: u64,
    /// For each life, the version up to which it is in some stretch.
    reached: HashMap<LifeId, u64>,
    history: RowHistory,
}

enum Pending {
    Found(Box<RowRevision>),
    Stretch(Stretch),
}

/// The versions of one life that are still to be searched.
struct Stretch {
    newest: Snapshot,
    /// They are all above this one.
    above: u64,
}

impl Search<'_> {
    /// No later than `latest`, so that a wrong clock cannot put a commit ahead of its successor.
    fn queue(
        &mut self,
        time: DateTime<Utc>,
        latest: DateTime<Utc>,
        pending: Pending,
    ) -> DateTime<Utc> {
        self.queued += 1;
        self.pending
            .insert((Reverse(time.min(latest)), self.queued), pending);
        time.min(latest)
    }

    /// Queues whatever of this state's life no other path has led to.
    async fn enter(&mut self, newest: Snapshot, latest: DateTime<Utc>) -> Result<()> {
        let commit = newest.projection().commit().clone();
        let above = self.reached.get(&commit.id.life()).copied().unwrap_or(0);
        if above < commit.id.version() && may_show(newest.engine(), self.only, commit.id).await? {
            self.reached.insert(commit.id.life(), commit.id.version());
            self.queue(
                commit.time,
                latest,
                Pending::Stretch(Stretch { newest, above }),
            );
        }
        Ok(())
    }

    /// Goes on at the parent of a fork, or the source of a merge.
    async fn enter_at(
        &mut self,
        from: &Snapshot,
        parent: CommitId,
        latest: DateTime<Utc>,
    ) -> Result<()> {
        if may_show(from.engine(), self.only, parent).await?
            && let Some(state) = self.unless_expired(open_retained(from.engine(), parent).await)?
        {
            self.enter(state, latest).await?;
        }
        Ok(())
    }

    fn unless_expired<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.code() == ErrorCode::Expired => {
                self.history.expired = true;
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Searches a stretch's newest commits, and queues the rest of it.
    async fn step(
        &mut self,
        Stretch { newest, above }: Stretch,
        mut latest: DateTime<Utc>,
        limit: usize,
    ) -> Result<()> {
        let (mut changed, mut rest) = (Vec::new(), Some(newest));
        for _ in 0..MAX_STEP {
            let Some(after) = rest.take_if(|_| changed.len() < limit) else {
                break;
            };
            let Some(before) = self.predecessor(&after, latest).await? else {
                break;
            };
            let (was, is) = (before.projection(), after.projection());
            let has_begun = self.row.table_in(was).is_none()
                && self.row.table_in(is).is_some()
                && is.commit().kind != CommitKind::Restore;
            rest = (was.version() > above && !has_begun).then(|| before.clone());
            changed.extend(self.row.may_differ(was, is).then_some([before, after]));
        }
        let compared = Vec::from_iter(changed.iter().map(|states| self.row.revision(states)));
        let compared: Vec<_> = stream::iter(compared)
            .buffered(PARALLEL_COMMITS)
            .collect()
            .await;
        for (revision, [before, after]) in compared.into_iter().zip(&changed) {
            let Some(revision) = self.unless_expired(before.explain(revision).await)? else {
                return Ok(());
            };
            let Some(revision) = revision else { continue };
            latest = self.queue(revision.time, latest, Pending::Found(Box::new(revision)));
            if let Some(source) = after.projection().commit().parents.get(1) {
                self.enter_at(after, *source, latest).await?;
            }
        }
        if let Some(newest) = rest {
            self.queue(
                newest.projection().commit().time,
                latest,
                Pending::Stretch(Stretch { newest, above }),
            );
        }
        Ok(())
    }

    /// The state before this one in its life, unless that starts here or cleanup has removed it.
    async fn predecessor(
        &mut self,
        state: &Snapshot,
        latest: DateTime<Utc>,
    ) -> Result<Option<Snapshot>> {
        let (commit, registry) = (state.projection().commit(), &state.engine().registry);
        let (life, earlier) = (commit.id.life(), commit.id.version() - 1);
        let is_kept = |floor: Option<u64>| floor.is_some_and(|floor| floor <= earlier);
        if is_kept(registry.known().refs.floor_version(life)) {
            match state.earlier(earlier).await {
                Err(error)
                    if error.is_missing()
                        && !is_kept(registry.current().await?.refs.floor_version(life)) => {}
                before => return before.map(Some),
            }
        }
        match commit.parents.first() {
            Some(parent) if parent.life() != life && !commit.kind.moves_the_head() => {
                self.enter_at(state, *parent, latest).await?
            }
            parent => self.history.expired |= parent.is_some(),
        }
        Ok(None)
    }
}

/// The row that is searched for. A table's key never changes its types.
struct Row {
    table: Arc<TableDef>,
    key: KeyList,
}

impl Row {
    fn table_in<'a>(&self, state: &'a Projection) -> Option<&'a Arc<TableDef>> {
        state.tables().counterpart(&self.table)
    }

    fn may_differ(&self, before: &Projection, after: &Projection) -> bool {
        let content = |state: &Projection| state.content(self.table_in(state)?.id);
        content(before) != content(after)
    }

    async fn find(&self, state: &Snapshot) -> Result<(Option<Version>, Option<Address>)> {
        let Some(version) = Version::find(
            state,
            self.table_in(state.projection()).map(|table| table.id),
        )
        .await?
        else {
            return Ok((None, None));
        };
        let row = version
            .table
            .finder(&version.files)
            .find(self.key.key(0))
            .await?;
        Ok((Some(version), row))
    }

    async fn revision(&self, [before, after]: &[Snapshot; 2]) -> Result<Option<RowRevision>> {
        let ((old, was), (new, is)) = try_join!(self.find(before), self.find(after))?;
        let place = |version: &Option<Version>, row: Option<Address>| {
            Some((version.as_ref()?.file(row?).id, row?.offset))
        };
        let commit = after.projection().commit();
        // A change to the schema may change a row's values where it lies.
        if place(&old, was) == place(&new, is) && (commit.kind == CommitKind::Write || is.is_none())
        {
            return Ok(None);
        }
        let table = new
            .iter()
            .chain(&old)
            .next()
            .ok_or_else(|| Error::internal("a row has no table"))?
            .def()
            .id;
        let Some(mut change) = change_of(self.table.name(), [old, new], [was, is]).await? else {
            return Ok(None);
        };
        let shared_with = credit_in(after, table, self.key.key(0), &mut change).await?;
        Ok(Some(RowRevision::new(commit, change, shared_with)))
    }
}
