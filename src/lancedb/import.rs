//! Bringing in a LanceDB database.

use std::sync::Arc;

use ferryline_engine::{SourceTable, describe_database};
use futures::FutureExt;
use serde::Serialize;

use super::indexes::IndexRequest;
use super::notes::add_table;
use crate::maybe::Maybe;
use crate::{ApplySchema, Branch, CommitId, Error, Load, Result, Schema};

/// What an import did.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The commit that holds all the rows.
    pub commit: CommitId,
    /// The new types, one for each table.
    pub types: Vec<String>,
    /// Each index that could not be built, with the reason.
    pub indexes_left_out: Vec<String>,
}

/// Adds every table of the LanceDB database at a folder or a URI as a type without a key, all in one
/// commit, and then builds their indexes. It only reads the database.
pub async fn import(branch: &Branch, location: &str, author: Option<&str>) -> Result<Imported> {
    let tables = describe_database(location).boxed().await;
    let tables: Arc<[SourceTable]> = tables.map_err(ferryline_engine::Error::into_public)?.into();
    let add = |schema, table: &SourceTable| {
        add_table(schema, &table.name, &table.schema)
            .map_err(|error: Error| error.with("file", &*table.uri))
    };
    let (all, loads) = (
        tables.clone(),
        tables
            .iter()
            .map(|table| Load::dataset(&table.name, &table.uri)),
    );
    let change = loads.fold(
        branch.alter_schema(move |schema| all.iter().try_fold(schema, add)),
        ApplySchema::load,
    );
    let commit = change.maybe(author, ApplySchema::author).await?.commit;

    let (schema, mut indexes_left_out) =
        (tables.iter().try_fold(Schema::default(), add)?, Vec::new());
    for table in tables.iter() {
        for index in &table.indexes {
            let building = async {
                let wanted = IndexRequest::new(
                    schema.require(&table.name)?,
                    Some(index.name.clone()),
                    &index.column,
                    &index.kind,
                    &index.details,
                )?;
                wanted
                    .create(branch, &table.name, true, author.map(str::to_owned))
                    .await
            };
            if let Err(error) = building.await {
                indexes_left_out.push(format!(
                    "{} of {}: {}",
                    index.name,
                    table.name,
                    error.message()
                ));
            }
        }
    }
    Ok(Imported {
        commit,
        types: tables.iter().map(|table| table.name.clone()).collect(),
        indexes_left_out,
    })
}
