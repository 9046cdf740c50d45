//! Results that are whole in Arrow, as streams of JSON or Arrow IPC. As one text they would take
//! many times their size, and their encoding could not be stopped.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use ferryline_formats::values::batch_bytes;
use ferryline_formats::{Format, write_json_rows};
use ferryline_protocol::CommitId;
use futures::stream::{self, StreamExt};
use serde_json::json;

use super::export::{PIECE_BYTES, export_batches, slices};
use crate::error::Result;
use crate::query::read::{Answer, Export, Found};
use crate::resources::memory::Held;
use crate::state::snapshot::Snapshot;

/// An answer as it serializes, or else its rows as Arrow IPC.
pub async fn export_answer(snapshot: &Snapshot, answer: Answer, in_arrow: bool) -> Result<Export> {
    let memory = hold_memory(snapshot, &answer.batches).await?;
    if in_arrow {
        let batches = answer.batches.into_iter().map(Ok);
        return export_arrow(snapshot, &answer.schema, batches, memory);
    }
    let end = format!(r#"],"types_read":{}}}"#, json!(answer.types_read));
    let rows = answer.batches.into_iter().flat_map(slices).map(Some);
    Ok(export_json(snapshot, answer.commit, rows, end, memory))
}

/// The same for a lookup. In Arrow, an absent key has a row of nulls.
pub async fn export_found(snapshot: &Snapshot, found: Found, in_arrow: bool) -> Result<Export> {
    let memory = hold_memory(snapshot, std::slice::from_ref(found.batch())).await?;
    if in_arrow {
        let (schema, batches) = found.row_for_each_key(PIECE_BYTES);
        return export_arrow(snapshot, &schema, batches, memory);
    }
    let commit = found.commit();
    let rows = (0..found.positions().len()).map(move |key| found.row(key));
    Ok(export_json(snapshot, commit, rows, "]}".to_owned(), memory))
}

async fn hold_memory(snapshot: &Snapshot, batches: &[RecordBatch]) -> Result<Held> {
    let memory = snapshot.engine().memory.reads.hold();
    memory.grow(batches.iter().map(batch_bytes).sum()).await?;
    Ok(memory)
}

fn export_arrow(
    snapshot: &Snapshot,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    memory: Held,
) -> Result<Export> {
    let batches = stream::iter(batches).boxed();
    export_batches(snapshot, &Format::Arrow.into(), schema, batches, memory)
}

/// Each part is some rows, or else a null.
fn export_json(
    snapshot: &Snapshot,
    commit: CommitId,
    mut rows: impl Iterator<Item = Option<RecordBatch>> + Send + 'static,
    end: String,
    memory: Held,
) -> Export {
    let mut piece = Some(format!(r#"{{"commit":{},"rows":["#, json!(commit)).into_bytes());
    let mut has_rows = false;
    let mut separate = move |bytes: &mut Vec<u8>| {
        bytes.extend(std::mem::replace(&mut has_rows, true).then_some(b','))
    };
    let mut next_piece = move || {
        let (Some(mut bytes), _held) = (piece.take(), &memory) else {
            return Ok(None);
        };
        while bytes.len() < PIECE_BYTES {
            let Some(part) = rows.next() else {
                bytes.extend(end.bytes());
                return Ok(Some(Bytes::from(bytes)));
            };
            match part {
                Some(batch) => write_json_rows(&batch, &mut bytes, &mut separate, b"")?,
                None => {
                    separate(&mut bytes);
                    bytes.extend(b"null");
                }
            }
        }
        piece = Some(Vec::new());
        Ok(Some(bytes.into()))
    };
    let pieces = stream::iter(std::iter::from_fn(move || next_piece().transpose()));
    Export::on_read_threads(snapshot.engine().clone(), pieces.boxed())
}
