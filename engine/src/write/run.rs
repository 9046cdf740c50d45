//! The rows of one operation, converted once and kept however often the write is prepared.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use ferryline_protocol::{Error, GroupId, Key, Result, Rows};
use futures::future::{FutureExt, OptionFuture};
use tokio_util::task::AbortOnDropHandle;

use super::spool::Spool;
use crate::Engine;
use crate::format::DataFile;
use crate::table::{Files, FragmentWriter, Layout};
use crate::values::{KeyList, RowBuilder, batch_bytes, conform};

/// Where a run's rows came from, so that an error can point at one.
#[derive(Clone)]
pub enum Origin {
    /// The position of an operation in its write, from 1.
    Operation(usize),
    /// The position of an update, whose rows the caller never listed.
    Update(usize),
    Merge,
    File {
        name: Option<String>,
        /// The line on which each row starts.
        lines: Arc<[u64]>,
    },
}

/// Rows in the table's schema. They are all in `in_memory`, or all in `staged`.
#[derive(Clone)]
pub struct Run {
    pub layout: Arc<Layout>,
    pub origin: Origin,
    pub in_memory: Option<RecordBatch>,
    /// Stored data files that no manifest names yet.
    pub staged: Vec<DataFile>,
    /// Each group's values, which is all that preparing needs of the rows.
    values: Arc<[KeyList]>,
    spool: Option<Spool>,
}

impl Run {
    /// Converts the rows of the `operation`th operation.
    pub async fn of(
        engine: &Arc<Engine>,
        layout: &Arc<Layout>,
        rows: &Rows,
        operation: usize,
    ) -> Result<Self> {
        let mut run = RunBuilder::new(engine, layout);
        match rows {
            Rows::Json(rows) => run.push_json(rows).await?,
            Rows::Arrow(batches) => run.push_arrow(batches).await?,
        }
        run.finish(Origin::Operation(operation)).await
    }

    /// The same rows in new files, from the spool.
    pub async fn restaged(&self, engine: &Engine) -> Result<Self> {
        let (mut run, mut start, mut first_row) = (self.clone(), 0, 0);
        for file in &mut run.staged {
            let spool = self
                .spool
                .as_ref()
                .ok_or_else(|| Error::internal("staged rows have no copy"))?;
            let bytes = spool.read(start, file.size).await?;
            (*file, start) = (file.renamed(engine.ambient.random()), start + file.size);
            let keys = self.keys().encoded(first_row..first_row + file.rows);
            let objects = file.objects(&self.layout.shape, bytes, keys).await;
            engine.storage.put_all(&objects).await?;
            first_row += file.rows;
        }
        Ok(run)
    }

    pub fn keys(&self) -> &KeyList {
        self.values(GroupId::KEY)
    }

    pub fn values(&self, group: GroupId) -> &KeyList {
        &self.values[group.index()]
    }

    pub fn len(&self) -> u32 {
        self.keys().len()
    }

    pub fn key(&self, row: u32) -> Key<'_> {
        self.keys().key(row)
    }

    /// A row's value in a group, unless it has a null there.
    pub fn value(&self, group: GroupId, row: u32) -> Option<Key<'_>> {
        self.values[group.index()].value(row)
    }

    /// The size of the rows that it holds in memory.
    pub fn bytes(&self) -> usize {
        self.in_memory.as_ref().map_or(0, batch_bytes)
    }

    /// Adds a row's place in the input to an error.
    pub fn locate(&self, row: u32, error: Error) -> Error {
        match &self.origin {
            Origin::Operation(number) => error.with("operation", *number).with("row", row + 1),
            Origin::Update(number) => error.with("operation", *number),
            Origin::Merge => error,
            Origin::File { name, lines } => {
                let error = error.with("line", lines[row as usize]);
                name.iter()
                    .fold(error, |error, name| error.with("file", &**name))
            }
        }
    }

    /// The given rows, which ascend and do not repeat.
    pub async fn take(&self, files: &Files, mut rows: &[u32]) -> Result<RecordBatch> {
        if let Some(batch) = &self.in_memory {
            let rows = UInt32Array::from(rows.to_vec());
            return take_record_batch(batch, &rows).map_err(Error::internal);
        }
        let (mut batches, mut start) = (Vec::new(), 0);
        for file in &self.staged {
            let (within, later) = rows.split_at(rows.partition_point(|r| *r < start + file.rows));
            if !within.is_empty() {
                let offsets = within.iter().map(|row| row - start).collect();
                batches.push(files.take(&self.layout, file, offsets).await?);
            }
            (rows, start) = (later, start + file.rows);
        }
        concat_batches(&self.layout.shape.arrow, &batches).map_err(Error::internal)
    }
}

