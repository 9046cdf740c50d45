//! A segment of a vector index, as Lance stores it: centres, and the vectors nearest to each.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, UInt8Type, UInt64Type};
use futures::TryStreamExt;
use lance::index::DatasetIndexInternalExt;
use lance_core::ROW_ID;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::VectorIndex;
use lance_index::vector::quantizer::Quantizer;
use object_store::path::Path;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::query::search::rows::Rows;
use crate::store::storage::Reader;
use crate::tables::segment_build::{EXTREME_ROWS, floats};
use crate::tables::table::{SearchCache, SearchKey, Segment, Weighed, segment_folder};

pub struct VectorSegment {
    uuid: Uuid,
    index: Arc<dyn VectorIndex>,
    reader: Arc<Reader>,
    folder: Path,
    pub centres: Vec<f32>,
    /// Where the scale of its bytes starts, and its step.
    pub scale: (f32, f32),
    /// The rows that are in no partition.
    pub extreme: Vec<u64>,
}

#[derive(Default)]
pub struct Partition {
    pub ids: Vec<u64>,
    /// Its vectors are in one of these.
    pub bytes: Vec<u8>,
    pub numbers: Vec<f32>,
}

impl Weighed for VectorSegment {
    fn bytes(&self) -> usize {
        2 * (size_of_val(&self.centres[..]) + self.extreme.len() * size_of::<u64>())
    }
}

impl Weighed for Partition {
    fn bytes(&self) -> usize {
        size_of_val(&self.ids[..]) + self.bytes.len() + size_of_val(&self.numbers[..])
    }
}

impl VectorSegment {
    pub async fn open(rows: Rows<'_>, column: &str, segment: &Segment) -> Result<Arc<Self>> {
        rows.cache()
            .get_or_load(
                SearchKey::Segment(segment.uuid),
                Self::read(rows, column, segment),
            )
            .await
    }

    async fn read(
        Rows { files, table, .. }: Rows<'_>,
        column: &str,
        segment: &Segment,
    ) -> Result<Self> {
        let (reader, folder) = (
            files.reader(),
            segment_folder(&table.layout.shape, segment.uuid),
        );
        let dataset = table.dataset(files, &reader).await?;
        let index = reader
            .decode(
                &folder,
                dataset.open_vector_index(column, &segment.uuid, &NoOpMetricsCollector),
            )
            .await?;
        let extreme = match segment
            .files
            .iter()
            .flatten()
            .any(|file| file.path == EXTREME_ROWS)
        {
            true => reader.whole(&folder.clone().join(EXTREME_ROWS)).await?,
            false => Default::default(),
        };
        let centres = index
            .ivf_model()
            .centroids
            .clone()
            .ok_or_else(|| Error::corrupt(&folder, "it has no centres"))?;
        let bounds = match index.quantizer() {
            Quantizer::Scalar(scale) => scale.bounds(),
            _ => 0.0..0.0,
        };
        Ok(Self {
            uuid: segment.uuid,
            centres: floats(&(Arc::new(centres) as ArrayRef))?.values().to_vec(),
            scale: (
                bounds.start as f32,
                ((bounds.end - bounds.start) / f64::from(u8::MAX)) as f32,
            ),
            extreme: extreme
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
            index,
            reader,
            folder,
        })
    }

    pub fn rows_in(&self, partition: usize) -> usize {
        self.index.partition_size(partition)
    }

    pub async fn partition(&self, cache: &SearchCache, number: usize) -> Result<Arc<Partition>> {
        let read = async {
            let reading = async {
                let batches = self
                    .index
                    .partition_reader(number, true, &NoOpMetricsCollector)
                    .await?;
                Ok(batches.try_collect::<Vec<_>>().await?)
            };
            let mut partition = Partition::default();
            for batch in self.reader.decode(&self.folder, reading).await? {
                partition
                    .extend(&batch)
                    .ok_or_else(|| Error::corrupt(&self.folder, "a partition has no vectors"))?;
            }
            Ok(partition)
        };
        cache
            .get_or_load(SearchKey::Part(self.uuid, 0, number as u32), read)
            .await
    }
}

impl Partition {
    fn extend(&mut self, batch: &RecordBatch) -> Option<()> {
        let vectors = batch
            .columns()
            .iter()
            .find(|column| matches!(column.data_type(), DataType::FixedSizeList(..)))?;
        self.ids.extend(
            batch
                .column_by_name(ROW_ID)?
                .as_primitive_opt::<UInt64Type>()?
                .values(),
        );
        match vectors
            .as_fixed_size_list()
            .values()
            .as_primitive_opt::<UInt8Type>()
        {
            Some(bytes) => self.bytes.extend(bytes.values()),
            None => self.numbers.extend(floats(vectors).ok()?.values()),
        }
        Some(())
    }
}
