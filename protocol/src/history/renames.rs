//! Lets a feed's filter follow a type that is renamed.

use std::fmt;

use crate::{Checksum, Error, Result, TableDef, TableId, Tables};

const MAX_RENAMES: usize = 16;

/// A name's hash, so that a cursor stays small and can be copied.
type Name = u32;

fn hash(name: &str) -> Name {
    Checksum::of(name.as_bytes()).0 as Name
}

/// Each name that a filter gives, with the one that its type has at the cursor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Renames {
    pairs: [(Name, Name); MAX_RENAMES],
    count: u8,
}

impl Renames {
    fn pairs(&self) -> &[(Name, Name)] {
        &self.pairs[..self.count.into()]
    }

    fn push(&mut self, pair: (Name, Name)) -> Option<()> {
        *self.pairs.get_mut(usize::from(self.count))? = pair;
        self.count += 1;
        Some(())
    }

    /// The tables that `wanted` names in the commit from `before` to `after`, and the renames in
    /// force after it. A name that no type has yet is looked up at the branch's `head`.
    pub fn follow(
        &self,
        wanted: &[String],
        [before, after, head]: [&Tables; 3],
    ) -> Result<(Vec<TableId>, Self)> {
        let (mut tables, mut next) = (Vec::new(), Self::default());
        for given in wanted.iter().map(|name| hash(name)) {
            let renamed = self.pairs().iter().find(|(old, _)| *old == given);
            let name = renamed.map_or(given, |(_, new)| *new);
            let old = find(before, name);
            let new = match old.and_then(|old| after.get(old.id)) {
                Some(kept) => Some(&**kept),
                None => find(after, name),
            };
            let followed = [old, new, find(head, name).filter(|_| old.or(new).is_none())];
            tables.extend(followed.into_iter().flatten().map(|table| table.id));
            let name = new.map_or(name, |new| hash(new.name()));
            if name != given {
                next.push((given, name)).ok_or_else(|| {
                    Error::invalid(format!(
                        "over {MAX_RENAMES} of the feed's types have been renamed"
                    ))
                    .with_hint("go on from this cursor with the names that they have now")
                })?;
            }
        }
        Ok((tables, next))
    }

    pub(super) fn parse(parts: &[&str]) -> Option<Self> {
        let mut renames = Self::default();
        for part in parts {
            let both = u64::from_str_radix(part, 16).ok()?;
            renames.push(((both >> Name::BITS) as Name, both as Name))?;
        }
        Some(renames)
    }
}

fn find(tables: &Tables, name: Name) -> Option<&TableDef> {
    tables
        .iter()
        .map(|table| &**table)
        .find(|table| hash(table.name()) == name)
}

impl fmt::Display for Renames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.pairs().iter()).try_for_each(|(old, new)| write!(f, ".{old:08x}{new:08x}"))
    }
}
