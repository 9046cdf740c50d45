//! Results that are whole in Arrow, as streams of JSON or Arrow IPC. As one text they would take
//! many times their size, and their encoding could not be stopped.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use ferryline_protocol::{CommitId, Error, Result};
use futures::stream::{self, StreamExt};
use serde_json::{Value, json};

use super::export::PIECE_BYTES;
use crate::values::{batch_bytes, row_to_json};
use crate::{Answer, Export, Format, Found, Held, Snapshot};

impl Snapshot {
    /// An answer as it serializes, or else its rows as Arrow IPC.
    pub async fn export_answer(&self, answer: Answer, in_arrow: bool) -> Result<Export> {
        let memory = self.hold(&answer.batches).await?;
        if in_arrow {
            let batches = answer.batches.into_iter().map(Ok);
            return self.export_arrow(&answer.schema, batches, memory);
        }
        let rows =
            |batch: RecordBatch| (0..batch.num_rows()).map(move |at| row_to_json(&batch, at));
        let end = format!(r#"],"types_read":{}}}"#, json!(answer.types_read));
        let rows = answer.batches.into_iter().flat_map(rows);
        Ok(self.export_json(answer.commit, rows, end, memory))
    }

    /// The same for a lookup. In Arrow, an absent key has a row of nulls.
    pub async fn export_found(&self, found: Found, in_arrow: bool) -> Result<Export> {
        let memory = self.hold(std::slice::from_ref(found.batch())).await?;
        if in_arrow {
            let (schema, batches) = found.row_for_each_key(PIECE_BYTES);
            return self.export_arrow(&schema, batches, memory);
        }
        let commit = found.commit();
        let rows = (0..found.positions().len()).map(move |key| {
            (found.positions()[key]).map_or(Ok(Value::Null), |at| row_to_json(found.batch(), at))
        });
        Ok(self.export_json(commit, rows, "]}".to_owned(), memory))
    }

    async fn hold(&self, batches: &[RecordBatch]) -> Result<Held> {
        let memory = self.engine().memory.reads.hold();
        memory.grow(batches.iter().map(batch_bytes).sum()).await?;
        Ok(memory)
    }

    fn export_arrow(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
        memory: Held,
    ) -> Result<Export> {
        let batches = stream::iter(batches).boxed();
        self.export_batches(&Format::Arrow.into(), schema, batches, memory)
    }

    fn export_json(
        &self,
        commit: CommitId,
        rows: impl Iterator<Item = Result<Value>> + Send + 'static,
        end: String,
        memory: Held,
    ) -> Export {
        let mut piece = Some(format!(r#"{{"commit":{},"rows":["#, json!(commit)).into_bytes());
        let mut rows = rows.enumerate();
        let mut next_piece = move || {
            let (Some(mut bytes), _held) = (piece.take(), &memory) else {
                return Ok(None);
            };
            while bytes.len() < PIECE_BYTES {
                let Some((position, row)) = rows.next() else {
                    bytes.extend(end.bytes());
                    return Ok(Some(Bytes::from(bytes)));
                };
                bytes.extend((position > 0).then_some(b','));
                serde_json::to_writer(&mut bytes, &row?).map_err(Error::internal)?;
            }
            piece = Some(Vec::new());
            Ok(Some(bytes.into()))
        };
        let pieces = stream::iter(std::iter::from_fn(move || next_piece().transpose()));
        Export::on_read_threads(self.engine().clone(), pieces.boxed())
    }
}
