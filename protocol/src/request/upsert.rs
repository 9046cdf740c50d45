//! What an upsert may do besides replacing whole rows by key.

use serde::{Deserialize, Serialize};

use super::Sql;

/// The options of an upsert. With none, each row replaces the whole of the one with its key.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Upsert(pub(super) UpsertRule);

impl Upsert {
    /// No option yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A column that a row leaves out keeps its stored value. An explicit null sets null.
    pub fn partial(mut self, partial: bool) -> Self {
        self.0.partial = partial;
        self
    }

    /// Replaces a stored row only where this holds, as in `new.version > old.version`. The receipt
    /// counts the other rows as `skipped`. Rows that repeat a key apply in order.
    pub fn only_if(mut self, condition: impl Into<Sql>) -> Self {
        self.0.condition = Some(Clause(condition.into()));
        self
    }

    /// The columns to match rows by, in place of the key. A row changes every row that it matches.
    pub fn on(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.on = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Inserts nothing. The receipt counts the rows that match no stored one as `skipped`.
    pub fn only_existing(mut self, only_existing: bool) -> Self {
        self.0.only_existing = only_existing;
        self
    }

    /// Deletes the stored rows that meet this condition, and that no given row matched.
    pub fn delete_missing(mut self, condition: impl Into<Sql>) -> Self {
        self.0.delete_missing = Some(Clause(condition.into()));
        self
    }
}

/// [`Sql`] that can be sent to another process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Clause(#[serde(with = "super::sql::as_parts")] pub Sql);

/// The parts of an [`Upsert`]. Its serialized form goes into the digest of a request.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UpsertRule {
    /// See [`Upsert::partial`].
    pub partial: bool,
    /// See [`Upsert::only_if`].
    pub condition: Option<Clause>,
    /// See [`Upsert::on`].
    pub on: Option<Vec<String>>,
    /// See [`Upsert::delete_missing`].
    pub delete_missing: Option<Clause>,
    /// See [`Upsert::only_existing`].
    #[serde(default)]
    pub only_existing: bool,
}

impl UpsertRule {
    /// `None` for a plain upsert.
    pub fn of(Upsert(rule): Upsert) -> Option<Self> {
        (rule.partial || rule.only_existing || rule.evaluates_stored_rows()).then_some(rule)
    }

    /// Whether it has a condition, whose outcome tells what is stored.
    pub fn evaluates_stored_rows(&self) -> bool {
        self.condition.is_some() || self.delete_missing.is_some() || self.on.is_some()
    }
}
