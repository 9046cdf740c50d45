//! A commit's own row: what it did, and who wrote it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{CommitId, Error, Result};

/// What a commit did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CommitKind {
    /// Created the store.
    Init,
    /// Published a batch of writes.
    Write,
    /// Changed no row: it rearranged files, recorded idempotency keys, or filled a slot.
    Maintenance,
    /// Changed the schema.
    Schema,
    /// Took in its second parent.
    Merge,
    /// Gave its branch the content of another commit.
    Restore,
    /// Began a branch at its parent.
    Fork,
    /// Deleted its branch. Nothing follows it.
    Tombstone,
}

impl CommitKind {
    /// The kind as it appears in JSON and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Write => "write",
            Self::Maintenance => "maintenance",
            Self::Schema => "schema",
            Self::Merge => "merge",
            Self::Restore => "restore",
            Self::Fork => "fork",
            Self::Tombstone => "tombstone",
        }
    }

    /// Whether such a commit becomes the head, and so shows in the log.
    pub fn moves_the_head(self) -> bool {
        !matches!(self, Self::Maintenance | Self::Fork | Self::Tombstone)
    }
}

/// One commit, as the log shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Commit {
    /// Its id.
    pub id: CommitId,
    /// What it did.
    pub kind: CommitKind,
    /// Its place among its branch's own commits, from 1. Maintenance repeats the number before it.
    pub number: u64,
    /// The head that it was made on, and for a merge the source's. Empty for a store's first commit.
    pub parents: Vec<CommitId>,
    /// Each author, with the number of their writes in it.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(required = true))]
    pub authors: BTreeMap<String, u64>,
    /// How many writes it holds.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(required = true))]
    pub writes: u64,
    /// When it was made, by the writer's clock.
    pub time: DateTime<Utc>,
    /// The types whose rows or schema it changed.
    pub types: Vec<String>,
    /// The messages of its writes, in admission order.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(required = true))]
    pub messages: Vec<String>,
    /// The author and the message of each write, in admission order.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(required = true))]
    pub by: Vec<Credit>,
}

/// One write of a commit, or several in a row that have the same author and no message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Credit {
    /// Who wrote it.
    pub author: String,
    /// What they said of it.
    pub message: Option<String>,
    /// How many writes it stands for.
    pub writes: u64,
}

impl Commit {
    /// A commit with no writes yet.
    pub fn new(
        id: CommitId,
        kind: CommitKind,
        parent: Option<CommitId>,
        time: DateTime<Utc>,
    ) -> Self {
        Self {
            id,
            kind,
            number: u64::from(kind.moves_the_head()),
            parents: parent.into_iter().collect(),
            authors: BTreeMap::new(),
            writes: 0,
            time,
            types: Vec::new(),
            messages: Vec::new(),
            by: Vec::new(),
        }
    }

    /// Adds writes to `by`, and returns their position there.
    pub fn credit(&mut self, author: &str, message: Option<&str>, writes: u64) -> usize {
        let is_alike = |last: &&mut Credit| {
            message.is_none() && last.message.is_none() && last.author == author
        };
        match self.by.last_mut().filter(is_alike) {
            Some(last) => last.writes = last.writes.saturating_add(writes),
            None => self.by.push(Credit {
                author: author.to_owned(),
                message: message.map(str::to_owned),
                writes,
            }),
        }
        self.by.len() - 1
    }

    /// Fills in `writes`, `authors` and `messages`, which follow from `by`.
    pub fn summarized(mut self) -> Self {
        (self.writes, self.authors, self.messages) = Default::default();
        for credit in &self.by {
            let writes = self.authors.entry(credit.author.clone()).or_default();
            *writes = writes.saturating_add(credit.writes);
            self.writes = self.writes.saturating_add(credit.writes);
            self.messages.extend(credit.message.clone());
        }
        self
    }

    /// Fills in `by` as far as the summary allows, which is all that format 1 stores. Among several
    /// authors, nothing says whose a message is.
    pub fn credited(mut self) -> Self {
        let messages = match self.authors.len() {
            1 => self.messages.clone(),
            _ => Vec::new(),
        };
        for (author, writes) in self.authors.clone() {
            for message in &messages {
                self.credit(&author, Some(message), 1);
            }
            let silent = writes.saturating_sub(messages.len() as u64);
            if silent > 0 || messages.is_empty() {
                self.credit(&author, None, silent);
            }
        }
        self
    }

    /// Leaves out the messages, and every author but one.
    pub fn show_only(&mut self, author: Option<&str>) {
        self.messages.clear();
        self.authors.retain(|name, _| Some(&**name) == author);
        self.by.retain(|credit| Some(&*credit.author) == author);
        self.by.iter_mut().for_each(|credit| credit.message = None);
    }

    /// The effective head once this commit is made.
    pub fn head(&self) -> Result<CommitId> {
        match (self.kind.moves_the_head(), self.parents.first()) {
            (true, _) => Ok(self.id),
            (false, Some(parent)) => Ok(*parent),
            (false, None) => Err(Error::corrupt(
                "the catalog",
                format!("{} has no parent", self.id),
            )),
        }
    }
}
