//! Which names a type or a column may have.

use std::collections::HashMap;

use crate::text::quoted;
use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 128;

/// Columns that Lance adds to scans and searches.
const RESERVED_COLUMNS: [&str; 7] = [
    "_rowid",
    "_rowaddr",
    "_rowoffset",
    "_row_created_at_version",
    "_row_last_updated_at_version",
    "_distance",
    "_score",
];

/// SQL reads these as values, so a query would pass the column over without an error.
const SQL_VALUES: [&str; 6] = [
    "true",
    "false",
    "null",
    "current_date",
    "current_time",
    "current_timestamp",
];

pub fn check_type_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    check_names("type", names, |name| name.starts_with('_'))
}

pub fn check_column_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    check_names("column", names, |name| RESERVED_COLUMNS.contains(&name))
}

/// Whether a column, or a field of a struct, may have this name.
pub fn is_column_name(name: &str) -> bool {
    check_column_names([name].into_iter()).is_ok()
}

fn check_names<'a>(
    what: &str,
    names: impl Iterator<Item = &'a str>,
    is_reserved: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut seen = HashMap::new();
    for name in names {
        let refuse = |fault: &str, hint: &str| {
            let message = format!("the {what} name {} {fault}", quoted(name));
            Err(Error::invalid(message).with_hint(hint).with(what, name))
        };
        let folded = name.to_lowercase();
        if !is_identifier(name) {
            let rule = format!(
                "use letters, digits and _, with no digit first, up to {MAX_NAME_BYTES} bytes"
            );
            return refuse("would need quotes in SQL", &rule);
        }
        if SQL_VALUES.contains(&&*folded) {
            return refuse("is a value in SQL", "choose another name");
        }
        if is_reserved(&folded) {
            return refuse("is reserved", "drop the leading _");
        }
        if let Some(earlier) = seen.insert(folded, name) {
            let fault = format!("repeats {}", quoted(earlier));
            return refuse(&fault, "names must differ by more than case");
        }
    }
    Ok(())
}

fn is_identifier(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && (name.chars()).all(|c| c.is_alphabetic() || c.is_ascii_digit() || c == '_')
}
