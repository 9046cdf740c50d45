//! Undoing a commit's rows: a merge whose base is the commit, and whose source is its first parent.

use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{
    Combining, Commit, CommitId, CommitKind, ErrorCode, Key, Pairing, TableId, Take, TypeChange,
    TypePair, type_changes,
};
use serde_json::json;

use super::{Commits, MergeOptions, RowMerge, Rules};
use crate::error::{Error, Result};
use crate::query::history::Writers;
use crate::state::commits::{expired, find_in_slot, not_there_yet, open_retained};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::write::prepare::Draft;

/// The most authors that an error's message names. Its `writes` has every write.
const NAMED_AUTHORS: usize = 8;

/// Which of a commit's writes to undo.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub enum Undo {
    /// Its only one. A commit of several is refused.
    #[default]
    TheWrite,
    /// All of them.
    All,
    /// Those of one author.
    Author(String),
}

/// A revert that can be prepared at one state of its branch after another.
pub struct RevertPlan {
    /// The commit's first parent, and the commit.
    states: [Snapshot; 2],
    /// Absent if no other author has a write in it.
    only: Option<String>,
    options: MergeOptions,
    rows: RowMerge,
}

impl RevertPlan {
    /// Reads the commit, which must change rows alone, and its parent.
    pub async fn new(
        engine: &Arc<Engine>,
        id: CommitId,
        undo: &Undo,
        options: MergeOptions,
    ) -> Result<Self> {
        let (commit, state) =
            futures::try_join!(find_in_slot(engine, id), open_retained(engine, id))
                .map_err(not_there_yet)?;
        if !commit.kind.moves_the_head() {
            return Err(Error::invalid(format!("commit {id} changed no row"))
                .with_hint("give one that the log lists"));
        }
        let before = open_retained(
            engine,
            *commit
                .parents
                .first()
                .ok_or_else(|| changed_the_schema(commit.id))?,
        )
        .await?;
        if type_changes(before.projection(), state.projection())
            .iter()
            .any(|change| change.schema_changed)
        {
            return Err(changed_the_schema(commit.id));
        }
        let only = chosen_author(&commit, undo)?;
        // Only a commit's own version says who wrote what.
        let after = match only {
            None => state,
            Some(_) if engine.registry.known().refs.floors.spans(commit.id) => {
                Snapshot::of_version(engine, commit.id.life(), commit.id.version()).await?
            }
            Some(_) => return Err(expired(&engine.registry.known().refs, commit.id)),
        };
        Ok(Self {
            states: [before, after],
            only,
            options,
            rows: RowMerge::default(),
        })
    }

    /// The commit that it undoes.
    fn commit(&self) -> CommitId {
        self.states[1].projection().head()
    }

    /// Makes the revert in a draft. Returns each type that it changes, with how many rows.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(&mut self, draft: &mut Draft) -> Result<Vec<(String, u64)>> {
        let (target, [before, after]) = (&draft.snapshot.clone(), &self.states);
        if !target.projection().descends_from(self.commit()) {
            // Another process may have made it, or merged it, since this one last looked.
            draft.read_head();
            let message = format!(
                "commit {} is not in the history of this branch",
                self.commit()
            );
            return Err(Error::new(ErrorCode::NotFound, message)
                .with_hint("revert it on a branch whose log has it, or that has merged it"));
        }
        let tables = target.projection().tables().clone();
        // A type that has been dropped since has no rows to undo.
        let pair = |change: TypeChange| {
            let now = tables
                .counterpart(after.projection().tables().get(change.id)?)?
                .id;
            Some(TypePair {
                id: now,
                take: Take::Both,
                source: Some(change.id),
                target: Some(now),
                bases: vec![Some(change.id)],
                dropped: Default::default(),
            })
        };
        let types = type_changes(before.projection(), after.projection())
            .into_iter()
            .filter_map(pair)
            .collect();
        let (pairing, only) = (Pairing { tables, types }, self.only.as_deref());
        let rules = Rules {
            purpose: Combining::Revert,
            options: self.options,
            only,
        };
        let commits = Commits {
            bases: vec![after.clone()],
            source: before,
            target,
            rules,
        };
        commits
            .explain(self.rows.apply(&commits, &pairing, draft).await)
            .await?;
        if self.options.dry_run {
            draft.skip_commit();
        }
        let changed = |pair: &TypePair| {
            Some((
                pairing.tables.get(pair.id)?.name().to_owned(),
                self.rows.merged.get(&pair.id)?.len(),
            ))
        };
        Ok(pairing
            .types
            .iter()
            .filter_map(changed)
            .filter(|(_, rows)| *rows > 0)
            .collect())
    }
}

/// `None` for all the commit's rows.
fn chosen_author(commit: &Commit, undo: &Undo) -> Result<Option<String>> {
    let (code, fault, hint) = match undo {
        Undo::All => return Ok(None),
        _ if commit.kind != CommitKind::Write => {
            let message = format!(
                "commit {} is a {}, which may hold anyone's writes",
                commit.id,
                commit.kind.as_str()
            );
            return Err(Error::invalid(message).with_hint(
                "pass `all` to undo the whole of it, or revert the write that `history` shows",
            ));
        }
        Undo::TheWrite if commit.writes <= 1 => return Ok(None),
        Undo::Author(author) if commit.authors.contains_key(author) => {
            return Ok((commit.authors.len() > 1).then(|| author.clone()));
        }
        Undo::TheWrite => (
            ErrorCode::Invalid,
            format!("holds {} writes", commit.writes),
            "pass `only_author` to undo one author's, or `all`",
        ),
        Undo::Author(author) => (
            ErrorCode::NotFound,
            format!("has no write of {}", quoted(author)),
            "name one of its authors",
        ),
    };
    let mut authors = Vec::from_iter(
        commit
            .authors
            .iter()
            .take(NAMED_AUTHORS)
            .map(|(author, writes)| format!("{writes} by {}", quoted(author))),
    );
    authors.extend((commit.authors.len() > NAMED_AUTHORS).then(|| "and more".to_owned()));
    let message = format!("commit {} {fault}: {}", commit.id, authors.join(", "));
    Err(Error::new(code, message)
        .with_hint(hint)
        .with("writes", json!(commit.by)))
}

fn changed_the_schema(commit: CommitId) -> Error {
    Error::invalid(format!(
        "commit {commit} changed the schema, and a revert only undoes rows"
    ))
    .with_hint("apply the earlier schema, or restore the commit before it")
}

/// One author's part in one table's rows in one commit.
pub struct Authored {
    writers: Writers,
    /// For each position in the commit's `by`, whether it is that author's.
    is_own: Vec<bool>,
}

/// How many of the writes to a row were one author's.
#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    None,
    Part,
    All,
}

impl Authored {
    pub async fn of(commit: &Snapshot, table: TableId, author: &str) -> Result<Self> {
        let unknown = || {
            Error::new(
                ErrorCode::Unsupported,
                "that commit is of format 1, which does not say which author wrote which rows",
            )
            .with_hint("pass `all` to undo every write in it")
        };
        let is_own = commit
            .projection()
            .commit()
            .by
            .iter()
            .map(|by| by.author == author)
            .collect();
        Ok(Self {
            writers: Writers::of(commit, table).await?.ok_or_else(unknown)?,
            is_own,
        })
    }

    pub fn share_of(&self, key: Key<'_>) -> Share {
        let writes = self.writers.of_key(key);
        match writes
            .iter()
            .filter(|by| self.is_own.get(**by as usize) == Some(&true))
            .count()
        {
            0 => Share::None,
            own if own == writes.len() => Share::All,
            _ => Share::Part,
        }
    }
}
