//! Finds the write that last changed each row of a difference.

use std::collections::BTreeSet;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Commit, CommitId, Credit, Key, RowChange, TableId};

use super::Writers;
use crate::error::Result;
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
            false => Writers::of(state, table).await?,
        };
        if let Some(listed) = &listed {
            open.retain_mut(|(key, change)| {
                let by = listed
                    .of_key(*key)
                    .last()
                    .and_then(|by| commit.by.get(*by as usize));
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

/// Credits a row that this one commit changed, and returns its other authors there.
pub async fn credit_in(
    state: &Snapshot,
    table: TableId,
    key: Key<'_>,
    change: &mut RowChange,
) -> Result<Vec<String>> {
    let commit = state.projection().commit();
    let writers = match commit.by.len() {
        0 | 1 => None,
        _ => Writers::of(state, table).await?,
    };
    let writes = writers
        .map(|writers| writers.of_key(key))
        .unwrap_or_default();
    let credits = Vec::from_iter(writes.iter().filter_map(|by| commit.by.get(*by as usize)));
    match credits.last() {
        Some(last) => set(change, last, true),
        None => credit_the_commit(change, commit),
    }
    let others = credits
        .iter()
        .map(|by| &by.author)
        .filter(|author| change.author.as_ref() != Some(author));
    Ok(BTreeSet::from_iter(others).into_iter().cloned().collect())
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
