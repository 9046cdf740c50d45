//! Where a page ends. A cursor names a place in immutable commits, and holds no filter.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Renames;
use crate::ids::serde_as_text;
use crate::text::quoted;
use crate::{Checksum, CommitId, Error, LifeId, Result};

/// A place in the difference between two commits. The default is its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Counts every type that differs, whatever the filters.
    pub type_number: usize,
    /// Whether the row is the earlier commit's. Those come after all the later one's.
    pub in_deletes: bool,
    /// The place of the row's fragment in its table version.
    pub fragment: usize,
    /// The row's place in the fragment.
    pub offset: u32,
}

impl Position {
    fn parse(parts: &[&str]) -> Option<Self> {
        let [type_number, side @ ("a" | "b"), fragment, offset] = parts else {
            return None;
        };
        Some(Self {
            type_number: type_number.parse().ok()?,
            in_deletes: *side == "b",
            fragment: fragment.parse().ok()?,
            offset: offset.parse().ok()?,
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.in_deletes { 'b' } else { 'a' };
        write!(
            f,
            "{}.{side}.{}.{}",
            self.type_number, self.fragment, self.offset
        )
    }
}

/// Where the next page of a diff starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiffPlace {
    /// The two states that are compared.
    pub commits: [CommitId; 2],
    /// Where to go on.
    pub position: Position,
}

/// A place in a branch's feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FeedPlace {
    /// The life that it follows.
    pub life: LifeId,
    /// The last version that has been delivered whole.
    pub version: u64,
    /// Where to go on in the version after that.
    pub position: Position,
    /// The effective head at the last version that has been reached. A store that was restored from
    /// a backup has other commits at the same versions.
    pub head: CommitId,
    /// The renames of the types that it follows.
    pub renames: Renames,
}

impl FeedPlace {
    /// The last version of which anything has been delivered.
    pub fn reached(&self) -> u64 {
        let is_midway = self.position != Position::default();
        self.version.saturating_add(is_midway.into())
    }
}

/// The checksum keeps a cursor that was cut short from passing for another place.
fn seal(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    write!(f, "{text}.{}", Checksum::of(text.as_bytes()))
}

fn unseal<T>(text: &str, of: &str, parse: impl FnOnce(&[&str]) -> Option<T>) -> Result<T> {
    let is_whole = |(body, sum): &(&str, &str)| sum.parse() == Ok(Checksum::of(body.as_bytes()));
    let body = text.rsplit_once('.').filter(is_whole);
    let parsed = body.and_then(|(body, _)| parse(&Vec::from_iter(body.split('.'))));
    parsed.ok_or_else(|| {
        Error::invalid(format!("{} is not a cursor of {of}", quoted(text)))
            .with_hint("give the whole `next` of the previous page")
    })
}

impl fmt::Display for DiffPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.commits;
        seal(f, &format!("{from}.{to}.{}", self.position))
    }
}

impl FromStr for DiffPlace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        unseal(text, "a diff", |parts| {
            let ([from, to], position) = parts.split_first_chunk()?;
            Some(Self {
                commits: [from.parse().ok()?, to.parse().ok()?],
                position: Position::parse(position)?,
            })
        })
    }
}

impl fmt::Display for FeedPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            life,
            version,
            position,
            head,
            renames,
        } = self;
        seal(f, &format!("{life}.{version}.{head}.{position}{renames}"))
    }
}

impl FromStr for FeedPlace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        unseal(text, "the change feed", |parts| {
            let ([life, version, head], rest) = parts.split_first_chunk()?;
            let (position, renames) = rest.split_first_chunk::<4>()?;
            Some(Self {
                renames: Renames::parse(renames)?,
                life: life.parse().ok()?,
                version: version.parse().ok().filter(|version| *version > 0)?,
                position: Position::parse(position)?,
                head: head.parse().ok()?,
            })
        })
    }
}

/// What callers hold of a place: its text, and nothing of what is in it.
macro_rules! cursor {
    ($(#[$doc:meta])* $name:ident($place:ident)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name($place);

        impl From<$place> for $name {
            fn from(place: $place) -> Self {
                Self(place)
            }
        }

        impl From<$name> for $place {
            fn from(cursor: $name) -> Self {
                cursor.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.parse().map(Self)
            }
        }

        serde_as_text!($name);
    };
}

cursor! {
    /// Where the next page of a diff starts. Treat its text as opaque.
    DiffCursor(DiffPlace)
}
cursor! {
    /// A place in a branch's feed. Treat its text as opaque.
    FeedCursor(FeedPlace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_that_is_cut_short_or_of_the_other_kind_is_refused() {
        let position = Position {
            type_number: 2,
            in_deletes: true,
            fragment: 10,
            offset: 123,
        };
        let commits = [CommitId::new(LifeId(1), 2, 3); 2];
        let diff = DiffPlace { commits, position };
        let feed = FeedPlace {
            life: LifeId(1),
            version: 20,
            position,
            head: commits[0],
            renames: Renames::parse(&["1234567800000009"]).unwrap(),
        };
        let (diff_text, feed_text) = (diff.to_string(), feed.to_string());
        assert_eq!((diff_text.parse(), feed_text.parse()), (Ok(diff), Ok(feed)));
        assert!(diff_text.parse::<FeedPlace>().is_err() && feed_text.parse::<DiffPlace>().is_err());
        assert!((0..feed_text.len()).all(|end| feed_text[..end].parse::<FeedPlace>().is_err()));
    }
}
