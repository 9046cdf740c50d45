//! A write as the caller states it, before it is checked against a schema.

mod json;
mod operation;
mod rows;
mod sql;
mod terms;
mod upsert;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use json::WriteRequest;
pub use operation::{
    Action, Assignment, Expect, IntoRows, IntoTarget, Mode, Operation, Rows, Set, Target,
};
pub use rows::{JsonRows, parsed_bytes};
pub use sql::Sql;
pub use terms::{RequestKey, Terms};
pub use upsert::{Clause, Upsert, UpsertRule};

use crate::{CommitId, Error, Result, to_values};

/// What a client read before it decided on a write.
#[derive(Debug, Clone)]
#[must_use]
pub struct ReadSet {
    at: CommitId,
    types: Result<Vec<(String, Option<Vec<Value>>)>>,
}

impl ReadSet {
    /// Starts on the reads that were made at this commit.
    pub fn at(commit: CommitId) -> Self {
        Self {
            at: commit,
            types: Ok(Vec::new()),
        }
    }

    /// Adds a type that was read whole, as any query does.
    pub fn table(self, type_name: impl Into<String>) -> Self {
        self.push(type_name.into(), Ok(None))
    }

    /// Adds keys that were looked up, whether or not they had rows.
    pub fn keys(self, type_name: impl Into<String>, keys: impl Serialize) -> Self {
        self.push(type_name.into(), to_values(&keys).map(Some))
    }

    fn push(mut self, type_name: String, keys: Result<Option<Vec<Value>>>) -> Self {
        self.types = self.types.and_then(|mut types| {
            types.push((type_name, keys?));
            Ok(types)
        });
        self
    }
}

/// A [`ReadSet`] whose values could all be serialized.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierReads {
    /// The commit that was read.
    pub at: CommitId,
    /// Each type with the keys that were looked up, or with none if it was read whole.
    pub types: Vec<(String, Option<Vec<Value>>)>,
}

/// The parts of a well-formed [`Write`]. It serializes, but for its Arrow batches, to be forwarded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Request {
    /// In the order in which they run.
    pub operations: Vec<Operation>,
    /// Its author and its conditions.
    pub terms: Terms,
    /// What must not have changed.
    pub read: Option<EarlierReads>,
}

impl Request {
    /// Whether it has a condition, an expression or a read set. Its outcome then tells what is stored.
    pub fn evaluates_stored_rows(&self) -> bool {
        let evaluates = |operation: &Operation| match &operation.action {
            Action::Put(..) => operation
                .rule
                .as_ref()
                .is_some_and(|rule| rule.evaluates_stored_rows()),
            Action::Delete(Target::Keys(_)) => false,
            Action::Update(Target::Keys(_), set) => {
                (set.iter()).any(|(_, value)| matches!(value, Assignment::Expression(_)))
            }
            Action::Update(Target::Where(_), _) | Action::Delete(Target::Where(_)) => true,
        };
        self.read.is_some() || self.operations.iter().any(evaluates)
    }

    /// Whether it puts rows that keep some of their stored values.
    pub fn has_updates(&self) -> bool {
        (self.operations.iter()).any(|operation| {
            operation.rule.is_some() || matches!(operation.action, Action::Update(..))
        })
    }

    /// How many rows and keys it lists.
    pub fn rows_and_keys(&self) -> usize {
        let listed = |operation: &Operation| match &operation.action {
            Action::Put(_, Rows::Json(rows)) => rows.count(),
            Action::Put(_, Rows::Arrow(batches)) => batches.iter().map(|b| b.num_rows()).sum(),
            Action::Update(Target::Keys(keys), _) | Action::Delete(Target::Keys(keys)) => {
                keys.len()
            }
            Action::Update(..) | Action::Delete(_) => 0,
        };
        let read = self.read.iter().flat_map(|read| &read.types);
        let read = read.map(|(_, keys)| keys.as_ref().map_or(1, Vec::len));
        self.operations.iter().map(listed).chain(read).sum()
    }
}

