//! Which of a type's columns each of a file's goes into.

use ferryline_protocol::text::{quoted, suggest};
use ferryline_protocol::{Error, ErrorCode, Result, TypeDef, is_plain_column_name};

use super::options::{Options, Partition};
use crate::values::Cell;

pub const MAX_COLUMNS: usize = 4096;
pub const LEFT_OUT: &str = "_";

fn is_of_a_name(c: char) -> bool {
    c.is_alphabetic() || c.is_ascii_digit()
}

fn is_same(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

/// What is left of a name when case, spaces and punctuation do not count.
fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|c| is_of_a_name(*c))
        .flat_map(char::to_lowercase)
}

/// A name that SQL takes without quotes, for a file's column. It may still be too long.
pub fn identifier(name: &str) -> String {
    if is_plain_column_name(name) {
        return name.to_owned();
    }
    let words = Vec::from_iter(
        name.split(|c| !is_of_a_name(c))
            .filter(|word| !word.is_empty()),
    );
    match words.join("_") {
        joined if !joined.starts_with(char::is_alphabetic) => format!("_{joined}"),
        joined if is_plain_column_name(&joined) => joined,
        reserved => format!("{reserved}_"),
    }
}

/// The name for a file's column that has no usable one.
pub fn numbered(position: usize) -> String {
    format!("column{}", position + 1)
}

/// What the options call one of the file's columns.
pub fn renamed<'a>(options: &'a Options, name: &'a str) -> &'a str {
    let renames = || options.renames.iter();
    let rename = renames()
        .find(|(old, _)| old == name)
        .or_else(|| renames().find(|(old, _)| is_same(old, name)));
    rename.map_or(name, |(_, new)| new)
}

/// Refuses to rename a column that is none of these.
pub fn check_renames<'n>(
    options: &'n Options,
    names: impl Iterator<Item = &'n str> + Clone,
) -> Result<()> {
    let names = names.chain(options.partitions.iter().map(|(name, _)| name.as_str()));
    let is_absent = |old: &&String| !names.clone().any(|name| is_same(name, old));
    match options.renames.iter().map(|(old, _)| old).find(is_absent) {
        Some(old) => Err(Error::invalid(format!(
            "the file has no column {} to rename",
            quoted(old)
        ))
        .with_hint(suggest(old, names))),
        None => Ok(()),
    }
}

/// The item of that name: exactly, or as an inferred schema would call it, or in another case, or
/// else the only one that is spelt alike.
fn find<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let mut alike = known
        .clone()
        .enumerate()
        .filter(|(_, known)| folded(known).eq(folded(name)));
    let exactly = |name: &str| known.clone().position(|known| known == name);
    let inferred = || {
        let own = identifier(name);
        let is_taken = known.clone().any(|known| is_same(known, &own));
        exactly(&format!("{own}_"))
            .filter(|_| is_taken)
            .or_else(|| exactly(&own))
    };
    exactly(name)
        .or_else(inferred)
        .or_else(|| known.clone().position(|known| is_same(known, name)))
        .or_else(|| Some(alike.next().filter(|_| alike.next().is_none())?.0))
}

pub fn check_width(columns: usize) -> Result<()> {
    if columns <= MAX_COLUMNS {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::TooLarge,
        format!("the file has over {MAX_COLUMNS} columns"),
    )
    .with_hint("check its format and its line breaks"))
}

#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub def: &'a TypeDef,
    pub options: &'a Options,
}

impl<'a> Columns<'a> {
    /// The target and the value of each column that the file has by where it lies.
    pub fn partitions(&self) -> Result<Vec<(Option<usize>, Cell<'a>)>> {
        let partition = |(name, value): &'a Partition| {
            Ok((
                self.target(name)?,
                value.as_deref().map_or(Cell::Null, Cell::Text),
            ))
        };
        self.options.partitions.iter().map(partition).collect()
    }

    /// The type's column for one of the file's, if there is one.
    pub fn known(&self, name: &str) -> Option<usize> {
        let name = Some(renamed(self.options, name)).filter(|name| *name != LEFT_OUT)?;
        find(
            name,
            self.def.columns().iter().map(|column| column.name.as_str()),
        )
    }

    /// The same, where `None` means that the options leave it out.
    pub fn target(&self, name: &str) -> Result<Option<usize>> {
        let (known, renamed) = (self.known(name), renamed(self.options, name));
        if known.is_some() || renamed == LEFT_OUT || (self.options.ignore_extra && renamed == name)
        {
            return Ok(known);
        }
        self.def.position(renamed).map(Some).map_err(|error| {
            let hint = format!(
                "{} (or pass `rename` OLD=NEW or `ignore_extra`)",
                error.hint()
            );
            error.with_hint(hint)
        })
    }

    /// The target of each column of a file that lists its columns. One with no name has none.
    pub fn targets(&self, names: &[String]) -> Result<Vec<Option<usize>>> {
        check_width(names.len())?;
        check_renames(self.options, names.iter().map(String::as_str))?;
        let mut targets = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let by_number = Some(numbered(at))
                .filter(|own| !names.contains(own) && renamed(self.options, name) != LEFT_OUT);
            let by_number = by_number.and_then(|own| {
                self.def
                    .columns()
                    .iter()
                    .position(|column| column.name == own)
            });
            let has_its_own = !name.trim().is_empty()
                && self
                    .known(name)
                    .is_some_and(|own| !targets.contains(&Some(own)));
            let target = match by_number.filter(|_| !has_its_own) {
                None if !name.trim().is_empty() => self.target(name)?,
                by_number => by_number,
            };
            if let Some(position) = target.filter(|_| targets.contains(&target)) {
                return Err(self.given_twice(position));
            }
            targets.push(target);
        }
        self.require(|position| targets.contains(&Some(position)))?;
        Ok(targets)
    }

    pub fn given_twice(&self, position: usize) -> Error {
        let name = &self.def.columns()[position].name;
        Error::invalid(format!("the file names {name} twice"))
            .with_hint("remove one, or leave it out with `rename` NAME=_")
    }

    /// Refuses a file that has too few of the type's columns.
    pub fn require(&self, has: impl Fn(usize) -> bool) -> Result<()> {
        let partitions = self.partitions()?;
        let has = |position| {
            has(position)
                || partitions
                    .iter()
                    .any(|(target, _)| *target == Some(position))
        };
        self.options.require_columns(self.def, has)?;
        match !self.options.ignore_extra || (0..self.def.columns().len()).any(has) {
            true => Ok(()),
            false => Err(
                Error::invalid(format!("the file has no column of {}", self.def.name()))
                    .with_hint("check the type, or pass `rename` OLD=NEW"),
            ),
        }
    }
}
