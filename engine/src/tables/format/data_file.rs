//! Data files: one for each fragment, with the objects that go with it, and how it is read.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use ferryline_formats::values::BATCH_ROWS;
use ferryline_protocol::Checksum;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lance_core::cache::{CacheKey, LanceCache};
use lance_core::datatypes::Field;
use lance_encoding::decoder::{EncodedBatchLayout, FilterExpression, decode_batch};
use lance_encoding::encoder::EncodedBatch;
use lance_file::LanceEncodingsIo;
use lance_file::reader::{CachedFileMetadata, EncodedBatchReaderExt, FileReader};
use lance_file::versions::reader_projection_from_field_ids;
use lance_io::ReadBatchParams;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_table::format::Fragment;
use object_store::path::Path;

use super::{Conversion, FILE_VERSION, Inline, Shape, batch_as, origins_path, with_json_as};
use crate::error::{Error, Result};
use crate::store::storage::{BlockSums, FileId, Object, Reader, for_lance, sums_path};

/// Lance fetches a file of up to this size whole, which lets its checksum be checked.
pub const WHOLE_FILE_BYTES: usize = 256 << 10;
/// For a few rows of a larger file: the tail that is fetched, and the gap that a request bridges.
const SPARSE_BLOCK_BYTES: usize = 4 << 10;
const BATCH_READAHEAD: u32 = 2;
const READ_BUFFER_BYTES: u64 = 64 << 20;

type LanceBatches = BoxStream<'static, lance_core::Result<RecordBatch>>;

/// Which rows of a file to read. Deleted rows count like any others.
pub enum Selection {
    All,
    /// Offsets in ascending order, none repeated.
    Rows(Vec<u32>),
}

impl Selection {
    /// Those of some rows in memory.
    pub fn of(self, rows: RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::All => Ok(rows),
            Self::Rows(offsets) => {
                take_record_batch(&rows, &UInt32Array::from(offsets)).map_err(Error::internal)
            }
        }
    }
}

/// The rows of one fragment: a Lance file, or until the next checkpoint a part of a catalog version.
#[derive(Debug, Clone)]
pub struct DataFile {
    pub id: FileId,
    pub rows: u32,
    pub size: u64,
    pub inline: Option<Arc<Inline>>,
    /// Present while a schema change is prepared: the file as it is stored, and how to read that.
    pub(super) converted: Option<Arc<(Self, Arc<Conversion>)>>,
    pub(super) lance: lance_table::format::DataFile,
}

impl DataFile {
    /// The file of a fragment in the manifest at `manifest`.
    pub fn of(fragment: &Fragment, manifest: &Path) -> Result<Self> {
        let parsed = || match &fragment.files[..] {
            [file] => Self::stored(file, fragment.physical_rows?.try_into().ok()?),
            _ => None,
        };
        parsed().ok_or_else(|| Error::corrupt(manifest, "Ferryline did not write its fragments"))
    }

    pub(super) fn stored(file: &lance_table::format::DataFile, rows: u32) -> Option<Self> {
        Some(Self {
            id: FileId::parse(&file.path)?,
            rows,
            size: file.file_size_bytes.get()?.get(),
            inline: None,
            converted: None,
            lance: file.clone(),
        })
    }

    pub fn of_inline(inline: Inline, nonce: u64) -> Self {
        let (checksum, fields) = (Checksum::of(&inline.stream), inline.fields.to_vec());
        Self {
            id: FileId { nonce, checksum },
            rows: inline.rows(),
            size: inline.stream.len() as u64,
            lance: lance_table::format::DataFile::new(
                "",
                fields,
                Vec::new(),
                FILE_VERSION,
                None,
                None,
            ),
            inline: Some(Arc::new(inline)),
            converted: None,
        }
    }

    pub fn is_inline(&self) -> bool {
        self.inline.is_some()
            || self
                .converted
                .as_ref()
                .is_some_and(|stored| stored.0.is_inline())
    }

    /// The same rows, for reading under a new shape.
    pub fn converted(&self, conversion: &Arc<Conversion>) -> Self {
        let converted = Some(Arc::new((self.clone(), conversion.clone())));
        Self {
            inline: None,
            converted,
            ..self.clone()
        }
    }

    pub fn is_converted(&self) -> bool {
        self.converted.is_some()
    }

    /// What a row takes in it, on average.
    pub fn row_bytes(&self) -> u64 {
        self.size / u64::from(self.rows.max(1))
    }

    pub fn last_field_id(&self) -> Option<i32> {
        self.lance.fields.iter().copied().max()
    }

