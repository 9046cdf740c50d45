//! A *run* is the rows of one operation. They are converted once, however often the write is prepared.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use ferryline_formats::values::{Dialect, KeyList, LooseRows, batch_bytes, batch_of};
use ferryline_protocol::{ErrorCode, GroupId, Key, Rows};

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::spool::Spool;
use super::{Checks, RunBuilder, Unlisted};
use crate::error::{Error, Result};
use crate::resources::memory;
use crate::state::engine::Engine;
use crate::tables::format::{DataFile, LookupObjects};
use crate::tables::layout::Layout;
use crate::tables::table::Files;

/// Where a run's rows came from, so that an error can point at one.
#[derive(Clone)]
pub enum Origin {
    /// The position of an operation in its write, from 1.
    Operation(usize),
    /// The position of an update, whose rows the caller never listed.
    Update(usize),
    /// Rows that no caller listed: those of a merge, or of a forwarded entry.
    Derived,
    Files {
        /// Each file's first row and its name.
        names: Arc<[(u32, Option<String>)]>,
        lines: Arc<Lines>,
    },
    /// Rows that an upsert made or a large load listed, each with the last given row that went into it.
    Patched(Box<Self>, Arc<[u32]>),
}

impl Origin {
    /// Adds a row's place in the input to an error.
    pub fn locate(&self, row: u32, error: Error) -> Error {
        match self {
            Self::Operation(number) => error.with("operation", *number).with("row", row + 1),
            Self::Update(number) => error.with("operation", *number),
            Self::Derived => error,
            Self::Files { names, lines } => {
                let name = names[..names.partition_point(|(first, _)| *first <= row)]
                    .last()
                    .and_then(|(_, name)| name.as_deref());
                name.into_iter()
                    .fold(error.with("line", lines.of(row)), |error, name| {
                        error.with("file", name)
                    })
            }
            Self::Patched(given, rows) => given.locate(rows[row as usize], error),
        }
    }

    /// A row's position among those that the caller gave.
    pub fn given_row(&self, row: u32) -> u32 {
        match self {
            Self::Patched(_, rows) => rows[row as usize],
            _ => row,
        }
    }
}

/// The line on which each row starts.
#[derive(Default)]
pub struct Lines {
    /// The rows that are not on the line after the row before, with their lines.
    jumps: Vec<(u32, u64)>,
    rows: u32,
}

impl Lines {
    pub fn push(&mut self, line: u64) {
        if self
            .jumps
            .last()
            .is_none_or(|(row, first)| first + u64::from(self.rows - row) != line)
        {
            self.jumps.push((self.rows, line));
        }
        self.rows += 1;
    }

    fn of(&self, row: u32) -> u64 {
        let before = &self.jumps[..self.jumps.partition_point(|(first, _)| *first <= row)];
        before
            .last()
            .map_or(0, |(first, line)| line + u64::from(row - first))
    }
}

/// Rows in memory.
#[derive(Clone)]
pub enum HeldRows {
    Loose(LooseRows),
    Batch(RecordBatch),
}

/// Rows in the table's schema. They are all `held`, or all `staged`.
#[derive(Clone)]
pub struct Run {
    pub layout: Arc<Layout>,
    pub origin: Origin,
    pub held: Option<HeldRows>,
    /// Stored data files that no manifest names yet.
    pub staged: Vec<DataFile>,
    /// Each group's values, which is all that preparing needs of the rows.
    pub(super) values: Arc<[KeyList]>,
    /// For each of the type's checks, the rows that fail it.
    pub(super) failures: Vec<RoaringBitmap>,
    /// Present if `values` are of some of its rows only.
    pub unlisted: Option<Box<Unlisted>>,
    /// A copy of the staged files. A cleanup may remove them before a load commits, and its source can
    /// be read only once.
    pub(super) spool: Option<Spool>,
    /// Its part of the memory budget. Loose rows count only once they are queued.
    pub(super) _memory: Option<Arc<memory::Held>>,
}

impl Run {
    /// Converts the rows of the `operation`th operation.
    pub async fn of(
        engine: &Arc<Engine>,
        layout: &Arc<Layout>,
        (rows, dialect): (&Rows, Dialect),
        operation: usize,
    ) -> Result<Self> {
        let (def, origin) = (&layout.def, Origin::Operation(operation));
        let limit = engine.settings.stage_bytes;
        if let Rows::Json(rows) = rows
            && let Some(loose) =
                LooseRows::from_json(&def.def, &engine.random, (rows, dialect), limit)?
        {
            let values = def.groups.iter().map(|group| loose.values(&group.columns));
            let mut failures = Vec::new();
            if def.def.checks().len() > 0 {
                let rows = batch_of(&layout.rows, &Vec::from_iter(loose.rows()))?;
                Checks::of(engine, layout)?.note_failures(&rows, 0, &mut failures)?;
            }
            return Ok(Self {
                layout: layout.clone(),
                origin,
                failures,
                values: values.collect::<Result<_, _>>()?,
                held: Some(HeldRows::Loose(loose)),
                staged: Vec::new(),
                unlisted: None,
                spool: None,
                _memory: None,
            });
        }
        Box::pin(RunBuilder::new(engine, layout).convert(rows, dialect, origin)).await
    }

