//! Catalog rows as a Lance fragment of two text columns: `kind`, and a JSON `body`.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use ferryline_protocol::CatalogRow;
use lance_table::format::Fragment;
use object_store::path::Path;
use serde::de::Error as _;

use crate::error::{Error, Result};
use crate::store::storage::{Object, Reader};
use crate::tables::format::{DataFile, FileEncoder, Packing, Shape};

pub fn shape(folder: Path) -> Result<Shape> {
    let columns = ["kind", "body"].map(|name| Field::new(name, DataType::Utf8, false));
    Shape::new(folder, Arc::new(Schema::new(columns.to_vec())))
}

fn to_text(row: &CatalogRow) -> serde_json::Result<(&'static str, String)> {
    Ok(match row {
        CatalogRow::Commit(commit) => ("commit", serde_json::to_string(commit)?),
        CatalogRow::Schema(tables) => ("schema", serde_json::to_string(tables)?),
        CatalogRow::Pin(pin) => ("pin", serde_json::to_string(pin)?),
        CatalogRow::Ancestry(ancestry) => ("ancestry", serde_json::to_string(ancestry)?),
        CatalogRow::Fence(version) => ("fence", version.to_string()),
        CatalogRow::Indexes(indexes) => ("indexes", serde_json::to_string(indexes)?),
        CatalogRow::Name(name) => ("name", serde_json::to_string(name)?),
    })
}

fn from_text(kind: &str, body: &str) -> serde_json::Result<CatalogRow> {
    match kind {
        "commit" => serde_json::from_str(body).map(CatalogRow::Commit),
        "schema" => serde_json::from_str(body).map(CatalogRow::Schema),
        "pin" => serde_json::from_str(body).map(CatalogRow::Pin),
        "ancestry" => serde_json::from_str(body).map(CatalogRow::Ancestry),
        "fence" => serde_json::from_str(body).map(CatalogRow::Fence),
        "indexes" => serde_json::from_str(body).map(CatalogRow::Indexes),
        "name" => serde_json::from_str(body).map(CatalogRow::Name),
        _ => Err(serde_json::Error::custom("a row is of an unknown kind")),
    }
}

pub async fn encode(shape: &Shape, rows: &[CatalogRow], nonce: u64) -> Result<(Fragment, Object)> {
    let text: serde_json::Result<(Vec<_>, Vec<_>)> = rows.iter().map(to_text).collect();
    let (kinds, bodies) = text.map_err(Error::internal)?;
    let columns = [StringArray::from(kinds), StringArray::from(bodies)];
    let columns = columns.map(|column| Arc::new(column) as _).to_vec();
    let batch = RecordBatch::try_new(shape.arrow.clone(), columns).map_err(Error::internal)?;
    let mut encoder = FileEncoder::new(shape, Packing::Dense)?;
    encoder.push(&batch).await?;
    let (file, object) = encoder.finish(shape, nonce).await?;
    Ok((file.fragment(), object))
}

/// Reads one fragment of the catalog version at `version`.
pub async fn read(
    reader: Arc<Reader>,
    shape: &Shape,
    fragment: &Fragment,
    version: &Path,
) -> Result<Vec<CatalogRow>> {
    if fragment.deletion_file.is_some() {
        return Err(Error::corrupt(
            version,
            "rows were deleted from the catalog",
        ));
    }
    let file = DataFile::of(fragment, version)?;
    let batch = file.read_whole(&reader, shape).await?;
    let [kinds, bodies] = [0, 1].map(|column| batch.column(column).as_string::<i32>());
    let rows = (0..batch.num_rows()).map(|row| from_text(kinds.value(row), bodies.value(row)));
    let rows: serde_json::Result<_> = rows.collect();
    rows.map_err(|fault| Error::corrupt(file.path(shape), fault))
}
