//! The error messages for broken constraints.

use ferryline_formats::values::{Cell, value_to_json};
use ferryline_protocol::text::excerpt;
use ferryline_protocol::{ErrorCode, GroupId, Key, Role, TableDef};
use serde_json::json;

use super::table_draft::TableDraft;
use super::{RowRef, Run, failed_check};
use crate::error::{Error, Result};

/// The kind of rule that a row breaks. Setting aside the rows that break one kind can cure those
/// that break a later kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    Check,
    Endpoint,
    Limit,
    Key,
}

/// A row that breaks a constraint.
pub struct Violation {
    pub broken: Broken,
    /// The row's position among those that were given, if it is one of the draft's.
    pub row: u32,
    pub error: Error,
}

/// What a draft does with violations.
pub(super) enum Violations {
    Fail,
    Collect { found: Vec<Violation>, limit: usize },
}

impl Violations {
    pub fn add(&mut self, violation: Violation) -> Result<()> {
        match self {
            Self::Fail => Err(violation.error),
            Self::Collect { found, limit } if found.len() >= *limit => Err(violation.error),
            Self::Collect { found, .. } => {
                found.push(violation);
                Ok(())
            }
        }
    }

    pub fn take(&mut self) -> Vec<Violation> {
        match self {
            Self::Fail => Vec::new(),
            Self::Collect { found, .. } => std::mem::take(found),
        }
    }
}

/// A row of a table: one of the draft's, or by its key a stored one.
#[derive(Clone, Copy)]
pub(super) enum Offender<'a> {
    Drafted(RowRef),
    Stored(Key<'a>),
}

impl Violation {
    /// `fault` goes on from "Person "ada"".
    fn new(
        broken: Broken,
        table: &TableDraft,
        offender: Offender<'_>,
        fault: &str,
        hint: &str,
    ) -> Self {
        let def = table.def();
        let about = |key| about_row(def, key, "", fault).with_hint(hint);
        let (row, error) = match offender {
            Offender::Stored(key) => (0, about(key)),
            Offender::Drafted(at) => {
                let run = table.change.run(at);
                (
                    run.origin.given_row(at.row),
                    run.origin.locate(at.row, about(run.key(at.row))),
                )
            }
        };
        Self { broken, row, error }
    }

    fn amended(mut self, amend: impl FnOnce(Error) -> Error) -> Self {
        self.error = amend(self.error);
        self
    }

    pub(super) fn key_taken(table: &TableDraft, row: RowRef) -> Self {
        Self::of_key(
            table,
            row,
            "already exists",
            "upsert it to replace the row, or use another key",
        )
    }

    pub(super) fn key_repeated(table: &TableDraft, row: RowRef) -> Self {
        let hint = "give each key once, or upsert, which keeps the last row";
        Self::of_key(table, row, "is a repeated key", hint)
    }

    fn of_key(table: &TableDraft, row: RowRef, fault: &str, hint: &str) -> Self {
        Self::new(Broken::Key, table, Offender::Drafted(row), fault, hint)
            .amended(|error| error.with("constraint", "key"))
    }

    /// A partial row that meets no stored one, and cannot be inserted without this column.
    pub(super) fn incomplete(given: &Run, row: u32, column: usize) -> Self {
        let error = Cell::Absent.misfit(&given.layout.def.def, column);
        let error = error
            .with_hint("the row matches no stored one, so it needs every column that is required");
        Self {
            broken: Broken::Key,
            row,
            error: given.origin.locate(row, error.into()),
        }
    }

    pub(super) fn failed_check(table: &TableDraft, row: RowRef, check: usize) -> Self {
        let (fault, name) = failed_check(table.def(), check);
        Self::new(
            Broken::Check,
            table,
            Offender::Drafted(row),
            &fault,
            "give values for which it holds",
        )
        .amended(|error| error.with("constraint", "check").with("check", name))
    }

    pub(super) fn no_endpoint(
        edges: &TableDraft,
        edge: Offender<'_>,
        end: GroupId,
        nodes: &TableDef,
        node: Key<'_>,
    ) -> Self {
        let node = value_to_json(nodes, GroupId::KEY, node);
        let fault = format!(
            "names {} {}, which does not exist",
            nodes.name(),
            excerpt(&node)
        );
        let hint = format!("write the {} first, or in the same write", nodes.name());
        Self::new(Broken::Endpoint, edges, edge, &fault, &hint).amended(|error| {
            error
                .with("column", column_names(edges.def(), end))
                .with("constraint", "endpoint")
                .with("node", json!({"type": nodes.name(), "key": node}))
        })
    }

    pub(super) fn over_limit(
        table: &TableDraft,
        row: RowRef,
        group: GroupId,
        value: Key<'_>,
    ) -> Self {
        let def = table.def();
        let hint = match def.group(group).role {
            Role::Endpoint { .. } => "delete one of that node's edges first, or in the same write",
            _ => "use another value, or change the row that has it in the same write",
        };
        let fault = over_limit(def, group, value);
        Self::new(Broken::Limit, table, Offender::Drafted(row), &fault, hint)
            .amended(|error| in_group(error, def, group))
    }
}

/// A `constraint` error about the row with this key, which stands between the two texts.
pub fn about_row(def: &TableDef, key: Key<'_>, before: &str, fault: &str) -> Error {
    let key = value_to_json(def, GroupId::KEY, key);
    let error = Error::new(
        ErrorCode::Constraint,
        format!("{before}{} {fault}", def.name_row(&key)),
    )
    .with("type", def.name());
    if def.def.is_keyless() {
        error
    } else {
        error.with("key", key)
    }
}

/// The error for deleting a node that has an edge which does not go with it.
pub(super) fn restricted(nodes: &TableDef, node: Key<'_>, edges: &TableDef) -> Error {
    about_row(
        nodes,
        node,
        "",
        &format!("cannot be deleted, since it has a {} edge", edges.name()),
    )
    .with_hint("delete its edges first, or in the same write")
    .with("constraint", "on_delete")
    .with("edge", edges.name())
}

/// Says which limit an error is about.
pub fn in_group(error: Error, def: &TableDef, group: GroupId) -> Error {
    let constraint = match def.group(group).role {
        Role::Endpoint { .. } => "max_out",
        _ => "unique",
    };
    error
        .with("column", column_names(def, group))
        .with("constraint", constraint)
}

/// What a row does wrong when it is one too many with this value.
pub fn over_limit(def: &TableDef, group: GroupId, value: Key<'_>) -> String {
    let value = excerpt(&value_to_json(def, group, value));
    match def.group(group).role {
        Role::Endpoint {
            limit: Some(most), ..
        } => format!("would give {value} more than max_out = {most} edges"),
        _ => format!("repeats the unique {} {value}", column_names(def, group)),
    }
}

fn column_names(def: &TableDef, group: GroupId) -> String {
    let columns = def.group(group).columns.iter();
    let names: Vec<&str> = columns.map(|at| &*def.def.columns()[*at].name).collect();
    names.join(", ")
}
