//! Sorts out the rows of a large load, a file at a time, so that it need not hold their values.
//!
//! Nearly every row can neither break a constraint nor bear on another row's fate. Only the others are
//! *listed*, and go through the same steps and the same checker as any write's rows.

use std::collections::HashSet;
use std::sync::Arc;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{GroupId, Key, Mode};
use roaring::RoaringBitmap;

use super::{Draft, Origin, Run};
use crate::error::Result;
use crate::resources::pacing::pace;
use crate::tables::format::DataFile;
use crate::tables::table::{Address, Files, Table};

/// What a run has beside its listed rows. These number the rows of its files.
#[derive(Clone)]
pub struct Unlisted {
    pub rows: RoaringBitmap,
    /// Those that may share a key or a unique value with another.
    pub(super) repeats: RoaringBitmap,
    /// Where each listed row is.
    pub listed: Arc<[u32]>,
    /// Whether a stored row may have the key of one. If so, the commit finds it.
    pub may_replace: bool,
}

/// What the stored rows say of a load's.
#[derive(Default)]
struct Clashes {
    rows: RoaringBitmap,
    /// The stored rows with a unique value that a row with another key wants.
    contested: HashSet<Address>,
}

impl Draft {
    /// The run with those of its rows listed that have to be. An insert is screened only until over
    /// `tolerated` rows are sure to be refused, and the flag says whether it has come to that.
    pub(crate) async fn screen(
        &mut self,
        run: &Arc<Run>,
        mode: Mode,
        tolerated: usize,
    ) -> Result<(Arc<Run>, bool)> {
        let Some(unlisted) = &run.unlisted else {
            return Ok((run.clone(), false));
        };
        let table = self.open(run.layout.def.id).await?;
        let (stored, files) = (
            self.tables[table].stored.clone(),
            self.snapshot.files().clone(),
        );
        let groups = groups_to_look_up(run, mode);
        if !groups.is_empty() {
            self.read_table(stored.pin.table);
        }
        let (mut clashes, mut is_doomed) = (Clashes::default(), false);
        for (start, file) in run.files() {
            if stored.pin.rows > 0 && !groups.is_empty() {
                let values = files.values(&run.layout, file, &groups).await?;
                clashes
                    .note(&stored, &files, mode, start, (&groups, &values))
                    .await?;
            }
            self.note_missing_ends(run, (start, file), &mut clashes.rows)
                .await?;
            is_doomed = mode == Mode::Insert && clashes.rows.len() > tolerated as u64;
            if is_doomed {
                break;
            }
        }
        if mode == Mode::Upsert && !clashes.contested.is_empty() {
            clashes.note_replacers(&stored, &files, run).await?;
        }
        let listed = run
            .failures
            .iter()
            .fold(clashes.rows | &unlisted.repeats, |listed, failing| {
                listed | failing
            });
        Ok((
            Arc::new(run.listing(&files, &listed, mode).await?),
            is_doomed,
        ))
    }

    async fn note_missing_ends(
        &mut self,
        run: &Run,
        (start, file): (u32, &DataFile),
        rows: &mut RoaringBitmap,
    ) -> Result<()> {
        for (end, node) in run.layout.def.endpoints() {
            let (nodes, files) = (self.open(node).await?, self.snapshot.files());
            let (ends, nodes) = (
                files.values(&run.layout, file, &[end]).await?.remove(0),
                &mut self.tables[nodes],
            );
            // A finder keeps what it has read.
            nodes.by_key = nodes.stored.finder(files);
            nodes.by_key.prefetch(ends.all_encoded()).await?;
            for (row, key) in ends.present() {
                if !nodes.has_node(&mut self.reads, Key::new(key)).await? {
                    rows.insert(start + row);
                }
                pace(row as usize).await;
            }
        }
        Ok(())
    }
}

