//! A table version as a dataset of Lance's, for its scanner and its index builders. A tail is
//! materialized in memory for that, once, and nothing is written.

use std::sync::Arc;

use ferryline_protocol::TableId;
use futures::future::try_join_all;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance_table::format::{DETACHED_VERSION_MASK, Manifest};
use lance_table::io::commit::ConditionalPutCommitHandler;
use object_store::ObjectStore;

use super::{Contents, Files, Fragment, Segment, Table, TableStore, manifest_path};
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Object, Reader, for_lance};
use crate::tables::format::{FileEncoder, Packing, WHOLE_FILE_BYTES, encode_manifest};

#[derive(Clone)]
pub struct View {
    pub manifest: Manifest,
    /// What Lance is to read from memory.
    pub objects: Vec<Object>,
}

impl Table {
    pub async fn view(self: &Arc<Self>, files: &Files) -> Result<&View> {
        if !self.view.initialized() {
            let (table, own_files) = (self.clone(), files.clone());
            let building = async move {
                let build = || Box::pin(table.build_view(&own_files));
                table.view.get_or_try_init(build).await.map(drop)
            };
            files.store.runtimes.read(building).await?;
        }
        (self.view.get()).ok_or_else(|| Error::internal("a view that was built is not there"))
    }

    /// Its files are read through `reader`.
    pub async fn dataset(self: &Arc<Self>, files: &Files, reader: &Arc<Reader>) -> Result<Dataset> {
        let view = self.view(files).await?;
        view.open(&files.store, self.pin.table, reader.with(&view.objects))
            .await
    }

    async fn build_view(&self, files: &Files) -> Result<View> {
        let (store, shape, mut merged) = (&files.store, &self.layout.shape, None);
        if let Some(rows) = self.inline_rows()? {
            let mut encoder = FileEncoder::new(shape, Packing::Quick)?;
            encoder.push(&rows).await?;
            merged = Some(encoder.finish(shape, store.random.next()).await?);
        }
        let ((file, object), version) = (merged.unzip(), unstored_version(store));
        let (contents, mut objects) = self.plain(files, file, version).await?;
        objects.extend(object);
        let manifest = contents.manifest(version, Default::default())?;
        View { manifest, objects }
            .with_segments(store, self.pin.table, &self.segments)
            .await
    }
}

impl View {
    /// The same fragments with these segments, as a version of its own.
    async fn with_segments(
        mut self,
        store: &TableStore,
        table: TableId,
        segments: &[Segment],
    ) -> Result<Self> {
        (self.manifest.version, self.manifest.index_section) = (unstored_version(store), None);
        if !segments.is_empty() {
            let bytes = encode_manifest(&mut self.manifest, segments).await?.into();
            let path = manifest_path(table, self.manifest.version);
            self.objects.push(Object { path, bytes });
        }
        Ok(self)
    }

    /// Only these fragments, which must be stored, and no segment.
    pub async fn of_fragments(
        table: &Table,
        files: &Files,
        fragments: Vec<Arc<Fragment>>,
    ) -> Result<Self> {
        let (folder, version) = (&table.layout.shape.folder, unstored_version(&files.store));
        let settled = try_join_all(
            fragments
                .iter()
                .map(|fragment| fragment.settled(files, folder, version)),
        )
        .await?;
        let (fragments, objects): (Vec<_>, Vec<_>) = settled.into_iter().unzip();
        let manifest = Contents {
            fragments,
            ..table.contents.clone()
        }
        .manifest(version, Default::default())?;
        Ok(Self {
            manifest,
            objects: objects.into_iter().flatten().collect(),
        })
    }

    /// `files` must serve its objects.
    pub async fn open(
        &self,
        store: &TableStore,
        table: TableId,
        files: Arc<dyn ObjectStore>,
    ) -> Result<Dataset> {
        let folder = folders::of_table(table);
        let opening = DatasetBuilder::load_by_uri(
            store.caches.lance.clone(),
            Some(self.manifest.clone()),
            None,
            format!("memory:///{folder}"),
            None,
            for_lance(files, WHOLE_FILE_BYTES)?,
            folder.clone(),
            Arc::new(ConditionalPutCommitHandler),
            None,
            None,
        );
        Box::pin(opening)
            .await
            .map_err(|fault| Error::corrupt(folder, fault))
    }
}

/// Lance's caches take a version for its content, so each view needs a number of its own.
fn unstored_version(store: &TableStore) -> u64 {
    DETACHED_VERSION_MASK | (store.random.next() >> 2)
}
