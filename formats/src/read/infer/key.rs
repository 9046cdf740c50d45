//! Whether a column's values are distinct, as those of a key must be.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ferryline_protocol::ColumnType;

/// It keeps only hashes. Two that collide make a key look unfit, which is safe.
#[derive(Default)]
pub struct Distinct {
    hasher: RandomState,
    /// The values as they are written, and as far as a number's or a UUID's spelling does not matter.
    seen: [HashSet<u64>; 2],
    has_repeats: [bool; 2],
}

impl Distinct {
    pub fn add(&mut self, text: &str) {
        let counts = |c: &char| c.is_alphanumeric() || "-\u{2212}".contains(*c);
        let bare = String::from_iter(
            text.chars()
                .filter(counts)
                .map(|c| if c == '\u{2212}' { '-' } else { c }),
        );
        let bare = if bare == "-0" { "0" } else { &bare };
        for ((seen, has_repeats), form) in self
            .seen
            .iter_mut()
            .zip(&mut self.has_repeats)
            .zip([text, bare])
        {
            *has_repeats = *has_repeats || !seen.insert(self.hasher.hash_one(form));
        }
    }

    /// Whether the values can be a key of this type. One time has too many spellings to tell.
    pub fn suits(&self, kind: &ColumnType) -> bool {
        match kind {
            ColumnType::String => !self.has_repeats[0],
            _ => {
                (kind.integer_range().is_some() || *kind == ColumnType::Uuid)
                    && !self.has_repeats[1]
            }
        }
    }
}
