//! The rows of two table versions that are not provably the same, found without reading any.
//!
//! A row is identified by its data file and its offset, never by a fragment id, since those collide
//! between branches. A row of a compacted file is traced back to the file that it was copied from.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::Column;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use roaring::RoaringBitmap;

use super::{RowSet, Version};
use crate::error::{Error, Result};
use crate::store::storage::{FileId, PARALLEL_REQUESTS};
use crate::tables::format::{DataFile, Origin, origins_path, read_origins};

/// How many compactions deep a file is followed. What lies deeper is compared by value.
const MAX_ROUNDS: usize = 8;

/// Every row that differs is in it. Others may be too.
pub struct Difference {
    pub before: RowSet,
    pub after: RowSet,
}

/// Live rows that have no match yet, as offsets in the file that they are, or once were, in.
struct Piece {
    file: FileId,
    /// Known only while the file is in the table.
    stored: Option<DataFile>,
    rows: RoaringBitmap,
    /// The fragment that holds them now.
    fragment: usize,
    /// The copies that took them there, last first: each with its start in its output.
    copies: Vec<(u32, Arc<Origin>)>,
    may_have_origins: bool,
}

impl Difference {
    /// Only a difference in `columns` counts.
    pub async fn between(
        before: Option<&Version>,
        after: Option<&Version>,
        columns: &[Column],
    ) -> Result<Self> {
        let related = before
            .zip(after)
            .filter(|(one, other)| one.def().id == other.def().id);
        let alike = |file: Option<&DataFile>| {
            related.is_some_and(|(one, other)| one.reads_like(other, file, columns))
        };
        let (old, new) = try_join!(pieces(before, after, &alike), pieces(after, before, &alike))?;
        let mut sides = [old, new];
        cancel(&mut sides, &alike);
        for _ in 0..MAX_ROUNDS {
            let Some((version, _)) = related.filter(|_| sides.iter().all(|side| !side.is_empty()))
            else {
                break;
            };
            // The latest copies go first, or a file would be split before its match has surfaced.
            let open = sides
                .iter()
                .flatten()
                .filter(|piece| piece.may_have_origins);
            let Some(level) = open.map(|piece| piece.file.level()).max() else {
                break;
            };
            let [old, new] = sides.map(|side| split_level(version, side, level));
            sides = try_join!(old, new)?.into();
            cancel(&mut sides, &alike);
        }
        let [old, new] = sides;
        Ok(Self {
            before: into_rows(before, old),
            after: into_rows(after, new),
        })
    }
}

/// A fragment that both have, with the same deletion file, is left out unread.
async fn pieces(
    version: Option<&Version>,
    other: Option<&Version>,
    alike: &(impl Fn(Option<&DataFile>) -> bool + Sync),
) -> Result<Vec<Piece>> {
    let Some(Version { files, table, .. }) = version else {
        return Ok(Vec::new());
    };
    let theirs = other.iter().flat_map(|other| &other.table.fragments);
    let theirs: HashMap<FileId, _> = theirs.map(|f| (f.file.id, f)).collect();
    let mut reads = Vec::new();
    for (position, fragment) in table.fragments.iter().enumerate() {
        let twin = theirs.get(&fragment.file.id);
        if twin.is_some_and(|twin| twin.has_the_deletions_of(fragment))
            && alike(Some(&fragment.file))
        {
            continue;
        }
        let (fragment, files) = (fragment.clone(), files.clone());
        reads.push(async move {
            let mut rows = RoaringBitmap::new();
            rows.insert_range(0..fragment.file.rows);
            Ok(Piece {
                rows: rows - fragment.deletions(&files).await?,
                file: fragment.file.id,
                stored: Some(fragment.file.clone()),
                fragment: position,
                copies: Vec::new(),
                may_have_origins: fragment.file.id.has_origins(),
            })
        });
    }
    let reads = stream::iter(reads).buffered(PARALLEL_REQUESTS);
    files.store.runtimes.shared(reads.try_collect()).await
}

/// Takes out the rows that both sides have.
fn cancel([old, new]: &mut [Vec<Piece>; 2], alike: &impl Fn(Option<&DataFile>) -> bool) {
    let mut by_file: HashMap<FileId, Vec<&mut Piece>> = HashMap::new();
    for piece in old.iter_mut() {
        by_file.entry(piece.file).or_default().push(piece);
    }
    for piece in new.iter_mut() {
        for twin in by_file.get_mut(&piece.file).into_iter().flatten() {
            if alike(piece.stored.as_ref().or(twin.stored.as_ref())) {
                let shared = &piece.rows & &twin.rows;
                piece.rows -= &shared;
                twin.rows -= shared;
            }
        }
    }
    for side in [old, new] {
        side.retain(|piece| !piece.rows.is_empty());
    }
}

async fn split_level(version: &Version, side: Vec<Piece>, level: u8) -> Result<Vec<Piece>> {
    let splits: Vec<_> = side
        .into_iter()
        .map(|piece| split(version, piece, level))
        .collect();
    Ok(try_join_all(splits).await?.into_iter().flatten().collect())
}

/// The same rows, as pieces of the files that they were copied from.
async fn split(version: &Version, mut piece: Piece, level: u8) -> Result<Vec<Piece>> {
    let (storage, folder) = (
        &version.files.store.storage,
        &version.table.layout.shape.folder,
    );
    if !piece.may_have_origins || piece.file.level() != level {
        return Ok(vec![piece]);
    }
    let Some(origins) = read_origins(storage, folder, piece.file).await? else {
        piece.may_have_origins = false;
        return Ok(vec![piece]);
    };
    let (mut parts, mut start) = (Vec::new(), 0u32);
    for origin in origins.into_iter().map(Arc::new) {
        let copied = (0..origin.rows).filter(|offset| !origin.skipped.contains(*offset));
        let live = copied
            .zip(start..u32::MAX)
            .filter(|(_, copy)| piece.rows.contains(*copy));
        parts.push(Piece {
            rows: RoaringBitmap::from_sorted_iter(live.map(|(offset, _)| offset))
                .map_err(Error::internal)?,
            file: origin.file,
            stored: None,
            fragment: piece.fragment,
            copies: [&piece.copies[..], &[(start, origin.clone())]].concat(),
            may_have_origins: origin.file.has_origins(),
        });
        start = start.saturating_add(origin.copied_rows());
        tokio::task::yield_now().await;
    }
    match parts.iter().map(|part| part.rows.len()).sum::<u64>() == piece.rows.len() {
        true => Ok(parts),
        false => Err(Error::corrupt(
            origins_path(folder, piece.file),
            "it is of another file",
        )),
    }
}

fn into_rows(version: Option<&Version>, pieces: Vec<Piece>) -> RowSet {
    let mut set = RowSet::empty(version.cloned());
    for Piece {
        rows,
        fragment,
        copies,
        ..
    } in pieces
    {
        let copy = |offset, (start, origin): &(u32, Arc<Origin>)| start + origin.copy_of(offset);
        let now = |offset| copies.iter().rev().fold(offset, copy);
        set.add(
            fragment,
            if copies.is_empty() {
                rows
            } else {
                rows.iter().map(now).collect()
            },
        );
    }
    set
}