    /// The same rows in new files, from the spool.
    pub async fn restaged(&self, engine: &Engine) -> Result<Self> {
        let (mut run, mut start, layout) = (self.clone(), 0, &self.layout);
        let groups = Vec::from_iter(layout.distinct.iter().map(|(group, _)| *group));
        for file in &mut run.staged {
            let spool = self
                .spool
                .as_ref()
                .ok_or_else(|| Error::internal("staged rows have no copy"))?;
            let bytes = spool.read(start, file.size).await.map_err(copy_lost)?;
            (*file, start) = (file.renamed(engine.random.next()), start + file.size);
            let mut objects = file.objects(&layout.shape, bytes);
            let values = Files::new(engine.tables.clone(), objects.clone().into())
                .values(layout, file, &groups)
                .await?;
            let lookups = file.lookups(&layout.shape, &Vec::from_iter(&values)).await;
            objects.extend(lookups.into_iter().flat_map(LookupObjects::into_objects));
            engine.storage.put_all(&objects).await?;
        }
        Ok(run)
    }

    /// Each staged file, after the number of its first row.
    pub fn files(&self) -> impl Iterator<Item = (u32, &DataFile)> {
        self.staged.iter().scan(0, |next, file| {
            Some((std::mem::replace(next, *next + file.rows), file))
        })
    }

    /// How many rows it has, listed or not.
    pub fn all_rows(&self) -> u64 {
        u64::from(self.len())
            + self
                .unlisted
                .as_ref()
                .map_or(0, |unlisted| unlisted.rows.len())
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
        match &self.held {
            Some(HeldRows::Loose(rows)) => rows.bytes(),
            Some(HeldRows::Batch(batch)) => batch_bytes(batch),
            None => 0,
        }
    }

    /// The rows that it holds in memory.
    pub fn held_batch(&self) -> Option<Result<RecordBatch>> {
        self.held.as_ref().map(|held| match held {
            HeldRows::Loose(rows) => Ok(batch_of(&self.layout.rows, &Vec::from_iter(rows.rows()))?),
            HeldRows::Batch(batch) => Ok(batch.clone()),
        })
    }

    /// Each row's value in some columns, if it holds its rows.
    pub fn held_values(&self, columns: &[usize]) -> Option<Result<KeyList>> {
        let mut list = KeyList::default();
        let values = match self.held.as_ref()? {
            HeldRows::Loose(rows) => rows.values(columns),
            HeldRows::Batch(batch) => list
                .extend(columns.iter().map(|at| batch.column(*at)))
                .map(|()| list),
        };
        Some(values.map_err(Error::from))
    }

    /// The same wherever its rows are.
    pub async fn values_in(&self, files: &Files, columns: &[usize]) -> Result<KeyList> {
        let mut list = self.held_values(columns).transpose()?.unwrap_or_default();
        for file in &self.staged {
            let mut batches = files.columns(&self.layout, file, columns).await?;
            while let Some(batch) = batches.try_next().await? {
                list.extend(batch.columns().iter())?;
            }
        }
        Ok(list)
    }

    /// The given rows, which ascend and do not repeat.
    pub async fn take(&self, files: &Files, mut rows: &[u32]) -> Result<RecordBatch> {
        if let Some(batch) = self.held_batch() {
            let rows = UInt32Array::from(rows.to_vec());
            return take_record_batch(&batch?, &rows).map_err(Error::internal);
        }
        let mut batches = Vec::new();
        for (start, file) in self.files() {
            let (within, later) = rows.split_at(rows.partition_point(|r| *r < start + file.rows));
            if !within.is_empty() {
                let offsets = within.iter().map(|row| row - start).collect();
                batches.push(files.take(&self.layout, file, offsets).await?);
            }
            rows = later;
        }
        concat_batches(&self.layout.shape.arrow, &batches).map_err(Error::internal)
    }
}

fn copy_lost(fault: std::io::Error) -> Error {
    let message = format!("a cleanup ran during the load, whose temporary copy is lost: {fault}");
    Error::new(ErrorCode::Conflict, message)
        .with_hint("nothing was committed; give TMPDIR room for the rows, and load again")
}
