//! Compaction: copying the live rows of small fragments into one larger file, while writes go on.

mod land;
mod optimize;
mod plan;
mod rewrites;

use std::sync::Arc;

use ferryline_protocol::TableId;
use futures::{StreamExt, TryStreamExt, stream};

pub use land::Compacted;
pub use optimize::{Effort, plan_optimize};
pub use plan::plan_compactions;
pub use rewrites::Rewrites;

use crate::error::{Error, Result};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::tables::format::{Origin, Packing};
use crate::tables::layout::Layout;
use crate::tables::table::{Files, Fragment, FragmentWriter, Table, live_rows};

/// Tiers below this one are cheap enough to run several at a time.
const FIRST_LARGE_TIER: u32 = 2;
const SMALL_READAHEAD: usize = 32;
const LARGE_READAHEAD: usize = 2;

/// Fragments of one table and one size tier that are to become one.
pub struct Compaction {
    engine: Arc<Engine>,
    files: Files,
    layout: Arc<Layout>,
    tier: u32,
    packing: Packing,
    inputs: Vec<Arc<Fragment>>,
    /// The branch's fence when it was planned. After a newer one, a cleanup may remove its output.
    fence: u64,
}

impl Compaction {
    fn new(at: &Snapshot, table: &Table, tier: u32, inputs: Vec<Arc<Fragment>>) -> Self {
        Self {
            engine: at.engine().clone(),
            files: at.files().clone(),
            layout: table.layout.clone(),
            tier,
            packing: Packing::Dense,
            inputs,
            fence: at.projection().fence(),
        }
    }

    /// The table.
    pub fn table(&self) -> TableId {
        self.layout.def.id
    }

    /// Whether its output can still be part of a table with this layout.
    fn suits(&self, head: &Snapshot, layout: &Layout) -> bool {
        head.projection().fence() == self.fence && layout.has_the_columns_of(&self.layout)
    }

    /// How many fragments it merges.
    pub fn fragments(&self) -> usize {
        self.inputs.len()
    }

    /// Writes the merged file. It changes nothing until a commit lands the result.
    #[tracing::instrument(name = "compact", level = "debug", skip_all, fields(tier = self.tier))]
    pub async fn run(self: Arc<Self>) -> Result<Compacted> {
        let engine = &self.engine;
        let (limit, readahead) = match self.tier < FIRST_LARGE_TIER {
            true => (&engine.jobs.small_compactions, SMALL_READAHEAD),
            false => (&engine.jobs.large_compactions, LARGE_READAHEAD),
        };
        let _permit = limit.acquire().await.map_err(Error::internal)?;
        engine.require_writable().await?;
        let mut writer = FragmentWriter::new(&self.layout, self.packing)?;
        if self.tier >= FIRST_LARGE_TIER && !self.has_rows_in_use() {
            writer = writer.indexed_on_demand();
        }
        let inputs = self.copy_live_rows(&mut writer, readahead).await?;
        let nonce = engine.random.next() << u8::BITS;
        let (output, objects) = writer.finish_copy(&engine.tables, nonce, &inputs).await?;
        engine.storage.put_all(&objects).await?;
        Ok(Compacted::new(self.clone(), inputs, output))
    }

    /// Whether writes look its rows up. Writes that only add keys need just the key filter.
    fn has_rows_in_use(&self) -> bool {
        let def = &self.layout.def;
        def.groups.len() > 1
            || !def.incident.is_empty()
            || self
                .inputs
                .iter()
                .any(|input| input.live_rows < input.file.rows)
    }

    async fn copy_live_rows(
        &self,
        writer: &mut FragmentWriter,
        readahead: usize,
    ) -> Result<Vec<Origin>> {
        let open = async |fragment: &Arc<Fragment>| {
            let rows = self.files.all_rows(&self.layout, &fragment.file);
            let note = |error: &_| self.engine.jobs.note(fragment.file.id, error);
            let read = futures::try_join!(rows, fragment.deletions(&self.files));
            let (rows, skipped) = read.inspect_err(note)?;
            let input = Origin {
                file: fragment.file.id,
                rows: fragment.file.rows,
                skipped: skipped.clone(),
            };
            Ok::<_, Error>((input, rows))
        };
        let opens: Vec<_> = self.inputs.iter().map(open).collect();
        let mut opened = stream::iter(opens).buffered(readahead);
        let mut inputs = Vec::new();
        while let Some((input, mut batches)) = opened.try_next().await? {
            let mut start = 0;
            while let Some(batch) = batches.try_next().await? {
                writer
                    .push(live_rows(&batch, start, &input.skipped)?)
                    .await?;
                start += batch.num_rows() as u32;
            }
            inputs.push(input);
        }
        Ok(inputs)
    }
}
