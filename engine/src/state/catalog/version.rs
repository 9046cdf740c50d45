//! A catalog version of format 2. It is all that a small commit stores.

use std::sync::Arc;

use bytes::Bytes;
use ferryline_protocol::{CatalogRow, CommitId, Counts, Receipt, TableId, Ticket, envelope};
use object_store::path::Path;
use prost::Message;

use super::rows;
use crate::error::{Error, Result};
use crate::tables::format::{Delta, DeltaMessage};

/// The largest `checkpoint_interval` is far below this, even with the fences that may follow it.
const MAX_BACKLOG: u64 = 1 << 20;

pub struct Version {
    pub commit: CommitId,
    /// The first version that its state needs. In a checkpoint, that is its own.
    pub checkpoint: u64,
    /// The nonce of the commit before it, or 0.
    pub previous: u64,
    pub rows: Vec<CatalogRow>,
    pub deltas: Vec<(TableId, Arc<Delta>)>,
    pub authorship: Vec<Authorship>,
    pub forwarded: Vec<Forwarded>,
    /// Its stored size.
    pub bytes: usize,
}

/// Which writes of a commit made which of one table's changes.
#[derive(Clone, PartialEq, Message)]
pub struct Authorship {
    #[prost(fixed64, tag = "1")]
    pub table: u64,
    #[prost(message, repeated, tag = "2")]
    pub puts: Vec<Puts>,
    #[prost(message, repeated, tag = "3")]
    pub deletes: Vec<WrittenKeys>,
    /// Whether rows changed that are not listed. The commit then has only one entry in `by`.
    #[prost(bool, tag = "4")]
    pub has_unlisted: bool,
    /// The rows that a write put, and that another write of the commit then replaced or deleted.
    #[prost(message, repeated, tag = "5")]
    pub superseded: Vec<WrittenKeys>,
}

/// The next rows of a new fragment.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Puts {
    /// A position in the commit's `by`.
    #[prost(uint32, tag = "1")]
    pub by: u32,
    #[prost(uint32, tag = "2")]
    pub fragment: u32,
    #[prost(uint32, tag = "3")]
    pub rows: u32,
}

/// Some keys of one write.
#[derive(Clone, PartialEq, Message)]
pub struct WrittenKeys {
    #[prost(uint32, tag = "1")]
    pub by: u32,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub keys: Vec<Vec<u8>>,
}

/// A write that another process forwarded, with all that its sender needs if the answer is lost.
#[derive(Clone, PartialEq, Message)]
pub struct Forwarded {
    #[prost(fixed64, tag = "1")]
    nonce: u64,
    #[prost(uint64, tag = "2")]
    inserted: u64,
    #[prost(uint64, tag = "3")]
    updated: u64,
    #[prost(uint64, tag = "4")]
    deleted: u64,
    #[prost(uint64, tag = "5")]
    duplicates: u64,
    #[prost(uint64, tag = "6")]
    rejected: u64,
    #[prost(uint64, tag = "7")]
    skipped: u64,
}

impl Forwarded {
    pub fn new(ticket: Ticket, receipt: &Receipt) -> Self {
        Self {
            nonce: ticket.nonce,
            inserted: receipt.inserted,
            updated: receipt.updated,
            deleted: receipt.deleted,
            duplicates: receipt.duplicates,
            rejected: receipt.rejected,
            skipped: receipt.skipped,
        }
    }

    fn counts(&self) -> Counts {
        Counts {
            inserted: self.inserted,
            updated: self.updated,
            deleted: self.deleted,
            duplicates: self.duplicates,
            rejected: self.rejected,
            skipped: self.skipped,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
struct VersionMessage {
    #[prost(uint64, tag = "1")]
    checkpoint: u64,
    #[prost(fixed64, tag = "2")]
    previous: u64,
    #[prost(message, repeated, tag = "3")]
    rows: Vec<Row>,
    #[prost(message, repeated, tag = "4")]
    deltas: Vec<DeltaMessage>,
    #[prost(message, repeated, tag = "5")]
    authorship: Vec<Authorship>,
    #[prost(message, repeated, tag = "6")]
    forwarded: Vec<Forwarded>,
}

#[derive(Clone, PartialEq, Message)]
struct Row {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    body: String,
}

impl Version {
    /// It notes the size too.
    pub fn encode(&mut self) -> Result<Bytes> {
        let row = |row| {
            let (kind, body) = rows::to_text(row).map_err(Error::internal)?;
            Ok(Row {
                kind: kind.to_owned(),
                body,
            })
        };
        let delta = |(table, delta): &(TableId, Arc<Delta>)| {
            delta.to_message(table.0).map_err(Error::internal)
        };
        let message = VersionMessage {
            checkpoint: self.checkpoint,
            previous: self.previous,
            rows: self.rows.iter().map(row).collect::<Result<_>>()?,
            deltas: self.deltas.iter().map(delta).collect::<Result<_>>()?,
            authorship: std::mem::take(&mut self.authorship),
            forwarded: std::mem::take(&mut self.forwarded),
        };
        let bytes = envelope::seal(message.encoded_len(), |bytes| message.encode_raw(bytes));
        (self.authorship, self.forwarded) = (message.authorship, message.forwarded);
        self.bytes = bytes.len();
        Ok(bytes.into())
    }

    /// `message` is what the envelope of a version of `bytes` bytes holds.
    pub fn decode(path: &Path, message: Bytes, bytes: usize) -> Result<Self> {
        let message =
            VersionMessage::decode(message).map_err(|fault| Error::corrupt(path, fault))?;
        let rows = message
            .rows
            .iter()
            .map(|row| rows::from_text(&row.kind, &row.body));
        let rows: Vec<_> = rows
            .collect::<Result<_, _>>()
            .map_err(|fault| Error::corrupt(path, fault))?;
        let delta = |delta: DeltaMessage| {
            Some((TableId(delta.table), Arc::new(Delta::from_message(delta)?)))
        };
        let parts = || {
            Some(Self {
                commit: rows::commit_among(&rows)?.id,
                checkpoint: message.checkpoint,
                previous: message.previous,
                deltas: message
                    .deltas
                    .into_iter()
                    .map(delta)
                    .collect::<Option<_>>()?,
                authorship: message.authorship,
                forwarded: message.forwarded,
                rows,
                bytes,
            })
        };
        let decoded = parts().filter(Self::names_its_checkpoint);
        decoded.ok_or_else(|| Error::corrupt(path, "it is malformed"))
    }

    /// The receipt of each forwarded write, by its ticket's nonce.
    pub fn forwarded_receipts(&self) -> Result<impl Iterator<Item = (u64, Receipt)>> {
        let head =
            rows::commit_among(&self.rows).map_or(Ok(self.commit), |commit| commit.head())?;
        Ok(self
            .forwarded
            .iter()
            .map(move |write| (write.nonce, write.counts().receipt(head))))
    }

    pub fn is_a_checkpoint(&self) -> bool {
        self.checkpoint == self.commit.version()
    }

    fn names_its_checkpoint(&self) -> bool {
        let own = self.commit.version();
        let has_the_row = (self.rows.iter()).any(|row| matches!(row, CatalogRow::Checkpoint(_)));
        (own.saturating_sub(MAX_BACKLOG).max(1)..=own).contains(&self.checkpoint)
            && has_the_row == self.is_a_checkpoint()
    }
}