    pub fn fragment(&self, id: u32) -> Fragment {
        Fragment {
            files: vec![self.lance.clone()],
            physical_rows: Some(self.rows as usize),
            ..Fragment::new(id.into())
        }
    }

    pub fn path(&self, shape: &Shape) -> Path {
        shape.folder.clone().join("data").join(&*self.lance.path)
    }

    /// Where it and the objects that go with it are.
    pub fn paths(&self, shape: &Shape) -> impl Iterator<Item = Path> + use<> {
        let path = self.path(shape);
        let sums = sums_path(&path).filter(|_| self.size > WHOLE_FILE_BYTES as u64);
        let origins = self
            .id
            .has_origins()
            .then(|| origins_path(&shape.folder, self.id));
        [Some(path), sums, origins]
            .into_iter()
            .chain(self.lookup_paths(shape))
            .flatten()
    }

    /// What to store for it, apart from its [`lookups`](Self::lookups): itself first.
    pub fn objects(&self, shape: &Shape, bytes: bytes::Bytes) -> Vec<Object> {
        let path = self.path(shape);
        let mut objects = vec![Object { path, bytes }];
        if self.size > WHOLE_FILE_BYTES as u64 {
            objects.extend(BlockSums::encode(&objects[0]));
        }
        objects
    }

    /// A write's file under a fresh name.
    pub fn renamed(&self, random: u64) -> Self {
        let mut renamed = self.clone();
        renamed.id.nonce = random << u8::BITS;
        renamed.indexed_by(self.group_names())
    }

    /// Whether it has a column that was dropped.
    pub fn stores_more_than(&self, shape: &Shape) -> bool {
        self.lance
            .fields
            .iter()
            .any(|id| shape.lance.field_by_id(*id).is_none())
    }

    /// Whether it is fetched whole, whatever is wanted of it, and is worth keeping decoded.
    pub fn is_small(&self) -> bool {
        self.size <= WHOLE_FILE_BYTES as u64 && self.rows as usize <= 4 * BATCH_ROWS
    }

    /// Streams the given columns, in the given order. One that is newer than the file is all null.
    pub async fn read(
        &self,
        reader: Arc<Reader>,
        shape: &Shape,
        columns: &[usize],
        selection: Selection,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match self.converted.as_deref() {
            Some((file, conversion)) => {
                Box::pin(conversion.read(file, reader, (shape, columns), selection)).await
            }
            None => self.read_as_stored(reader, shape, columns, selection).await,
        }
    }

    pub(super) async fn read_as_stored(
        &self,
        reader: Arc<Reader>,
        shape: &Shape,
        columns: &[usize],
        selection: Selection,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(inline) = &self.inline {
            return Ok(in_batches(selection.of(inline.columns(shape, columns)?)?));
        }
        let path = self.path(shape);
        let schema = shape.project(columns)?;
        let is_stored = |column: &usize| self.stores(&shape.lance.fields[*column]);
        let stored: Vec<usize> = columns.iter().copied().filter(is_stored).collect();
        let batches = match stored.is_empty() {
            true => self.columnless_batches(&selection),
            false => {
                let is_sparse =
                    matches!(selection, Selection::Rows(_)) && self.size > WHOLE_FILE_BYTES as u64;
                let block = if is_sparse {
                    SPARSE_BLOCK_BYTES
                } else {
                    WHOLE_FILE_BYTES
                };
                // Finding a few rows takes several round trips of metadata, and reading them only one.
                let cache = if is_sparse {
                    reader.metadata_of(&path)
                } else {
                    LanceCache::no_cache()
                };
                let opening = self.open(
                    (for_lance(reader.clone(), block)?, cache),
                    &path,
                    shape,
                    &stored,
                    selection,
                );
                reader.decode(&path, Box::pin(opening)).await?
            }
        };
        let advance = move |mut batches: LanceBatches| {
            let (reader, path, schema) = (reader.clone(), path.clone(), schema.clone());
            async move {
                let Some(batch) = reader.decode(&path, batches.try_next()).await? else {
                    return Ok(None);
                };
                let checked = with_nulls(&batch, schema);
                let checked = checked.map_err(|fault| Error::corrupt(&path, fault))?;
                Ok(Some((checked, batches)))
            }
        };
        Ok(stream::try_unfold(batches, advance).boxed())
    }

