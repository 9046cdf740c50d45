//! A write as the caller states it, before it meets a schema.

mod json;

use arrow::array::RecordBatch;
use serde::Serialize;
use serde_json::Value;

use crate::{Error, ErrorCode, Result, to_values};

const MAX_AUTHOR_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 4096;

/// What putting a row does when its key is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Fails with a `constraint` error.
    #[default]
    Insert,
    /// Replaces the whole row.
    Upsert,
}

/// Rows in the form that the caller gave.
#[derive(Debug, Clone)]
pub enum Rows {
    /// One object for each row.
    Json(Vec<Value>),
    /// Columns, matched to the type's by name.
    Arrow(Vec<RecordBatch>),
}

/// Rows for a [`Write`]: Arrow batches, or anything that serializes to an object or to a
/// sequence of objects. `Form` only keeps those two apart, and is always inferred.
pub trait IntoRows<Form> {
    #[doc(hidden)]
    fn into_rows(self) -> Result<Rows>;
}

impl<T: Serialize> IntoRows<Value> for T {
    fn into_rows(self) -> Result<Rows> {
        to_values(&self).map(Rows::Json)
    }
}

impl IntoRows<RecordBatch> for RecordBatch {
    fn into_rows(self) -> Result<Rows> {
        Ok(Rows::Arrow(vec![self]))
    }
}

impl IntoRows<RecordBatch> for Vec<RecordBatch> {
    fn into_rows(self) -> Result<Rows> {
        Ok(Rows::Arrow(self))
    }
}

/// One step of a [`Write`].
#[derive(Debug, Clone)]
pub enum Operation {
    /// Inserts or upserts rows.
    Put {
        /// The type's name.
        name: String,
        /// What a taken key means.
        mode: Mode,
        /// The rows.
        rows: Rows,
    },
    /// Deletes rows by key.
    Delete {
        /// The type's name.
        name: String,
        /// A value for each key of one column, an array for each key of several.
        keys: Vec<Value>,
    },
}

/// Who made a write and why, for the log.
#[derive(Debug, Clone, Default)]
pub struct Authorship {
    /// The person or service behind the write.
    pub author: Option<String>,
    /// A note kept with the commit.
    pub message: Option<String>,
}

impl Authorship {
    /// The author, or `anonymous`.
    pub fn author(&self) -> &str {
        self.author.as_deref().unwrap_or("anonymous")
    }

    /// Refuses text that would bloat the catalog.
    pub fn check(&self) -> Result<()> {
        if self.author().is_empty() {
            return Err(Error::invalid("the author is empty").with_hint("name one, or give none"));
        }
        for (what, text, limit) in [
            ("author", &self.author, MAX_AUTHOR_BYTES),
            ("message", &self.message, MAX_MESSAGE_BYTES),
        ] {
            if text.as_ref().is_some_and(|text| text.len() > limit) {
                let message = format!("the {what} is longer than {limit} bytes");
                return Err(Error::new(ErrorCode::TooLarge, message).with_hint("shorten it"));
            }
        }
        Ok(())
    }
}

/// Operations on one or more types that commit together or not at all.
///
/// They run in order and see each other. Unique groups and edge rules are checked at the end.
#[derive(Debug, Clone, Default)]
#[must_use = "a write does nothing until a branch is given it"]
pub struct Write {
    operations: Vec<Operation>,
    authorship: Authorship,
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
        self.put(type_name.into(), Mode::Insert, rows.into_rows())
    }

    /// Adds rows, each replacing the whole of any row with its key.
    pub fn upsert<Form>(self, type_name: impl Into<String>, rows: impl IntoRows<Form>) -> Self {
        self.put(type_name.into(), Mode::Upsert, rows.into_rows())
    }

    /// Deletes the rows with these keys, and the edges of deleted nodes. An absent key is no error.
    ///
    /// `keys` is a sequence. A key of several columns is a tuple or an array, in key order.
    pub fn delete(self, type_name: impl Into<String>, keys: impl Serialize) -> Self {
        let name = type_name.into();
        self.push(to_values(&keys).map(|keys| Operation::Delete { name, keys }))
    }

    /// Names the person or service behind the write.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.authorship.author = Some(author.into());
        self
    }

    /// Adds a note that the log shows with the commit.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.authorship.message = Some(message.into());
        self
    }

    #[doc(hidden)]
    pub fn parts(&self) -> Result<(&[Operation], &Authorship)> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        self.authorship.check()?;
        Ok((&self.operations, &self.authorship))
    }

    fn put(self, name: String, mode: Mode, rows: Result<Rows>) -> Self {
        self.push(rows.map(|rows| Operation::Put { name, mode, rows }))
    }

    fn push(mut self, operation: Result<Operation>) -> Self {
        match operation {
            Ok(operation) => self.operations.push(operation),
            Err(fault) => drop(self.fault.get_or_insert(fault)),
        }
        self
    }
}
