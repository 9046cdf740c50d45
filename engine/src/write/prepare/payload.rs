//! A write in the form in which it is forwarded to another process.
//!
//! A plain write travels as its request, which the publisher prepares at its own head. A transaction
//! or a small load has to be prepared where it was called, and travels as its entry.

use std::io::{self};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use ferryline_formats::read::ipc_batch;
use ferryline_formats::values::{batch_bytes, conform_stored};
use ferryline_protocol::{
    Action, CommitId, Counts, Key, Listing, Operation, Request, Rows, TableId, Terms, Ticket,
};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Draft, Entry, FirstTouch, Origin, Prepared, RowRef, Run, RunBuilder, TableChange};
use crate::error::{Error, Result};
use crate::state::snapshot::Snapshot;
use crate::write::idempotency::KeyUse;

/// A larger write is prepared and published by the process that was given it.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// A request or an entry.
#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    /// Which of the two it is.
    #[prost(bool, tag = "1")]
    pub is_an_entry: bool,
    /// All but the Arrow batches.
    #[prost(bytes = "bytes", tag = "2")]
    json: Bytes,
    #[prost(message, repeated, tag = "3")]
    batches: Vec<PayloadBatch>,
}

#[derive(Clone, PartialEq, Message)]
struct PayloadBatch {
    /// The position of its operation, or of its table.
    #[prost(uint32, tag = "1")]
    owner: u32,
    #[prost(bytes = "bytes", tag = "2")]
    ipc: Bytes,
}

#[derive(Serialize, Deserialize)]
struct SentEntry {
    captured: CommitId,
    terms: Terms,
    key_use: Option<KeyUse>,
    counts: Counts,
    reads: Listing,
    changes: Vec<SentChange>,
}

#[derive(Serialize, Deserialize)]
struct SentChange {
    table: TableId,
    clears: bool,
    /// One for each row of its batch.
    put: Vec<FirstTouch>,
    deleted: Vec<(FirstTouch, Vec<u8>)>,
}

/// Fails once a payload is too large, and so before all of a huge write is copied.
struct Limited<'a>(Vec<u8>, &'a mut usize);

impl io::Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.1 = self
            .1
            .checked_sub(bytes.len())
            .ok_or(io::ErrorKind::FileTooLarge)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Payload {
    /// `None` if the request cannot travel.
    pub fn of_request(request: &Request) -> Option<Self> {
        let batches = (0..)
            .zip(&request.operations)
            .flat_map(|(owner, operation)| {
                let batches = match &operation.action {
                    Action::Put(_, Rows::Arrow(batches)) => &batches[..],
                    _ => &[],
                };
                batches.iter().map(move |batch| (owner, batch))
            });
        Self::new(false, request, batches)
    }

    /// `None` if the entry cannot travel: it must have kept its reads, and hold all its rows.
    pub fn of_entry(entry: &Entry) -> Option<Self> {
        let is_plain = |change: &TableChange| {
            change.redos.is_empty() && change.runs.iter().all(|run| run.staged.is_empty())
        };
        if !entry.writes_rows()
            || entry.bytes > MAX_PAYLOAD_BYTES
            || !entry.changes.iter().all(is_plain)
        {
            return None;
        }
        let sent = SentEntry {
            captured: entry.footprint.captured.commit().id,
            terms: entry.terms.clone(),
            key_use: entry.keyed.as_ref().map(|(_, key_use)| key_use.clone()),
            counts: entry.counts,
            reads: entry.footprint.reads.listing()?,
            changes: entry.changes.iter().map(SentChange::of).collect(),
        };
        let rows: Vec<_> = entry
            .changes
            .iter()
            .map(rows_of)
            .collect::<Result<_>>()
            .ok()?;
        let batches = (0..)
            .zip(&rows)
            .filter_map(|(owner, rows)| Some((owner, rows.as_ref()?)));
        Self::new(true, &sent, batches)
    }

    fn new<'a>(
        is_an_entry: bool,
        rest: &impl Serialize,
        batches: impl Iterator<Item = (u32, &'a RecordBatch)>,
    ) -> Option<Self> {
        let mut room = MAX_PAYLOAD_BYTES;
        let mut json = Limited(Vec::new(), &mut room);
        serde_json::to_writer(&mut json, rest).ok()?;
        let json = json.0.into();
        let encode = |(owner, batch): (u32, &RecordBatch)| {
            (batch_bytes(batch) <= room).then_some(())?;
            let mut writer =
                StreamWriter::try_new(Limited(Vec::new(), &mut room), batch.schema_ref()).ok()?;
            writer.write(batch).ok()?;
            Some(PayloadBatch {
                owner,
                ipc: writer.into_inner().ok()?.0.into(),
            })
        };
        let batches = batches.map(encode).collect::<Option<_>>()?;
        Some(Self {
            is_an_entry,
            json,
            batches,
        })
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.encoded_len()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.json).map_err(malformed)
    }

    /// The request that was sent under `ticket`.
    pub fn to_request(&self, ticket: Ticket) -> Result<Request> {
        let mut request: Request = self.parse()?;
        request.terms.ticket = Some(ticket);
        for batch in &self.batches {
            match request.operations.get_mut(batch.owner as usize) {
                Some(Operation {
                    action: Action::Put(_, Rows::Arrow(batches)),
                    ..
                }) => batches.push(ipc_batch(batch.ipc.clone())?),
                _ => return Err(malformed("a batch belongs to no operation")),
            }
        }
        Ok(request)
    }

    /// The entry that was sent under `ticket`, for admission at `head` or later. `None` if it has to
    /// be prepared again, because of the state that it was prepared at.
    pub async fn to_entry(&self, ticket: Ticket, head: Snapshot) -> Result<Option<Arc<Entry>>> {
        let sent: SentEntry = self.parse()?;
        let captured = head
            .earlier(sent.captured.version().min(head.projection().version()))
            .await;
        let captured = captured.ok().map(|state| state.projection().clone());
        let Some(captured) = captured.filter(|state| {
            state.commit().id == sent.captured && state.tables().same_as(head.projection().tables())
        }) else {
            return Ok(None);
        };
        let ticket = Some(ticket);
        let mut draft = Draft::new(
            head,
            Terms {
                ticket,
                ..sent.terms
            },
        );
        (draft.footprint.captured, draft.counts) = (captured, sent.counts);
        draft.reads.add_listing(&sent.reads);
        for table in draft
            .snapshot
            .projection()
            .tables()
            .iter()
            .filter_map(|def| draft.snapshot.opened(def.id))
        {
            table.layout.watch(draft.reads.columns(table.pin.table));
        }
        for (owner, change) in (0..).zip(sent.changes) {
            let rows = self.batches.iter().find(|batch| batch.owner == owner);
            change
                .add_to(
                    &mut draft,
                    rows.map(|rows| ipc_batch(rows.ipc.clone())).transpose()?,
                )
                .await?;
        }
        match draft.into_prepared(sent.key_use) {
            Prepared::Entry(entry) => Ok(Some(entry)),
            Prepared::Answer(..) => Err(malformed("it changes nothing")),
        }
    }
}

