//! Reads what the store says happened, through the public API.

use std::collections::{BTreeMap, HashSet};

use ferryline_actors::Store;
use ferryline_protocol::{Commit, CommitId, Error, ErrorCode, MAIN, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::model::{Cell, Delta, Key, State};
use crate::history::{Record, Told};
use crate::rows::{Payloads, Row, Table};

const PARALLEL_READS: usize = 16;

/// A commit that moves a head.
#[derive(Debug, Clone)]
pub struct Step {
    pub id: CommitId,
    pub parents: Vec<CommitId>,
    /// The operations that its messages name, in admission order.
    pub named: Vec<u64>,
    pub delta: Delta,
}

#[derive(Debug, Clone)]
pub struct Head {
    pub branch: String,
    pub commit: CommitId,
    pub rows: Vec<(Key, Cell)>,
}

impl Head {
    pub fn is_at(&self, state: &State) -> bool {
        Table::ALL
            .iter()
            .flat_map(|table| state.rows(*table))
            .eq(self.rows.iter().copied())
    }
}

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// Parents come first.
    pub steps: Vec<Step>,
    pub heads: Vec<Head>,
    pub fragments: u64,
}

impl Evidence {
    pub async fn gather(
        store: &Store,
        archive: &Store,
        records: &[Record],
        payloads: Payloads,
    ) -> Result<Self> {
        let mut heads = Vec::new();
        for branch in store.branches("").await? {
            heads.push(read_head(store, branch.name, payloads).await?);
        }
        let named = records.iter().flat_map(|record| match &record.told {
            Told::Done(commit, _) | Told::HandedOut(commit, _) => vec![*commit],
            Told::Merged(commit, source) => vec![*commit, *source],
            Told::InDoubt(commits) | Told::Traced(_, commits, _) => commits.clone(),
            _ => Vec::new(),
        });
        let commits =
            find_commits(archive, named.chain(heads.iter().map(|head| head.commit))).await?;
        let steps = Vec::from_iter(
            parents_first(commits)
                .into_iter()
                .map(|commit| read_step(archive, commit, payloads)),
        );
        let tables = store.branch(MAIN).snapshot().await?.tables().await?;
        Ok(Self {
            steps: stream::iter(steps)
                .buffered(PARALLEL_READS)
                .try_collect()
                .await?,
            heads,
            fragments: tables.iter().map(|table| table.fragments).sum(),
        })
    }
}

/// Those that exist and move a head, and all their ancestors.
async fn find_commits(
    store: &Store,
    named: impl Iterator<Item = CommitId>,
) -> Result<BTreeMap<CommitId, Commit>> {
    let (mut seen, mut found) = (HashSet::new(), BTreeMap::new());
    let mut wanted = Vec::from_iter(named.filter(|id| seen.insert(*id)));
    while !wanted.is_empty() {
        let lookups = Vec::from_iter(wanted.drain(..).map(|id| store.commit(id)));
        for lookup in stream::iter(lookups)
            .buffered(PARALLEL_READS)
            .collect::<Vec<_>>()
            .await
        {
            match lookup {
                Err(error) if error.code() == ErrorCode::NotFound => {}
                lookup => {
                    let commit = lookup?;
                    wanted.extend(commit.parents.iter().filter(|id| seen.insert(**id)));
                    found.extend(commit.kind.moves_the_head().then_some((commit.id, commit)));
                }
            }
        }
    }
    Ok(found)
}

fn parents_first(mut commits: BTreeMap<CommitId, Commit>) -> Vec<Commit> {
    let (mut ordered, mut path) = (Vec::new(), Vec::<Commit>::new());
    while let Some(commit) = path.pop().or_else(|| Some(commits.pop_first()?.1)) {
        match commit
            .parents
            .iter()
            .find_map(|parent| commits.remove(parent))
        {
            Some(parent) => path.extend([commit, parent]),
            None => ordered.push(commit),
        }
    }
    ordered
}

async fn read_step(store: &Store, commit: Commit, payloads: Payloads) -> Result<Step> {
    let mut delta = Delta::new();
    let mut page = commit
        .parents
        .first()
        .map(|parent| store.diff(parent, commit.id));
    while let Some(diff) = page {
        let rows = diff.limit(1 << 16).rows().await?;
        for change in rows.changes {
            let table = Table::ALL
                .into_iter()
                .find(|table| table.name() == change.type_name);
            let table = table.ok_or_else(|| Error::internal("a type that no workload has"))?;
            let read = |image: Option<serde_json::Value>| {
                let row = image
                    .map(serde_json::from_value)
                    .transpose()
                    .map_err(Error::internal)?;
                Ok::<_, Error>(row.map(|row| entry(table, &row, payloads)))
            };
            let (before, after) = (read(change.before)?, read(change.after)?);
            delta.extend(
                before
                    .or(after)
                    .map(|(key, _)| (key, after.map(|(_, cell)| cell))),
            );
        }
        page = rows
            .next
            .map(|next| store.diff(rows.from_commit_id, commit.id).cursor(next));
    }
    let named = commit
        .messages
        .iter()
        .filter_map(|message| message.parse().ok())
        .collect();
    Ok(Step {
        id: commit.id,
        parents: commit.parents,
        named,
        delta,
    })
}

pub async fn read_head(store: &Store, branch: String, payloads: Payloads) -> Result<Head> {
    let (snapshot, mut rows) = (store.branch(&branch).snapshot().await?, Vec::new());
    for table in Table::ALL {
        let stored = snapshot
            .sql(&format!("SELECT * FROM {}", table.name()))
            .await?
            .rows::<Row>()?;
        rows.extend(stored.iter().map(|row| entry(table, row, payloads)));
    }
    rows.sort_by_key(|(key, _)| *key);
    Ok(Head {
        branch,
        commit: snapshot.commit(),
        rows,
    })
}

pub fn entry(table: Table, row: &Row, payloads: Payloads) -> (Key, Cell) {
    let key = (table, row.id.or(row.src).unwrap_or(0), row.dst.unwrap_or(0));
    (
        key,
        Cell {
            value: row.value.unwrap_or(0),
            stamp: row.stamp(payloads),
        },
    )
}
