//! The encoded value of a key, a unique group or an edge's endpoint.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

// Keyed per process, so that nobody can craft colliding keys. These hashes are never stored.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// An encoded value with its hash, computed once and used for every fragment and footprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key<'a> {
    hash: u64,
    bytes: &'a [u8],
}

impl<'a> Key<'a> {
    /// Hashes an encoded value.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut hasher = HASHER.build_hasher();
        hasher.write(bytes);
        let hash = hasher.finish();
        Self { hash, bytes }
    }

    /// The encoded value.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Its hash, valid within this process.
    pub fn hash_code(self) -> u64 {
        self.hash
    }
}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
