//! Finds the rows of a large load that may share a key or a unique value, from the values' hashes.
//!
//! Each staged file adds its hashes, split by their top bits. They stay in memory up to a budget, and
//! then go to a temporary file. At the end each part is sorted by itself, on all cores.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_formats::values::KeyList;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spool::Spool;
use crate::error::{Error, Result};
use crate::resources::pacing::pace;
use crate::state::engine::Engine;

const PARTS: usize = 256;
/// A hash and a row.
const ENTRY_BYTES: usize = 12;

/// Clones share the hashes.
#[derive(Clone)]
pub struct Repeats(Arc<Shared>);

struct Shared {
    budget: usize,
    spool: Spool,
    pieces: Mutex<Pieces>,
}

#[derive(Default)]
struct Pieces {
    /// By file, and then by part.
    all: Vec<Vec<Piece>>,
    bytes: usize,
}

#[derive(Clone)]
enum Piece {
    Held(Bytes),
    Spilled { start: u64, size: u64 },
}

impl Repeats {
    pub fn new(budget: usize) -> Self {
        Self(Arc::new(Shared {
            budget,
            spool: Spool::default(),
            pieces: Mutex::default(),
        }))
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.0.pieces.lock().bytes.min(self.0.budget)
    }

    /// Adds one file's values of each group. Files must be added one at a time.
    pub async fn add(&self, first_row: u32, groups: &[&KeyList]) {
        let expected =
            groups.iter().map(|list| list.len() as usize).sum::<usize>() * ENTRY_BYTES / PARTS;
        let mut parts =
            Vec::from_iter((0..PARTS).map(|_| Vec::with_capacity(expected + expected / 8)));
        for (seed, list) in (0..).zip(groups) {
            for (row, value) in list.present() {
                let hash = xxh3_64_with_seed(value, seed);
                let part = &mut parts[(hash >> (u64::BITS - PARTS.ilog2())) as usize];
                part.extend_from_slice(&hash.to_le_bytes());
                part.extend_from_slice(&(first_row + row).to_le_bytes());
                pace(row as usize).await;
            }
        }
        let total = self.0.pieces.lock().bytes + parts.iter().map(Vec::len).sum::<usize>();
        let pieces = match total <= self.0.budget {
            true => parts
                .into_iter()
                .map(|part| Piece::Held(part.into()))
                .collect(),
            false => self.spill(parts).await,
        };
        let mut known = self.0.pieces.lock();
        known.all.push(pieces);
        known.bytes = total;
    }

    async fn spill(&self, parts: Vec<Vec<u8>>) -> Vec<Piece> {
        let mut start = self.0.spool.append(parts.concat().into()).await;
        let piece = |part: &Vec<u8>| {
            let size = part.len() as u64;
            start += size;
            Piece::Spilled {
                start: start - size,
                size,
            }
        };
        parts.iter().map(piece).collect()
    }

    /// The rows that share a hash with another.
    pub async fn find(self, engine: &Engine) -> Result<RoaringBitmap> {
        let parts = (0..PARTS).map(|part| engine.runtimes.shared(self.clone().find_in(part)));
        let found = stream::iter(Vec::from_iter(parts))
            .buffer_unordered(engine.runtimes.io.metrics().num_workers());
        found
            .try_fold(RoaringBitmap::new(), async |all, more| Ok(all | more))
            .await
    }

    async fn find_in(self, part: usize) -> Result<RoaringBitmap> {
        let pieces = Vec::from_iter(
            self.0
                .pieces
                .lock()
                .all
                .iter()
                .map(|file| file[part].clone()),
        );
        let mut entries = Vec::new();
        for piece in pieces {
            let bytes = match piece {
                Piece::Held(bytes) => bytes,
                Piece::Spilled { start, size } => {
                    self.0.spool.read(start, size).await.map_err(lost)?
                }
            };
            let decode = |&[ref hash @ .., a, b, c, d]: &[u8; ENTRY_BYTES]| {
                (u64::from_le_bytes(*hash), u32::from_le_bytes([a, b, c, d]))
            };
            entries.extend(bytes.as_chunks().0.iter().map(decode));
        }
        entries.sort_unstable_by_key(|(hash, _)| *hash);
        let sharing = entries
            .chunk_by(|one, next| one.0 == next.0)
            .filter(|same| same.len() > 1);
        Ok(sharing.flatten().map(|(_, row)| *row).collect())
    }
}

fn lost(fault: std::io::Error) -> Error {
    Error::unavailable(format!(
        "the load cannot keep its keys in a temporary file: {fault}"
    ))
    .with_hint("nothing was committed; give TMPDIR room for the rows, and load again")
}
