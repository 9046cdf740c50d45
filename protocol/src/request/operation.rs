//! One step of a write: what it does, and to which rows.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JsonRows, Sql, Upsert, UpsertRule};
use crate::{Result, to_value, to_values};

/// What putting rows does to those that are there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A key that is taken is a `constraint` error.
    #[default]
    Insert,
    /// A row replaces the whole of any row with its key.
    Upsert,
    /// The rows replace all of the type's. A node that is left out loses its edges.
    Overwrite,
}

impl Mode {
    /// The mode as it appears in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Upsert => "upsert",
            Self::Overwrite => "overwrite",
        }
    }
}

/// Rows in the form that the caller gave.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Rows {
    /// One object for each row.
    Json(JsonRows),
    /// Columns, matched to the type's by name.
    Arrow(#[serde(skip)] Vec<RecordBatch>),
}

/// Rows to write: Arrow batches, or anything that serializes to an object or to a sequence of
/// objects. `Form` only keeps those two apart, and is always inferred.
pub trait IntoRows<Form> {
    /// The rows, as a write holds them.
    fn into_rows(self) -> Result<Rows>;
}

impl<T: Serialize> IntoRows<Value> for T {
    fn into_rows(self) -> Result<Rows> {
        to_values(&self).map(|rows| Rows::Json(JsonRows::Values(rows)))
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

/// The rows that an update or a delete is about.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Target {
    /// A value for each key of one column, an array for each key of several.
    Keys(Vec<Value>),
    /// Those for which an expression is true.
    Where(#[serde(with = "super::sql::as_parts")] Sql),
}

/// Picks rows: a sequence of keys, or an [`Sql`] condition. A key of several columns is a tuple
/// or an array, in key order.
pub trait IntoTarget {
    /// The keys or the condition, as a write holds them.
    fn into_target(self) -> Result<Target>;

    /// How many rows it must pick, if that is given.
    fn expected(&self) -> Option<u64> {
        None
    }
}

/// Picks rows, and fails the whole write with `constraint` unless they are exactly so many.
#[derive(Debug, Clone)]
#[must_use]
pub struct Expect<T>(u64, T);

impl<T: IntoTarget> Expect<T> {
    /// `target` is a sequence of keys or an [`Sql`] condition.
    pub fn rows(count: u64, target: T) -> Self {
        Self(count, target)
    }
}

impl<T: IntoTarget> IntoTarget for Expect<T> {
    fn into_target(self) -> Result<Target> {
        self.1.into_target()
    }

    fn expected(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl<T: Serialize> IntoTarget for T {
    fn into_target(self) -> Result<Target> {
        to_values(&self).map(Target::Keys)
    }
}

impl IntoTarget for Sql {
    fn into_target(self) -> Result<Target> {
        Ok(Target::Where(self))
    }
}

/// What an update puts in one column.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Assignment {
    /// The same value in every row.
    Value(Value),
    /// An expression over the row as it was before the update.
    Expression(#[serde(with = "super::sql::as_parts")] Sql),
}

/// The columns that an update changes.
#[derive(Debug, Clone)]
#[must_use]
pub struct Set(Result<Vec<(String, Assignment)>>);

impl Default for Set {
    fn default() -> Self {
        Self(Ok(Vec::new()))
    }
}

impl Set {
    /// No column yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a column to a value.
    pub fn value(self, column: impl Into<String>, value: impl Serialize) -> Self {
        self.push(column.into(), to_value(&value).map(Assignment::Value))
    }

    /// Sets a column to an expression, such as `age + 1`, over the row as it was.
    pub fn expr(self, column: impl Into<String>, expression: impl Into<Sql>) -> Self {
        self.push(column.into(), Ok(Assignment::Expression(expression.into())))
    }

    fn push(self, column: String, assignment: Result<Assignment>) -> Self {
        Self(self.0.and_then(|mut columns| {
            columns.push((column, assignment?));
            Ok(columns)
        }))
    }
}

/// One step of a write or a transaction.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operation {
    /// The type that it changes.
    pub type_name: String,
    /// What it does there.
    pub action: Action,
    /// What an upsert does besides replacing whole rows by key.
    pub rule: Option<Box<UpsertRule>>,
    /// How many rows an update or a delete must match.
    pub expect: Option<u64>,
    /// Whether its values were a Rust program's own, whose clocks are finer than a microsecond.
    pub is_native: bool,
}

/// What an [`Operation`] does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    /// Puts whole rows.
    Put(Mode, Rows),
    /// Changes some columns of the rows that exist.
    Update(Target, Vec<(String, Assignment)>),
    /// Deletes rows, and the edges of deleted nodes.
    Delete(Target),
}

impl Operation {
    fn new(type_name: String, action: Action, expect: Option<u64>) -> Self {
        Self {
            type_name,
            action,
            rule: None,
            expect,
            is_native: true,
        }
    }

    /// An upsert with options.
    pub fn upsert<Form>(
        type_name: String,
        rows: impl IntoRows<Form>,
        options: Upsert,
    ) -> Result<Self> {
        let rule = UpsertRule::of(options).map(Box::new);
        Ok(Self {
            rule,
            ..Self::put(type_name, Mode::Upsert, rows)?
        })
    }

    /// An insert, an upsert or an overwrite.
    pub fn put<Form>(type_name: String, mode: Mode, rows: impl IntoRows<Form>) -> Result<Self> {
        let action = Action::Put(mode, rows.into_rows()?);
        Ok(Self::new(type_name, action, None))
    }

    /// An update.
    pub fn update(type_name: String, target: impl IntoTarget, set: Set) -> Result<Self> {
        let expect = target.expected();
        let action = Action::Update(target.into_target()?, set.0?);
        Ok(Self::new(type_name, action, expect))
    }

    /// A delete.
    pub fn delete(type_name: String, target: impl IntoTarget) -> Result<Self> {
        let expect = target.expected();
        Ok(Self::new(
            type_name,
            Action::Delete(target.into_target()?),
            expect,
        ))
    }
}
