//! A table version as plain Lance: its inline rows become one data file, which takes the id of the
//! last of their fragments, and the rows that have died in its tail go into deletion files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use lance_table::format::Manifest;

use super::{Contents, Files, Fragment, Table, live_rows};
use crate::error::{Error, Result};
use crate::store::storage::{Object, PARALLEL_REQUESTS};
use crate::tables::format::{DataFile, Origin, new_manifest};

impl Table {
    /// The live inline rows, in order.
    pub(super) fn inline_rows(&self) -> Result<Option<RecordBatch>> {
        let (shape, mut batches) = (&self.layout.shape, Vec::new());
        let columns = shape.all_columns();
        for fragment in &self.fragments {
            if let Some(inline) = &fragment.file.inline {
                let rows = inline.columns(shape, &columns)?;
                batches.push(live_rows(&rows, 0, fragment.pending())?);
            }
        }
        let joined = (!batches.is_empty()).then(|| concat_batches(&shape.arrow, &batches));
        joined.transpose().map_err(Error::internal)
    }

    /// Where those come from, by fragment id.
    pub(super) fn inline_origins(&self) -> impl Iterator<Item = (u32, Origin)> {
        self.inline_fragments().map(|fragment| {
            let origin = Origin {
                file: fragment.file.id,
                rows: fragment.file.rows,
                skipped: fragment.pending().clone(),
            };
            (fragment.id, origin)
        })
    }

    /// The id of the fragment that they become.
    pub(super) fn merged_fragment(&self) -> Option<u32> {
        self.inline_fragments().next_back().map(|last| last.id)
    }

    /// The contents with `merged` in place of the inline rows, and the deletion files that are new.
    pub(super) async fn plain(
        &self,
        files: &Files,
        merged: Option<DataFile>,
        version: u64,
    ) -> Result<(Contents, Vec<Object>)> {
        let folder = &self.layout.shape.folder;
        let settling = self
            .stored_fragments()
            .map(|f| f.settled(files, folder, version));
        let settling = stream::iter(Vec::from_iter(settling)).buffered(PARALLEL_REQUESTS);
        let (mut fragments, objects): (Vec<_>, Vec<_>) = settling.try_collect().await?;
        let merged = self.merged_fragment().zip(merged);
        fragments.extend(merged.map(|(id, file)| Arc::new(Fragment::new(id, file))));
        fragments.sort_by_key(|fragment| fragment.id);
        let contents = Contents {
            fragments,
            view: Arc::default(),
            ..self.contents.clone()
        };
        Ok((contents, objects.into_iter().flatten().collect()))
    }
}

impl Contents {
    /// The manifest of contents that are plain.
    pub(super) fn manifest(&self, version: u64, time: DateTime<Utc>) -> Result<Manifest> {
        let fragments = self.fragments.iter().map(|f| f.listed()).collect();
        let mut manifest = new_manifest(&self.schema, fragments, self.next_fragment, time)?;
        manifest.version = version;
        manifest.table_metadata.extend((*self.properties).clone());
        Ok(manifest)
    }
}
