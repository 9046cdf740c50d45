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
    let allows = |c: char| is_of_a_word(c) || "-.".contains(c);
    check_names(
        "type",
        names,
        (allows, "letters, digits, _, - and ."),
        |name| name.starts_with('_'),
    )
}

/// To Lance, a dot leads to a part of a column, and a backtick quotes a name.
pub fn check_column_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let allows =
        |c: char| is_of_a_word(c) || c == ' ' || (c.is_ascii_punctuation() && !".`".contains(c));
    let allowed = "letters, digits, inner spaces and any punctuation but . and `";
    check_names("column", names, (allows, allowed), |name| {
        RESERVED_COLUMNS.contains(&name)
    })
}

/// Whether a column may have this name, and SQL takes it without quotes.
pub fn is_plain_column_name(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(is_of_a_word)
        && check_column_names([name].into_iter()).is_ok()
}

fn check_names<'a>(
    what: &str,
    names: impl Iterator<Item = &'a str>,
    (allows, allowed): (impl Fn(char) -> bool, &str),
    is_reserved: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut seen = HashMap::new();
    for name in names {
        let refuse = |fault: &str, hint: &str| {
            let message = format!("the {what} name {} {fault}", quoted(name));
            Err(Error::invalid(message).with_hint(hint).with(what, name))
        };
        let folded = name.to_lowercase();
        let is_shaped =
            name.starts_with(is_of_a_word) && !name.ends_with(' ') && name.chars().all(&allows);
        if !is_shaped || name.len() > MAX_NAME_BYTES {
            let rule = format!(
                "use up to {MAX_NAME_BYTES} bytes of {allowed}, and start with a letter or a digit"
            );
            return refuse("is not allowed", &rule);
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

fn is_of_a_word(c: char) -> bool {
    c.is_alphabetic() || c.is_ascii_digit() || c == '_'
}
