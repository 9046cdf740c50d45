//! Finds the write that last changed each row of a difference.

use std::collections::HashMap;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Commit, CommitId, Credit, GroupId, Key, RowChange, TableId};

use crate::error::Result;
use crate::state::catalog::Authorship;
use crate::state::snapshot::Snapshot;

/// The most versions that are looked through. Older changes are credited to nobody.
const MAX_VERSIONS: u64 = 64;

/// Credits `changes`, which are rows of one table that differ between two states and have these keys.
pub async fn credit(
    [from, to]: [&Snapshot; 2],
    table: TableId,
    keys: &KeyList,
    changes: &mut [RowChange],
) -> Result<()> {
    let (states, are_all) = match states_that_changed([from, to], table).await {
        // A cleanup may take the commits between two that it keeps.
        Err(error) if error.is_missing() => return Ok(()),
        found => found?,
    };
    let mut open: Vec<(Key<'_>, &mut RowChange)> = keys.keys().zip(changes).collect();
    for (position, state) in states.iter().enumerate().rev() {
        let commit = state.projection().commit();
        // The oldest has changed every row that no later one did.
        let is_oldest = position == 0 && are_all;
        let listed = match is_oldest && commit.by.len() <= 1 {
            true => None,
            false => authorship(state, table).await?,
        };
        if let Some(listed) = &listed {
            let writers = writers(state, listed, open.iter().map(|(key, _)| *key)).await?;
            let mut writers = writers.into_iter();
            open.retain_mut(|(_, change)| {
                let by = writers
                    .next()
                    .flatten()
                    .and_then(|by| commit.by.get(by as usize));
                by.inspect(|by| set(change, by, true)).is_none()
            });
        }
        if is_oldest {
            (open.iter_mut()).for_each(|(_, change)| credit_the_commit(change, commit));
        }
        if open.is_empty() || listed.is_none_or(|listed| listed.has_unlisted) {
            break;
        }
    }
    Ok(())
}

/// The states on the branch of `to` at which the table's rows changed since the two parted, oldest
/// first, and whether they account for the whole difference.
async fn states_that_changed(
    [from, to]: [&Snapshot; 2],
    table: TableId,
) -> Result<(Vec<Snapshot>, bool)> {
    let (before, after) = (from.projection(), to.projection());
    let parted = match before.life() == after.life() {
        true => before.version(),
        false => (before.lineage().newest_in(after.life())).map_or(1, CommitId::version),
    };
    let refs = &to.engine().registry.known().refs;
    let floor = refs.floor_version(after.life()).unwrap_or(u64::MAX);
    let oldest = (after.version().saturating_sub(MAX_VERSIONS)).max(parted);
    let mut states = Vec::new();
    // Reading one state caches all since its checkpoint. In format 1, each would be read by itself.
    for version in (oldest..=after.version()).rev() {
        let is_past_format_2 = |last: &Snapshot| last.projection().checkpoint() == 0;
        if (after.life(), version) == (before.life(), before.version()) {
            states.push(from.clone());
        } else if version >= floor && !states.last().is_some_and(is_past_format_2) {
            states.push(to.earlier(version).await?);
        } else {
            break;
        }
    }
    let mut content = (states.pop()).and_then(|start| start.projection().content(table));
    let (are_all, mut changed) = (content == before.content(table), Vec::new());
    for state in states.into_iter().rev() {
        let now = state.projection().content(table);
        changed.extend((std::mem::replace(&mut content, now) != now).then_some(state));
    }
    Ok((changed, are_all))
}

/// `None` where a commit does not list who changed what: in format 1, or if it only adopts the table.
async fn authorship(state: &Snapshot, table: TableId) -> Result<Option<Authorship>> {
    let own = state.projection();
    if own.checkpoint() == 0 {
        return Ok(None);
    }
    let version = state
        .engine()
        .catalogs
        .version(own.life(), own.version())
        .await?;
    Ok(version
        .authorship
        .iter()
        .find(|listed| listed.table == table.0)
        .cloned())
}

/// For each key, the last of the commit's writes that put or deleted it.
async fn writers<'k>(
    state: &Snapshot,
    listed: &Authorship,
    keys: impl Iterator<Item = Key<'k>> + Clone,
) -> Result<Vec<Option<u32>>> {
    let deletes = listed.deletes.iter();
    let deleted: HashMap<&[u8], u32> = (deletes
        .flat_map(|deletes| deletes.keys.iter().map(|key| (&key[..], deletes.by))))
    .collect();
    let mut writers = Vec::from_iter(keys.clone().map(|key| deleted.get(key.bytes()).copied()));
    let table = state.table(TableId(listed.table)).await?;
    for runs in listed
        .puts
        .chunk_by(|one, next| one.fragment == next.fragment)
    {
        let Some(position) = table.position(runs[0].fragment) else {
            continue;
        };
        let file = &table.fragments[position].file;
        let index = state
            .files()
            .index(&table.layout, file, table.layout.columns_of(GroupId::KEY))
            .await?;
        let ends = Vec::from_iter(runs.iter().scan(0u32, |end, run| {
            *end = end.saturating_add(run.rows);
            Some(*end)
        }));
        for (key, writer) in keys.clone().zip(&mut writers) {
            let run = |offset| runs.get(ends.partition_point(|end| *end <= offset));
            *writer = index
                .holders(key)
                .filter_map(run)
                .map(|run| run.by)
                .max()
                .max(*writer);
        }
    }
    Ok(writers)
}

/// With what all the commit's writes have in common.
fn credit_the_commit(change: &mut RowChange, commit: &Commit) {
    if let Some(first) = commit.by.first().filter(|_| commit.authors.len() == 1) {
        set(change, first, commit.by.len() == 1);
    }
}

fn set(change: &mut RowChange, by: &Credit, with_message: bool) {
    change.author = Some(by.author.clone());
    change.message = by.message.clone().filter(|_| with_message);
}