impl SentChange {
    fn of(change: &TableChange) -> Self {
        let (mut put, mut deleted) = (Vec::new(), Vec::new());
        for (touch, key) in change.touches().iter().zip(change.keys().all_encoded()) {
            match touch.row {
                Some(_) => put.push(touch.first),
                None => deleted.push((touch.first, key.to_vec())),
            }
        }
        Self {
            table: change.table,
            clears: change.clears,
            put,
            deleted,
        }
    }

    async fn add_to(self, draft: &mut Draft, rows: Option<RecordBatch>) -> Result<()> {
        let table = draft.open(self.table).await?;
        let (engine, table) = (draft.snapshot.engine(), &mut draft.tables[table]);
        let (layout, change) = (&table.stored.layout, &mut table.change);
        let mut builder = RunBuilder::new(engine, layout);
        if let Some(rows) = &rows {
            for piece in conform_stored(rows, &layout.rows, &engine.random, 0)? {
                builder.push(piece?).await?;
            }
        }
        let run: Arc<Run> = Arc::new(builder.finish(Origin::Derived).await?);
        if run.len() as usize != self.put.len() {
            return Err(malformed("its rows are not those that it lists"));
        }
        let position = change.add_run(run.clone());
        for (row, first) in (0..).zip(self.put) {
            change.add(run.key(row), first, Some(RowRef { run: position, row }))?;
        }
        for (first, key) in &self.deleted {
            change.add(Key::new(key), *first, None)?;
        }
        // Its sender found that it has work to do, and admission tells whether that still holds.
        (change.clears, table.deletes_stored) = (self.clears, true);
        table.by_key.prefetch(change.keys().all_encoded()).await
    }
}

/// The rows that a change leaves in its table, in the order of its touches.
fn rows_of(change: &TableChange) -> Result<Option<RecordBatch>> {
    let empty = |run: &Run| Ok(RecordBatch::new_empty(run.layout.shape.arrow.clone()));
    let runs = change
        .runs
        .iter()
        .map(|run| run.held_batch().unwrap_or_else(|| empty(run)));
    let runs: Vec<RecordBatch> = runs.collect::<Result<_>>()?;
    let picks = Vec::from_iter(
        change
            .rows()
            .map(|row| (row.run as usize, row.row as usize)),
    );
    let rows = (!picks.is_empty()).then(|| interleave_record_batch(&Vec::from_iter(&runs), &picks));
    rows.transpose().map_err(Error::internal)
}

fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the forwarded write is malformed: {fault}"))
}