/// Holds rows in memory until they pass `stage_bytes`, and from then on streams them to storage.
pub struct RunBuilder<'a> {
    engine: &'a Arc<Engine>,
    layout: &'a Arc<Layout>,
    values: Vec<KeyList>,
    held: Vec<RecordBatch>,
    bytes: usize,
    keeps_rows: bool,
    spool: Option<Spool>,
    writer: Option<Box<FragmentWriter>>,
    storing: Option<AbortOnDropHandle<Result<DataFile>>>,
    staged: Vec<DataFile>,
}

impl<'a> RunBuilder<'a> {
    pub fn new(engine: &'a Arc<Engine>, layout: &'a Arc<Layout>) -> Self {
        Self {
            engine,
            layout,
            values: (layout.def.groups.iter().map(|_| KeyList::default())).collect(),
            held: Vec::new(),
            bytes: 0,
            keeps_rows: true,
            spool: None,
            writer: None,
            storing: None,
            staged: Vec::new(),
        }
    }

    /// For rows that cannot be had again, so that they can be [`restaged`](Run::restaged).
    pub fn spooled(self) -> Self {
        Self {
            spool: Some(Spool::default()),
            ..self
        }
    }

    /// For a run that is only checked, and never committed.
    pub fn keep_no_rows(&mut self) {
        (self.keeps_rows, self.writer) = (false, None);
    }

    async fn push_json(&mut self, rows: &[serde_json::Value]) -> Result<()> {
        let mut builder = RowBuilder::new(self.layout, &self.engine.ambient, rows.len());
        for (position, row) in rows.iter().enumerate() {
            let pushed = builder.push_json(row);
            pushed.map_err(|error| error.with("row", position + 1))?;
            if builder.is_full() || position + 1 == rows.len() {
                self.push(builder.flush()?).await?;
            }
        }
        Ok(())
    }

    async fn push_arrow(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let mut first_row = 1;
        for batch in batches {
            for piece in conform(batch, self.layout, &self.engine.ambient, first_row)? {
                self.push(piece?).await?;
            }
            first_row += batch.num_rows();
        }
        Ok(())
    }

    /// Adds rows that are in the table's schema.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        for (values, group) in self.values.iter_mut().zip(&self.layout.def.groups) {
            values.extend(group.columns.iter().map(|at| batch.column(*at)))?;
        }
        if !self.keeps_rows {
            return Ok(());
        }
        self.bytes += batch_bytes(&batch);
        self.held.extend(Some(batch).filter(|b| b.num_rows() > 0));
        if self.bytes > self.engine.settings.stage_bytes {
            Box::pin(self.stage_held()).await?;
        }
        Ok(())
    }

    async fn stage_held(&mut self) -> Result<()> {
        for batch in std::mem::take(&mut self.held) {
            let mut writer = match self.writer.take() {
                Some(writer) => writer,
                None => Box::new(FragmentWriter::new(self.layout)?),
            };
            writer.push(batch).await?;
            match writer.weight() < self.engine.settings.fragment_bytes {
                true => self.writer = Some(writer),
                false => self.store(writer.indexed_on_demand()).await?,
            }
        }
        Ok(())
    }

    /// One file is stored while the next is encoded.
    async fn store(&mut self, writer: FragmentWriter) -> Result<()> {
        self.finish_storing().await?;
        let storing = stage(self.engine.clone(), writer, self.spool.clone());
        self.storing = Some(self.engine.start(storing.boxed()));
        Ok(())
    }

    async fn finish_storing(&mut self) -> Result<()> {
        if let Some(storing) = self.storing.take() {
            self.staged.push(storing.await.map_err(Error::internal)??);
        }
        Ok(())
    }

    pub async fn finish(mut self, origin: Origin) -> Result<Run> {
        if let Some(writer) = self.writer.take() {
            Box::pin(self.store(*writer)).await?;
        }
        self.finish_storing().await?;
        let in_memory = match self.held.len() {
            0 | 1 => self.held.pop(),
            _ => Some(
                concat_batches(&self.layout.shape.arrow, &self.held).map_err(Error::internal)?,
            ),
        };
        Ok(Run {
            layout: self.layout.clone(),
            origin,
            in_memory,
            staged: self.staged,
            values: self.values.into(),
            spool: self.spool,
        })
    }
}

#[tracing::instrument(level = "debug", skip_all)]
async fn stage(
    engine: Arc<Engine>,
    writer: FragmentWriter,
    spool: Option<Spool>,
) -> Result<DataFile> {
    engine.require_writable().await?;
    let (file, objects) = writer.finish(&engine).await?;
    let copy = OptionFuture::from(
        spool
            .as_ref()
            .map(|spool| spool.append(objects[0].bytes.clone())),
    );
    futures::join!(engine.storage.put_all(&objects), copy).0?;
    Ok(file)
}
