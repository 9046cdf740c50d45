//! Differences and conflicts for people, laid out as git does.

use anstyle::Style;
use ferryline::{Change, Conflict, RowChange, TypeChange};
use ferryline_protocol::Terms;
use serde_json::Value;

use super::output::cell;
use super::style::{ADDED, COMMIT, ERROR, HEADING, PLACE, Painter, REMOVED};

/// One line for each type, as `git diff --name-status` has for each file.
pub fn types(painter: Painter, types: &[TypeChange]) -> Vec<String> {
    let line = |change: &TypeChange| {
        let (letter, style) = match (change.change, &change.renamed_from) {
            (Change::Added, _) => ('A', ADDED),
            (Change::Removed, _) => ('D', REMOVED),
            (_, Some(_)) => ('R', COMMIT),
            _ => ('M', COMMIT),
        };
        let note = match &change.renamed_from {
            Some(old) => format!(" (was {old})"),
            None if change.schema_changed && change.change == Change::Changed => {
                " (schema changed)".to_owned()
            }
            None => String::new(),
        };
        painter.paint(
            style,
            format!("{letter} {} {}{note}", change.kind.as_str(), change.name),
        )
    };
    types.iter().map(line).collect()
}

/// A hunk for each row. That of an update has only the columns that differ.
pub fn rows(painter: Painter, changes: &[RowChange]) -> Vec<String> {
    let mut lines = Vec::new();
    for RowChange {
        type_name,
        key,
        before,
        after,
        author,
        message,
        ..
    } in changes
    {
        let by = credit(author.as_deref(), message.as_deref());
        lines.push(painter.paint(PLACE, format!("@@ {type_name} {key} @@{by}")));
        lines.extend(hunk(painter, before.as_ref(), after.as_ref()));
    }
    lines
}

/// The columns in which two images of a row differ.
pub fn hunk(painter: Painter, before: Option<&Value>, after: Option<&Value>) -> Vec<String> {
    let differs = |name: &str| before.map(|row| &row[name]) != after.map(|row| &row[name]);
    [
        cells(painter, REMOVED, "-", before, differs),
        cells(painter, ADDED, "+", after, differs),
    ]
    .concat()
}

/// What follows a hunk's place: its write's author and message, if it named either.
fn credit(author: Option<&str>, message: Option<&str>) -> String {
    match (author, message) {
        (Some(author), Some(message)) => cell(&format!(" {author}: {message}").into()),
        (Some(author), None) if author != Terms::default().author() => {
            cell(&format!(" {author}").into())
        }
        _ => String::new(),
    }
}

/// Each conflict between the markers of git's diff3 style.
pub fn conflicts(painter: Painter, conflicts: &[Conflict]) -> Vec<String> {
    let mut lines = Vec::new();
    for Conflict {
        key,
        base,
        source,
        target,
        columns,
        message,
        reason,
        ..
    } in conflicts
    {
        let reason = cell(&serde_json::json!(reason));
        lines.push(painter.paint(ERROR, format!("CONFLICT ({reason}): {message}")));
        if key.is_null() {
            continue;
        }
        let is_shown =
            |name: &str| columns.is_empty() || columns.iter().any(|column| column == name);
        for (marker, row, style) in [
            ("<<<<<<< target", target, REMOVED),
            ("||||||| base", base, Style::new()),
            ("=======", source, ADDED),
        ] {
            lines.push(painter.paint(HEADING, marker));
            lines.extend(cells(painter, style, "", row.as_ref(), is_shown));
        }
        lines.push(painter.paint(HEADING, ">>>>>>> source"));
    }
    lines
}

fn cells(
    painter: Painter,
    style: Style,
    sign: &str,
    row: Option<&Value>,
    is_shown: impl Fn(&str) -> bool,
) -> Vec<String> {
    let shown = row
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter(|(name, _)| is_shown(name));
    // In quotes, a string cannot pass for null or for a number.
    let text = |value: &Value| {
        if value.is_array() {
            cell(value)
        } else {
            value.to_string()
        }
    };
    shown
        .map(|(name, value)| painter.paint(style, format!("{sign}{name}: {}", text(value))))
        .collect()
}
