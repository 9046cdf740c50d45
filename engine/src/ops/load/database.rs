//! What a LanceDB database holds: a folder of datasets, each named after its table.

use std::collections::HashMap;
use std::path::Path;

use arrow::datatypes::Schema;
use ferryline_protocol::text::quoted;
use lance::index::DatasetIndexExt;
use lance_io::stream::RecordBatchStream;
use serde_json::Value;

use super::cloud::connect;
use super::dataset::{open, scan, unreadable};
use super::inputs::unlisted;
use crate::error::{Error, Result};
use crate::store::storage::{is_cloud_uri, store_error};

/// One table of such a database.
pub struct SourceTable {
    /// Its name there.
    pub name: String,
    /// Its dataset.
    pub uri: String,
    /// That of the rows which a load of it reads.
    pub schema: Schema,
    /// Its indexes.
    pub indexes: Vec<SourceIndex>,
}

/// One index of a dataset, in Lance's terms.
pub struct SourceIndex {
    /// Its name.
    pub name: String,
    /// The path of its column.
    pub column: String,
    /// Such as `IVF_PQ`.
    pub kind: String,
    /// How it was built.
    pub details: Value,
}

/// The tables in order of name. It only reads.
pub async fn describe_database(location: &str) -> Result<Vec<SourceTable>> {
    let (mut folders, mut tables) = (folders_in(location).await?, Vec::new());
    folders.sort();
    // LanceDB keeps a table of a namespace as HASH_NAMESPACE$TABLE.
    if let Some(folder) = folders.iter().find(|folder| folder.contains('$')) {
        return Err(Error::invalid(format!("{} is a table of a namespace, which cannot be imported", quoted(folder)))
.with_hint("copy the other tables to a folder of their own, and `load` this one as a Lance dataset"));
    }
    for name in folders
        .iter()
        .filter_map(|folder| folder.strip_suffix(".lance"))
    {
        let uri = format!("{}/{name}.lance", location.trim_end_matches('/'));
        tables.push(
            Box::pin(describe(name, &uri))
                .await
                .map_err(|fault| unreadable(&uri, &fault))?,
        );
    }
    match tables.is_empty() {
        true => Err(
            Error::invalid(format!("{} holds no table", quoted(location)))
                .with_hint("give the folder that holds NAME.lance for each table"),
        ),
        false => Ok(tables),
    }
}

async fn folders_in(location: &str) -> Result<Vec<String>> {
    if is_cloud_uri(location) {
        let listed = connect(location).await?.list_with_delimiter(None).await;
        let folders = listed
            .map_err(|fault| store_error(&quoted(location), &fault))?
            .common_prefixes;
        return Ok(folders.iter().map(ToString::to_string).collect());
    }
    let name = |entry: std::io::Result<std::fs::DirEntry>| {
        Ok(entry?.file_name().to_string_lossy().into_owned())
    };
    Path::new(location)
        .read_dir()
        .and_then(|entries| entries.map(name).collect())
        .map_err(|fault| unlisted(location, &fault).into())
}

async fn describe(name: &str, uri: &str) -> lance_core::Result<SourceTable> {
    let (dataset, mut indexes) = (open(uri).await?, Vec::new());
    // Lance keeps some indexes for itself, which are of no column.
    for index in dataset.describe_indices(None).await? {
        if let [field] = index.field_ids() {
            indexes.push(SourceIndex {
                name: index.name().to_owned(),
                column: dataset.schema().field_path_minimal(*field as i32)?,
                kind: index.index_type().to_owned(),
                details: serde_json::from_str(&index.details()?)?,
            });
        }
    }
    let metadata: HashMap<_, _> = dataset.schema().metadata.clone();
    let schema =
        Schema::new_with_metadata(scan(&dataset).await?.schema().fields().clone(), metadata);
    Ok(SourceTable {
        name: name.to_owned(),
        uri: uri.to_owned(),
        schema,
        indexes,
    })
}
