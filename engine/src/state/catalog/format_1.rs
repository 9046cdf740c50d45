//! Reads a catalog version of format 1: a Lance manifest with one fragment for each commit since
//! its last checkpoint, after a copy of the commit's other objects.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use ferryline_protocol::envelope::Carried;
use ferryline_protocol::{CatalogRow, LifeId, Projection};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::rows;
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{Object, PARALLEL_REQUESTS, Reader, Storage};
use crate::tables::format::{DataFile, Shape, decode_manifest};

pub struct Format1 {
    pub carried: Arc<[Object]>,
    /// Oldest first. There is at least one.
    fragments: Vec<DataFile>,
    shape: Shape,
    reader: Arc<Reader>,
}

impl Format1 {
    pub fn decode(
        storage: &Storage,
        life: LifeId,
        version: &Object,
        carried: Vec<Carried<'_>>,
    ) -> Result<Self> {
        let Object { path, bytes } = version;
        let object = |(name, part)| {
            Ok(Object {
                path: Path::parse(name).map_err(|fault| Error::corrupt(path, fault))?,
                bytes: Bytes::slice_ref(bytes, part),
            })
        };
        let carried: Arc<[Object]> = carried.into_iter().map(object).collect::<Result<_>>()?;
        let listed = decode_manifest(path, bytes)?.fragments;
        if listed.is_empty()
            || listed
                .iter()
                .any(|fragment| fragment.deletion_file.is_some())
        {
            return Err(Error::corrupt(path, "rows were deleted from the catalog"));
        }
        let columns = ["kind", "body"].map(|name| Field::new(name, DataType::Utf8, false));
        Ok(Self {
            fragments: listed
                .iter()
                .map(|f| DataFile::of(f, path))
                .collect::<Result<_>>()?,
            shape: Shape::new(
                folders::of_life(life),
                Arc::new(Schema::new(columns.to_vec())),
            )?,
            reader: Reader::new(storage, carried.clone()),
            carried,
        })
    }

    pub fn fragment_paths(&self) -> impl Iterator<Item = Path> {
        self.fragments.iter().map(|file| file.path(&self.shape))
    }

    pub async fn own_rows(&self) -> Result<Vec<CatalogRow>> {
        self.rows_of(&self.fragments[self.fragments.len() - 1])
            .await
    }

    /// Its state. With that of the version `before`, only its own fragment is read.
    pub async fn state(&self, before: Option<&Arc<Projection>>) -> Result<Arc<Projection>> {
        let mut state = before.filter(|_| self.fragments.len() > 1).cloned();
        let skipped = state.as_ref().map_or(0, |_| self.fragments.len() - 1);
        let reads = Vec::from_iter(
            self.fragments[skipped..]
                .iter()
                .map(|file| self.rows_of(file)),
        );
        let mut reads = stream::iter(reads).buffered(PARALLEL_REQUESTS);
        while let Some(rows) = reads.try_next().await? {
            let next = Projection::reduce(state.as_deref(), &rows);
            state = Some(Arc::new(
                next.map_err(|error| Error::from(error).or_missing())?,
            ));
        }
        state.ok_or_else(|| Error::internal("a catalog has no fragment"))
    }

    async fn rows_of(&self, file: &DataFile) -> Result<Vec<CatalogRow>> {
        let batch = file.read_whole(&self.reader, &self.shape).await?;
        let [kinds, bodies] = [0, 1].map(|column| batch.column(column).as_string::<i32>());
        let row = |row| rows::from_text(kinds.value(row), bodies.value(row));
        let rows: serde_json::Result<_> = (0..batch.num_rows()).map(row).collect();
        rows.map_err(|fault| Error::corrupt(file.path(&self.shape), fault))
    }
}
