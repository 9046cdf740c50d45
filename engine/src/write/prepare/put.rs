//! Inserts, upserts and overwrites.

use std::sync::Arc;

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Facet, Key, Mode};

use super::{Draft, FirstTouch, RowRef, Run, Violation};
use crate::error::Result;
use crate::resources::pacing::pace;

impl Draft {
    /// Puts the rows of `run` that `include` picks.
    pub(crate) async fn put(
        &mut self,
        mode: Mode,
        run: &Arc<Run>,
        include: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let table = self.open(run.layout.def.id).await?;
        let position = self.put_rows(table, mode, run, include).await?;
        match mode {
            Mode::Overwrite => Box::pin(self.delete_all_but(table, position)).await,
            _ => Ok(()),
        }
    }

    /// An overwrite that leaves alone the stored rows with the `spared` keys, and their edges.
    pub(crate) async fn overwrite_sparing(
        &mut self,
        run: &Arc<Run>,
        include: impl Fn(u32) -> bool,
        spared: &KeyList,
    ) -> Result<()> {
        let table = self.open(run.layout.def.id).await?;
        if self
            .locate(table, spared)
            .await?
            .iter()
            .all(Option::is_none)
        {
            return self.put(Mode::Overwrite, run, include).await;
        }
        (self.tables[table].by_key.prefetch(run.keys().all_encoded())).await?;
        self.put_rows(table, Mode::Overwrite, run, include).await?;
        Box::pin(self.delete_untouched(table, spared)).await
    }

    /// Returns the run's position in the table's change.
    async fn put_rows(
        &mut self,
        table: usize,
        mode: Mode,
        run: &Arc<Run>,
        include: impl Fn(u32) -> bool,
    ) -> Result<u32> {
        // Even for an upsert, which reads nothing: it keeps that work, and its failures, out of
        // the shared batch.
        if mode != Mode::Overwrite {
            self.tables[table]
                .prefetch(run, !is_surely_new(mode, run))
                .await?;
        }
        let position = self.tables[table].change.add_run(run.clone());
        if let Some(unlisted) = run
            .unlisted
            .as_ref()
            .filter(|unlisted| !unlisted.may_replace)
        {
            self.counts.inserted += unlisted.rows.len();
        }
        for row in (0..run.len()).filter(|row| include(*row)) {
            let key = run.key(row);
            self.put_row(table, mode, key, RowRef { run: position, row })
                .await?;
            pace(row as usize).await;
        }
        Ok(position)
    }

    async fn put_row(&mut self, table: usize, mode: Mode, key: Key<'_>, row: RowRef) -> Result<()> {
        let table = &mut self.tables[table];
        let Some(touch) = table.change.touch_mut(key) else {
            if mode != Mode::Insert && !table.change.clears {
                return table.change.add(key, FirstTouch::Upsert, Some(row));
            }
            if !is_surely_new(mode, table.change.run(row)) {
                table.read(&mut self.reads, Facet::Row, key);
                if table.by_key.find(key).await?.is_some() {
                    return self.violations.add(Violation::key_taken(table, row));
                }
            }
            self.counts.inserted += 1;
            return table.change.add(key, FirstTouch::Insert, Some(row));
        };
        let is_repeated = touch.row.map(|earlier| earlier.run == row.run);
        match (mode, is_repeated) {
            (_, None) => self.counts.inserted += 1,
            (Mode::Insert, Some(false)) => {
                return self.violations.add(Violation::key_taken(table, row));
            }
            (_, Some(false)) => self.counts.updated += 1,
            (Mode::Upsert, Some(true)) => self.counts.duplicates += 1,
            (_, Some(true)) => return self.violations.add(Violation::key_repeated(table, row)),
        }
        touch.row = Some(row);
        Ok(())
    }
}

/// A keyless type's new rows have 128 random bits for a key.
fn is_surely_new(mode: Mode, run: &Run) -> bool {
    mode == Mode::Insert && run.layout.def.def.is_keyless()
}
