//! Makes a [`Run`] of rows that come in batches, of any number.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use ferryline_formats::values::{Dialect, KeyList, RowBuilder, batch_bytes, conform};
use ferryline_protocol::{ErrorCode, JsonRows, Rows};
use futures::future::{FutureExt, OptionFuture};
use roaring::RoaringBitmap;
use tokio_util::task::AbortOnDropHandle;

use super::repeats::Repeats;
use super::spool::Spool;
use super::{Checks, HeldRows, Origin, Run, Unlisted};
use crate::error::{Error, Result};
use crate::resources::memory;
use crate::resources::pacing::pace;
use crate::state::engine::Engine;
use crate::tables::format::{DataFile, Packing};
use crate::tables::layout::Layout;
use crate::tables::table::FragmentWriter;

/// Preparing a write holds its keys several times: in lists, in tables and in footprints.
pub(super) const COPIES_OF_KEYS: usize = 4;
/// A batch on its way in has others behind it, and a file that is being encoded has its source.
const COPIES_IN_FLIGHT: usize = 2;

/// Holds rows in memory until they pass `stage_bytes`, and from then on streams them to storage.
pub struct RunBuilder<'a> {
    engine: &'a Arc<Engine>,
    layout: &'a Arc<Layout>,
    /// Each group's. Empty once the rows are too many to list.
    values: Vec<KeyList>,
    rows: u32,
    /// Present if the rows may go unlisted.
    repeats: Option<Repeats>,
    /// Planned with the first rows.
    checks: Option<Checks>,
    failures: Vec<RoaringBitmap>,
    held: Vec<RecordBatch>,
    bytes: usize,
    keeps_rows: bool,
    spool: Option<Spool>,
    writer: Option<Box<FragmentWriter>>,
    storing: Option<AbortOnDropHandle<Result<DataFile>>>,
    staged: Vec<DataFile>,
    memory: memory::Held,
    /// The weight of the file that is being stored.
    storing_bytes: usize,
}

impl<'a> RunBuilder<'a> {
    pub fn new(engine: &'a Arc<Engine>, layout: &'a Arc<Layout>) -> Self {
        Self {
            engine,
            layout,
            values: (layout.def.groups.iter().map(|_| KeyList::default())).collect(),
            rows: 0,
            repeats: None,
            checks: None,
            failures: Vec::new(),
            held: Vec::new(),
            bytes: 0,
            keeps_rows: true,
            spool: None,
            writer: None,
            storing: None,
            staged: Vec::new(),
            memory: engine.memory.work.hold(),
            storing_bytes: 0,
        }
    }

    /// For rows that cannot be had again, so that they can be [`restaged`](Run::restaged).
    pub fn spooled(self) -> Self {
        Self {
            spool: Some(Spool::default()),
            ..self
        }
    }

    /// Lets go of the rows' values once they are many. Such a run must be [screened].
    ///
    /// [screened]: super::Draft::screen
    pub fn unlisted_if_large(self) -> Self {
        Self {
            repeats: Some(Repeats::new(self.engine.settings.fragment_bytes)),
            ..self
        }
    }

    /// How many rows it has.
    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// For a run that is only checked, and never committed.
    pub fn keep_no_rows(&mut self) {
        (self.keeps_rows, self.writer) = (false, None);
    }

    /// The run of one operation's rows.
    pub(super) async fn convert(
        mut self,
        rows: &Rows,
        dialect: Dialect,
        origin: Origin,
    ) -> Result<Run> {
        match rows {
            Rows::Json(rows) => self.push_json(rows, dialect).await?,
            Rows::Arrow(batches) => self.push_arrow(batches).await?,
        }
        self.finish(origin).await
    }

    async fn push_json(&mut self, rows: &JsonRows, dialect: Dialect) -> Result<()> {
        let mut builder = RowBuilder::new(&self.layout.rows, &self.engine.random, rows.count());
        for (position, row) in rows.iter().enumerate() {
            let pushed = builder.push_json(&*row?, dialect);
            pushed.map_err(|error| error.with("row", position + 1))?;
            if builder.is_full() || position + 1 == rows.count() {
                self.push(builder.flush()?).await?;
            }
            pace(position).await;
        }
        Ok(())
    }

    async fn push_arrow(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let mut first_row = 1;
        for batch in batches {
            for piece in conform(batch, &self.layout.rows, &self.engine.random, first_row)? {
                self.push(piece?).await?;
            }
            first_row += batch.num_rows();
        }
        Ok(())
    }

