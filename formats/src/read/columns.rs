//! Which of a type's columns each of a file's goes into.

use ferryline_protocol::text::{quoted, suggest};
use ferryline_protocol::{Error, ErrorCode, Result, TypeDef};

use super::options::Options;

pub const MAX_COLUMNS: usize = 4096;
const LEFT_OUT: &str = "_";

pub fn is_of_a_name(c: char) -> bool {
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

/// The item of that name: exactly, or else in another case, or else the only one that is spelt alike.
fn find<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let mut alike = known
        .clone()
        .enumerate()
        .filter(|(_, known)| folded(known).eq(folded(name)));
    (known.clone().position(|known| known == name))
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

impl Columns<'_> {
    fn renamed<'n>(&'n self, name: &'n str) -> &'n str {
        let renames = || self.options.renames.iter();
        let rename = renames()
            .find(|(old, _)| old == name)
            .or_else(|| renames().find(|(old, _)| is_same(old, name)));
        rename.map_or(name, |(_, new)| new)
    }

    /// The type's column for one of the file's, if there is one.
    pub fn known(&self, name: &str) -> Option<usize> {
        let name = Some(self.renamed(name)).filter(|name| *name != LEFT_OUT)?;
        find(
            name,
            self.def.columns().iter().map(|column| column.name.as_str()),
        )
    }

    /// The same, where `None` means that the options leave it out.
    pub fn target(&self, name: &str) -> Result<Option<usize>> {
        let (known, renamed) = (self.known(name), self.renamed(name));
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
        self.check_renames(names.iter().map(String::as_str))?;
        let mut targets = Vec::new();
        for name in names {
            let target = if name.trim().is_empty() {
                None
            } else {
                self.target(name)?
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
        self.options.require_columns(self.def, &has)?;
        match !self.options.ignore_extra || (0..self.def.columns().len()).any(has) {
            true => Ok(()),
            false => Err(
                Error::invalid(format!("the file has no column of {}", self.def.name()))
                    .with_hint("check the type, or pass `rename` OLD=NEW"),
            ),
        }
    }

    pub fn check_renames<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Result<()> {
        let is_absent = |old: &&String| !names.clone().any(|name| is_same(name, old));
        match self
            .options
            .renames
            .iter()
            .map(|(old, _)| old)
            .find(is_absent)
        {
            Some(old) => Err(Error::invalid(format!(
                "the file has no column {} to rename",
                quoted(old)
            ))
            .with_hint(suggest(old, names))),
            None => Ok(()),
        }
    }
}