    /// All of a file that is small and has every column. Its bytes are decoded where they are,
    /// without the scheduler and the tasks that a reader of Lance's starts.
    pub async fn read_whole(&self, reader: &Reader, shape: &Shape) -> Result<RecordBatch> {
        let path = self.path(shape);
        let bytes = reader.whole(&path).await?;
        let decoding = async {
            let encoded = EncodedBatch::try_from_self_described_lance(bytes)?;
            let (filter, layout) = (
                FilterExpression::no_filter(),
                EncodedBatchLayout::Structural,
            );
            let cache = Some(Arc::new(LanceCache::no_cache()));
            decode_batch(&encoded, &filter, Arc::default(), true, layout, cache).await
        };
        let batch = reader.decode(&path, Box::pin(decoding)).await?;
        let batch = RecordBatch::try_new(shape.arrow.clone(), batch.columns().to_vec());
        let batch = batch
            .ok()
            .filter(|batch| batch.num_rows() == self.rows as usize);
        batch.ok_or_else(|| Error::corrupt(&path, "it is not what the manifest describes"))
    }

    /// A list is stored under the id of its innermost item.
    pub fn stores(&self, field: &Field) -> bool {
        self.lance.fields.contains(&field.id) || field.children.iter().any(|item| self.stores(item))
    }

    fn columnless_batches(&self, selection: &Selection) -> LanceBatches {
        let rows = match selection {
            Selection::All => self.rows as usize,
            Selection::Rows(offsets) => offsets.len(),
        };
        let batch = move |start: usize| {
            let size = RecordBatchOptions::new().with_row_count(Some(BATCH_ROWS.min(rows - start)));
            let no_columns = Arc::new(Schema::empty());
            Ok(RecordBatch::try_new_with_options(
                no_columns,
                Vec::new(),
                &size,
            )?)
        };
        stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
    }

    async fn open(
        &self,
        (store, cache): (Arc<lance_io::object_store::ObjectStore>, LanceCache),
        path: &Path,
        shape: &Shape,
        columns: &[usize],
        selection: Selection,
    ) -> lance_core::Result<LanceBatches> {
        let scheduler = ScanScheduler::new(store, SchedulerConfig::new(READ_BUFFER_BYTES));
        let file = scheduler
            .open_file(path, &self.lance.file_size_bytes)
            .await?;
        let metadata = cache
            .get_or_insert_with_key(Footer, || FileReader::read_all_metadata(&file))
            .await?;
        let io = Arc::new(LanceEncodingsIo::new(file));
        let file = FileReader::try_open_with_file_metadata(
            io,
            path.clone(),
            None,
            Arc::default(),
            metadata,
            &cache,
            Default::default(),
        );
        let file = file.await?;
        if file.num_rows() != u64::from(self.rows) {
            let fault = "its row count is not the manifest's";
            return Err(lance_core::Error::corrupt_file(path.clone(), fault));
        }
        let wanted = lance_core::datatypes::Schema {
            fields: (columns.iter().map(|at| shape.lance.fields[*at].clone())).collect(),
            metadata: Default::default(),
        };
        let stored = self.lance.fields.iter().zip(&*self.lance.column_indices);
        let stored = stored.filter_map(|(id, at)| Some((*id as u32, u32::try_from(*at).ok()?)));
        let projection =
            reader_projection_from_field_ids(file.version(), &wanted, &stored.collect())?;
        let rows = match selection {
            Selection::All => ReadBatchParams::RangeFull,
            Selection::Rows(offsets) => ReadBatchParams::Indices(UInt32Array::from(offsets)),
        };
        let (size, filter) = (BATCH_ROWS as u32, FilterExpression::no_filter());
        let batches = file.read_stream_projected(rows, size, BATCH_READAHEAD, projection, filter);
        Ok(batches.await?.boxed())
    }
}

/// The key of a file's footer, in the part of a cache that is that file's.
struct Footer;

impl CacheKey for Footer {
    type ValueType = CachedFileMetadata;

    fn key(&self) -> std::borrow::Cow<'_, str> {
        Self::type_name().into()
    }

    fn type_name() -> &'static str {
        "Footer"
    }
}

fn in_batches(rows: RecordBatch) -> BoxStream<'static, Result<RecordBatch>> {
    let count = rows.num_rows();
    let batch = move |start: usize| Ok(rows.slice(start, BATCH_ROWS.min(count - start)));
    stream::iter((0..count).step_by(BATCH_ROWS).map(batch)).boxed()
}

/// The batch in `schema`, with nulls for the columns that it lacks.
fn with_nulls(batch: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch, ArrowError> {
    if batch.num_columns() == schema.fields().len() {
        return batch_as(batch, &schema);
    }
    let columns = schema
        .fields()
        .iter()
        .map(|field| match batch.column_by_name(field.name()) {
            Some(stored) => with_json_as(stored, field.data_type()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
}
