//! Building a segment of a text index, from folded text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::DataFusionError;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use ferryline_protocol::IndexDef;
use futures::{StreamExt, TryStreamExt};
use lance_core::ROW_ID;
use lance_core::cache::LanceCache;
use lance_index::progress::noop_progress;
use lance_index::scalar::inverted::InvertedIndexPlugin;
use lance_index::scalar::lance_format::LanceIndexStore;

use super::{Build, row_id};
use crate::error::{Error, Result};
use crate::store::storage::for_lance;
use crate::tables::format::WHOLE_FILE_BYTES;
use crate::tables::table::{Segment, segment_folder};
use crate::tables::words::{analyzer_params, folded};

impl Build<'_> {
    pub(super) async fn text(&self, index: &IndexDef) -> Result<Segment> {
        let schema = Arc::new(Schema::new(vec![
            Field::new("text", DataType::Utf8, false),
            Field::new(ROW_ID, DataType::UInt64, false),
        ]));
        let uuid = self.uuid;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let batches = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        let batches =
            RecordBatchStreamAdapter::new(schema.clone(), batches.map(Ok::<_, DataFusionError>));
        let feeding = async move {
            let mut values = self.values();
            while let Some((fragment, offsets, column)) = values.try_next().await? {
                let texts = offsets.into_iter().zip(column.as_string::<i32>());
                let (ids, texts): (Vec<_>, Vec<_>) = texts
                    .filter_map(|(offset, text)| Some((row_id(fragment, offset), folded(text?))))
                    .unzip();
                let columns: Vec<ArrayRef> = vec![
                    Arc::new(StringArray::from(texts)),
                    Arc::new(UInt64Array::from(ids)),
                ];
                // If Lance has stopped reading, its error says why.
                sender
                    .send(RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)?)
                    .await
                    .ok();
            }
            Ok::<_, Error>(())
        };
        let folder = segment_folder(&self.table.layout.shape, uuid);
        let store = LanceIndexStore::new(
            for_lance(self.scratch.clone(), WHOLE_FILE_BYTES)?,
            folder,
            Arc::new(LanceCache::no_cache()),
        );
        let training = InvertedIndexPlugin::train_inverted_index(
            Box::pin(batches),
            &store,
            analyzer_params(index.language)?,
            None,
            noop_progress(),
        );
        let ((), created) = futures::try_join!(feeding, async {
            training.await.map_err(|fault| self.failed(index, &fault))
        })?;
        Ok(Segment {
            uuid,
            name: index.name(),
            fields: vec![self.table.layout.shape.lance.fields[self.column].id],
            covering_fields: Vec::new(),
            dataset_version: 0,
            fragment_bitmap: Some(self.inputs.iter().map(|input| input.id).collect()),
            index_details: Some(Arc::new(created.index_details)),
            index_version: created.index_version as i32,
            created_at: None,
            base_id: None,
            files: None,
        })
    }
}