/// Operations on one or more types that commit together or not at all.
///
/// They run in order and see each other. Unique groups and edge rules are checked at the end.
#[derive(Debug, Clone, Default)]
#[must_use = "a write does nothing until a branch is given it"]
pub struct Write {
    request: Request,
    /// Kept until the write is sent, so that building one is a plain chain of calls.
    fault: Option<Error>,
}

impl Write {
    /// A write with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds rows whose keys must be absent.
    pub fn insert<Form>(self, type_name: impl Into<String>, rows: impl IntoRows<Form>) -> Self {
        self.push(Operation::put(type_name.into(), Mode::Insert, rows))
    }

    /// Adds rows, each replacing the whole of any row with its key.
    pub fn upsert<Form>(self, type_name: impl Into<String>, rows: impl IntoRows<Form>) -> Self {
        self.push(Operation::put(type_name.into(), Mode::Upsert, rows))
    }

    /// An upsert that is partial or conditional, matches by other columns, or deletes what it lacks.
    pub fn upsert_with<Form>(
        self,
        type_name: impl Into<String>,
        rows: impl IntoRows<Form>,
        options: Upsert,
    ) -> Self {
        self.push(Operation::upsert(type_name.into(), rows, options))
    }

    /// Replaces all of a type's rows. A node that is left out is deleted, with its edges.
    pub fn overwrite<Form>(self, type_name: impl Into<String>, rows: impl IntoRows<Form>) -> Self {
        self.push(Operation::put(type_name.into(), Mode::Overwrite, rows))
    }

    /// Changes some columns of the rows that have these keys, or that meet an [`Sql`] condition.
    /// Matching no row is no error, unless an [`Expect`] picks them.
    pub fn update(self, type_name: impl Into<String>, rows: impl IntoTarget, set: Set) -> Self {
        self.push(Operation::update(type_name.into(), rows, set))
    }

    /// Deletes the rows that have these keys, or that meet an [`Sql`] condition, and the edges of
    /// deleted nodes. Matching no row is no error.
    pub fn delete(self, type_name: impl Into<String>, rows: impl IntoTarget) -> Self {
        self.push(Operation::delete(type_name.into(), rows))
    }

    /// Adds the operations of another write, and nothing else of it.
    pub fn then(mut self, other: Self) -> Self {
        self.request.operations.extend(other.request.operations);
        self.fault = self.fault.or(other.fault);
        self
    }

    /// Names the person or service behind the write.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.request.terms.author = Some(author.into());
        self
    }

    /// Adds a note that the log shows with the commit.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.request.terms.message = Some(message.into());
        self
    }

    /// Makes the write safe to send again: once it has succeeded, the same operations under this
    /// key get the first receipt, and other operations get `idempotency_mismatch`.
    ///
    /// A key belongs to its branch and author, and lasts for
    /// [`idempotency_ttl`](crate::Settings::idempotency_ttl).
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.request.terms.idempotency_key = Some(key.into());
        self
    }

    /// Commits only as the very next commit after `head`, and otherwise fails with `head_moved`.
    pub fn expected_head(mut self, head: CommitId) -> Self {
        self.request.terms.expected_head = Some(head);
        self
    }

    /// Commits only if these earlier reads would give the same rows now, and otherwise fails with
    /// `conflict`.
    pub fn read(mut self, ReadSet { at, types }: ReadSet) -> Self {
        match types {
            Ok(types) => self.request.read = Some(EarlierReads { at, types }),
            Err(fault) => drop(self.fault.get_or_insert(fault)),
        }
        self
    }

    fn push(mut self, operation: Result<Operation>) -> Self {
        match operation {
            Ok(operation) => self.request.operations.push(operation),
            Err(fault) => drop(self.fault.get_or_insert(fault)),
        }
        self
    }
}

impl AsRef<Request> for Write {
    fn as_ref(&self) -> &Request {
        &self.request
    }
}

impl TryFrom<Write> for Request {
    type Error = Error;

    fn try_from(write: Write) -> Result<Self> {
        write.fault.map_or(Ok(()), Err)?;
        write.request.terms.check()?;
        Ok(write.request)
    }
}