    /// Adds rows that are in the table's schema.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let checks = match &self.checks {
            Some(checks) => checks,
            None => self.checks.insert(Checks::of(self.engine, self.layout)?),
        };
        checks.note_failures(&batch, self.rows, &mut self.failures)?;
        let rows = u32::try_from(batch.num_rows())
            .ok()
            .and_then(|more| self.rows.checked_add(more));
        self.rows = rows.ok_or_else(|| {
            Error::new(ErrorCode::TooLarge, "one write has over 4 billion rows")
                .with_hint("split it into several")
        })?;
        for (values, group) in self.values.iter_mut().zip(&self.layout.def.groups) {
            values.extend(group.columns.iter().map(|at| batch.column(*at)))?;
        }
        let bytes = batch_bytes(&batch);
        let file = self.writer.as_ref().map_or(0, |writer| writer.weight());
        let in_flight = COPIES_IN_FLIGHT * (bytes + file) + self.storing_bytes;
        self.memory
            .resize(self.resident_bytes() + in_flight)
            .await?;
        if !self.keeps_rows {
            return Ok(());
        }
        self.bytes += bytes;
        self.held.extend(Some(batch).filter(|b| b.num_rows() > 0));
        if self.bytes > self.engine.settings.stage_bytes {
            Box::pin(self.stage_held()).await?;
            if self.repeats.is_some() && self.is_too_large_to_list() {
                self.values.clear();
            }
        }
        Ok(())
    }

    /// Such a write has its tables to itself anyway, whatever its keys are.
    fn is_too_large_to_list(&self) -> bool {
        let settings = &self.engine.settings;
        self.rows as usize > settings.max_footprint_keys
            && self.values.iter().map(KeyList::memory).sum::<usize>() > settings.fragment_bytes / 2
    }

    /// What stays in memory for as long as the run does.
    fn resident_bytes(&self) -> usize {
        let keys: usize = self.values.iter().map(KeyList::memory).sum();
        let of_the_file: usize = self
            .writer
            .iter()
            .flat_map(|writer| writer.values())
            .map(KeyList::memory)
            .sum();
        COPIES_OF_KEYS * keys
            + COPIES_IN_FLIGHT * of_the_file
            + self.repeats.as_ref().map_or(0, Repeats::bytes)
            + self.held.iter().map(batch_bytes).sum::<usize>()
    }

    async fn stage_held(&mut self) -> Result<()> {
        for batch in std::mem::take(&mut self.held) {
            let mut writer = match self.writer.take() {
                Some(writer) => writer,
                None => Box::new(FragmentWriter::new(self.layout, Packing::Dense)?),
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
        self.storing_bytes = writer.weight();
        let first_row = self.staged.iter().map(|file| file.rows).sum();
        let storing = stage(
            self.engine.clone(),
            writer,
            self.spool.clone(),
            self.repeats.clone().map(|repeats| (repeats, first_row)),
        );
        self.storing = Some(self.engine.runtimes.start(storing.boxed()));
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
        let unlisted = match self.repeats.take().filter(|_| self.values.is_empty()) {
            Some(repeats) => Some(Unlisted {
                rows: RoaringBitmap::from_iter(0..self.rows),
                repeats: Box::pin(repeats.find(self.engine)).await?,
                listed: Arc::default(),
                may_replace: true,
            }),
            None => None,
        };
        self.values
            .resize(self.layout.def.groups.len(), KeyList::default());
        self.memory.resize(self.resident_bytes()).await?;
        let held = match self.held.len() {
            0 | 1 => self.held.pop(),
            _ => Some(
                concat_batches(&self.layout.shape.arrow, &self.held).map_err(Error::internal)?,
            ),
        };
        Ok(Run {
            layout: self.layout.clone(),
            origin,
            held: held.map(HeldRows::Batch),
            staged: self.staged,
            values: self.values.into(),
            failures: self.failures,
            unlisted: unlisted.map(Box::new),
            spool: self.spool,
            _memory: Some(Arc::new(self.memory)),
        })
    }
}

#[tracing::instrument(level = "debug", skip_all)]
async fn stage(
    engine: Arc<Engine>,
    writer: FragmentWriter,
    spool: Option<Spool>,
    repeats: Option<(Repeats, u32)>,
) -> Result<DataFile> {
    engine.require_writable().await?;
    if let Some((repeats, first_row)) = repeats {
        repeats.add(first_row, &writer.distinct_values()).await;
    }
    let (file, objects) = writer.finish(&engine.tables).await?;
    let copy = OptionFuture::from(
        spool
            .as_ref()
            .map(|spool| spool.append(objects[0].bytes.clone())),
    );
    futures::join!(engine.storage.put_all(&objects), copy).0?;
    Ok(file)
}
