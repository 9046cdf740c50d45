//! Stores a table version that has a tail as plain Lance, under the number that its pin gives it.
//!
//! Any process may do that at any time, and it makes no commit. The files go first and the manifest
//! is created if absent, so whoever is second finds the first one's. Every object has the number in
//! its name, by which a cleanup keeps the whole *family* for as long as it keeps the pin.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use ferryline_formats::values::batch_bytes;
use ferryline_protocol::{Checksum, ErrorCode, NUMBER_SLOTS, Pin, TableId, TailRef};
use futures::future::try_join_all;
use object_store::path::Path;

use super::{Contents, Files, Fragment, FragmentWriter, Table, manifest_path};
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Object, Outcome};
use crate::tables::format::{DataFile, Packing, check_sealed, encode_manifest};
use crate::telemetry::MATERIALIZATIONS;

/// How many are materialized at once. Each holds its inline rows twice more.
pub const PARALLEL_TABLES: usize = 32;
const COMMIT: &str = "ferryline.commit";
/// A manifest's name holds no checksum, so it states that of its bytes with this entry at zero.
const CHECKSUM: &str = "ferryline.checksum";
/// A backup stores nothing under the others, where its store may yet put other bytes.
const SLOT_OF_BACKUPS: u64 = NUMBER_SLOTS - 1;

/// The family of the objects that materialize the table version with this number.
pub fn family_of(number: u64) -> u64 {
    (number / NUMBER_SLOTS) << u8::BITS
}

/// The table and the family that an object would belong to, if it was stored for one.
pub fn family_of_object(path: &Path) -> Option<(TableId, u64)> {
    let parts: Vec<&str> = path.as_ref().split('/').collect();
    let [folders::TABLES, table, folder, name] = parts[..] else {
        return None;
    };
    let family = match folder {
        "_versions" => family_of(name.strip_prefix('d')?.split('.').next()?.parse().ok()?),
        "_deletions" => family_of(name.split('-').nth(1)?.parse().ok()?),
        _ => u64::from_str_radix(name.get(..14)?, 16).ok()? << u8::BITS,
    };
    Some((table.parse().ok()?, family))
}

/// A table version that is stored as plain Lance.
pub struct Materialized {
    /// It has no tail.
    pub pin: Pin,
    pub(super) contents: Contents,
}

/// Where and when a version is materialized.
#[derive(Clone, Copy)]
pub struct MaterializeOptions {
    pub is_in_a_backup: bool,
    pub now: DateTime<Utc>,
}

impl Table {
    /// Finds this version in the store. Otherwise, if `may_store` succeeds, it stores it.
    pub async fn materialize(
        &self,
        files: &Files,
        options: MaterializeOptions,
        may_store: impl Future<Output = Result<()>> + Clone,
    ) -> Result<Arc<Materialized>> {
        let Some(tail) = self.pin.tail else {
            let (pin, contents) = (self.pin, self.contents.clone());
            return Ok(Arc::new(Materialized { pin, contents }));
        };
        let settle = || self.settle(files, tail, options, may_store);
        match options.is_in_a_backup {
            true => settle().await,
            false => self.materialized.get_or_try_init(settle).await.cloned(),
        }
    }

    /// Another table version has the same number about once in 2^18 that share a millisecond, and
    /// then the next slot serves.
    async fn settle(
        &self,
        files: &Files,
        tail: TailRef,
        options: MaterializeOptions,
        may_store: impl Future<Output = Result<()>> + Clone,
    ) -> Result<Arc<Materialized>> {
        let slots = 0..SLOT_OF_BACKUPS + u64::from(options.is_in_a_backup);
        for slot in slots {
            let version = tail.version.saturating_add(slot);
            let path = manifest_path(self.pin.table, version);
            let bytes = match files.store.storage.get(&path).await? {
                Some(bytes) => bytes,
                None if options.is_in_a_backup && slot != SLOT_OF_BACKUPS => continue,
                None => {
                    may_store.clone().await?;
                    match self.store(files, tail, version, options.now).await? {
                        Ok(stored) => return Ok(stored),
                        Err(theirs) => theirs,
                    }
                }
            };
            match self
                .take_over(files, tail, version, Object { path, bytes })
                .await
            {
                Err(error) if error.code() == ErrorCode::Corrupt => {
                    tracing::warn!(%error, "a table version is stored under its next number");
                }
                found => return found,
            }
        }
        let fault = "every number that a version of it may have is taken";
        Err(Error::corrupt(folders::of_table(self.pin.table), fault).or_missing())
    }