/// The groups in which a stored row can stand in a new row's way, the key first.
fn groups_to_look_up(run: &Run, mode: Mode) -> Vec<GroupId> {
    let groups = Vec::from_iter(run.layout.distinct.iter().map(|(group, _)| *group));
    let is_needed = match mode {
        Mode::Insert => groups.len() > 1 || !run.layout.def.def.is_keyless(),
        Mode::Upsert => groups.len() > 1,
        _ => false,
    };
    if is_needed { groups } else { Vec::new() }
}

impl Clashes {
    /// Looks up the values of one file, whose rows are numbered from `start`.
    async fn note(
        &mut self,
        stored: &Arc<Table>,
        files: &Files,
        mode: Mode,
        start: u32,
        (groups, values): (&[GroupId], &[KeyList]),
    ) -> Result<()> {
        let replaced = addresses_of(stored, files, &values[0]).await?;
        let taken = (start..)
            .zip(&replaced)
            .filter(|(_, row)| mode == Mode::Insert && row.is_some());
        self.rows.extend(taken.map(|(row, _)| row));
        for (group, values) in groups.iter().zip(values).skip(1) {
            for (holder, row) in stored
                .finder_by(files, *group)
                .holders(values.present())
                .await?
            {
                if replaced[row as usize] != Some(holder) {
                    self.rows.insert(start + row);
                    self.contested
                        .extend((mode == Mode::Upsert).then_some(holder));
                }
            }
        }
        Ok(())
    }

    /// A row that replaces a contested one may free its value.
    async fn note_replacers(
        &mut self,
        stored: &Arc<Table>,
        files: &Files,
        run: &Run,
    ) -> Result<()> {
        for (start, file) in run.files() {
            let keys = files.values(&run.layout, file, &[GroupId::KEY]).await?;
            let replaced = (start..).zip(addresses_of(stored, files, &keys[0]).await?);
            let replacers =
                replaced.filter(|(_, row)| row.is_some_and(|row| self.contested.contains(&row)));
            self.rows.extend(replacers.map(|(row, _)| row));
        }
        Ok(())
    }
}

/// The stored row of each key.
pub async fn addresses_of(
    stored: &Arc<Table>,
    files: &Files,
    keys: &KeyList,
) -> Result<Vec<Option<Address>>> {
    let mut addresses = vec![None; keys.len() as usize];
    for (address, row) in stored.finder(files).holders(keys.present()).await? {
        addresses[row as usize] = Some(address);
    }
    Ok(addresses)
}

impl Run {
    /// A run that lists no row, with these listed.
    pub async fn listing(&self, files: &Files, rows: &RoaringBitmap, mode: Mode) -> Result<Self> {
        let groups = Vec::from_iter(self.layout.def.groups.iter().map(|group| group.id));
        let mut values = vec![KeyList::default(); groups.len()];
        for (start, file) in self
            .files()
            .filter(|(start, file)| rows.range_cardinality(*start..start + file.rows) > 0)
        {
            for (listed, all) in values
                .iter_mut()
                .zip(files.values(&self.layout, file, &groups).await?)
            {
                rows.range(start..start + file.rows)
                    .try_for_each(|row| listed.push_from(&all, row - start))?;
            }
        }
        let memory = files.store.work.hold();
        memory.try_grow(
            super::staging::COPIES_OF_KEYS * values.iter().map(KeyList::memory).sum::<usize>(),
        )?;
        let listed: Arc<[u32]> = rows.iter().collect();
        let renumbered = |failing: &RoaringBitmap| {
            failing
                .iter()
                .map(|row| rows.rank(row) as u32 - 1)
                .collect()
        };
        Ok(Self {
            origin: Origin::Patched(Box::new(self.origin.clone()), listed.clone()),
            values: values.into(),
            failures: self.failures.iter().map(renumbered).collect(),
            unlisted: self.unlisted.as_ref().map(|all| {
                Box::new(Unlisted {
                    rows: &all.rows - rows,
                    repeats: RoaringBitmap::new(),
                    listed,
                    may_replace: mode != Mode::Insert,
                })
            }),
            _memory: Some(Arc::new(memory)),
            ..self.clone()
        })
    }
}