    /// The inner error is the manifest that another process was quicker with.
    async fn store(
        &self,
        files: &Files,
        tail: TailRef,
        version: u64,
        now: DateTime<Utc>,
    ) -> Result<Result<Arc<Materialized>, bytes::Bytes>> {
        let (storage, settings) = (&files.store.storage, &files.store.settings);
        let (merged, mut objects) = self.merge_inline_rows(files, version).await?;
        let (contents, deletions) = self.plain(files, merged, version).await?;
        objects.extend(deletions);
        let mut manifest = contents.manifest(version, now)?;
        let notes = [
            (COMMIT, tail.commit.to_string()),
            (CHECKSUM, Checksum(0).to_string()),
        ];
        (manifest.table_metadata).extend(notes.map(|(name, value)| (name.to_owned(), value)));
        let file = Object {
            bytes: sealed(encode_manifest(&mut manifest, &contents.segments).await?)?.into(),
            path: manifest_path(self.pin.table, version),
        };
        storage.put_all(&objects).await?;
        match storage
            .create_once(file.clone(), settings.publish_timeout)
            .await?
        {
            Outcome::Won => metrics::counter!(MATERIALIZATIONS).increment(1),
            Outcome::Lost(theirs) => return Ok(Err(theirs)),
            Outcome::Unknown(cause) => return Err(cause),
        }
        let contents = contents.stored_as(manifest, file.clone());
        Ok(Ok(self.stored_under(files, version, &file.bytes, contents)))
    }

    async fn merge_inline_rows(
        &self,
        files: &Files,
        version: u64,
    ) -> Result<(Option<DataFile>, Vec<Object>)> {
        let Some(rows) = self.inline_rows()? else {
            return Ok((None, Vec::new()));
        };
        let packing = Packing::for_bytes(batch_bytes(&rows));
        let mut writer = FragmentWriter::new(&self.layout, packing)?;
        writer.push(rows).await?;
        let origins = Vec::from_iter(self.inline_origins().map(|(_, origin)| origin));
        let copying = writer.finish_copy(&files.store, family_of(version), &origins);
        let (file, objects) = copying.await?;
        Ok((Some(file), objects))
    }

    /// Checks a manifest that was found, and every object that is new in it. A checkpoint drops the
    /// tail, so these are about to be the only copy of its rows.
    async fn take_over(
        &self,
        files: &Files,
        tail: TailRef,
        version: u64,
        file: Object,
    ) -> Result<Arc<Materialized>> {
        let (path, bytes) = (file.path.clone(), file.bytes.clone());
        if sealed(bytes.to_vec())
            .ok()
            .is_none_or(|again| again != bytes)
        {
            return Err(Error::corrupt(&path, "its checksum does not match"));
        }
        let mut contents = Contents::decode(self.pin.table, file)?;
        let is_ours = contents.properties.get(COMMIT) == Some(&tail.commit.to_string())
            && (contents.rows(), contents.lance_fragments()) == (self.pin.rows, self.pin.fragments);
        if !is_ours {
            return Err(Error::corrupt(&path, "it is of another commit"));
        }
        let mut new = Vec::new();
        for fragment in &mut contents.fragments {
            new.extend(self.share_or_list(fragment));
        }
        let reader = files.reader();
        let check = async |path| check_sealed(path, &reader.whole(path).await?);
        try_join_all(new.iter().map(check)).await?;
        files
            .store
            .storage
            .sync_folders(new.iter().chain([&path]))
            .await?;
        Ok(self.stored_under(files, version, &bytes, contents))
    }

    /// Puts this version's own in place of a fragment that is the same, or else lists what is new in it.
    fn share_or_list(&self, fragment: &mut Arc<Fragment>) -> Vec<Path> {
        let own = self.position(fragment.id).map(|at| &self.fragments[at]);
        match own.filter(|own| own.file.id == fragment.file.id) {
            Some(own) if own.has_the_deletions_of(fragment) => {
                *fragment = own.clone();
                Vec::new()
            }
            Some(_) => Vec::from_iter(fragment.deletions_path().cloned()),
            None => fragment.file.paths(&self.layout.shape).collect(),
        }
    }

    fn stored_under(
        &self,
        files: &Files,
        version: u64,
        manifest: &[u8],
        contents: Contents,
    ) -> Arc<Materialized> {
        let pin = Pin {
            version,
            manifest_size: manifest.len() as u64,
            manifest_checksum: Checksum::of(manifest),
            tail: None,
            ..self.pin
        };
        (files.store.caches.bases).insert((pin.table, version), contents.clone());
        Arc::new(Materialized { pin, contents })
    }
}

/// Fills in a manifest's own checksum, whatever it states now.
fn sealed(mut manifest: Vec<u8>) -> Result<Vec<u8>> {
    let zero = Checksum(0).to_string();
    // The entry's value follows its name, a tag and a length.
    let name = manifest
        .windows(CHECKSUM.len())
        .rposition(|part| part == CHECKSUM.as_bytes());
    let value = name
        .map(|at| at + CHECKSUM.len() + 2)
        .map(|at| at..at + zero.len());
    let value = value.filter(|value| value.end <= manifest.len());
    let value = value.ok_or_else(|| Error::internal("a manifest has no place for its checksum"))?;
    manifest[value.clone()].copy_from_slice(zero.as_bytes());
    let checksum = Checksum::of(&manifest).to_string();
    manifest[value].copy_from_slice(checksum.as_bytes());
    Ok(manifest)
}
