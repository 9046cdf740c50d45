//! The calls of a snapshot.

use std::path::{Path, PathBuf};

use ferryline::{
    CommitId, Error, Export, ExportOptions, Format, Match, Metric, Result, Search, Snapshot, When,
};
use futures::TryStreamExt;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::arguments::{Arguments, unknown, with};
use crate::call::Output;
use crate::handle::Target;

pub fn output(snapshot: Snapshot) -> Result<Output> {
    Output::handle(snapshot.commit(), Target::Snapshot(snapshot))
}

pub async fn call(snapshot: &Snapshot, call: &str, arguments: &Arguments) -> Result<Output> {
    let (name, query) = (
        || arguments.text("type"),
        || {
            arguments
                .sql("query")?
                .ok_or_else(|| Error::invalid("there is no query"))
        },
    );
    match call {
        "find" => Output::found(
            snapshot
                .get(&name()?, arguments.get::<Vec<Value>>("keys")?)
                .await?,
        ),
        "sql" => Output::answer(snapshot.sql(query()?).await?),
        "search" => Output::answer(snapshot.search(search(arguments)?).await?),
        "schema" => Output::of(snapshot.schema()),
        "tables" => Output::of(snapshot.tables().await?),
        "indexes" => Output::of(snapshot.indexes().await?),
        "log" => {
            Output::of(with!(snapshot.log(), arguments, limit: usize, before: CommitId, since: When, until: When, author: String, type_name: String).await?) }
"history" => Output::of(with!(snapshot.history(name()?, arguments.get::<Value>("key")?), arguments, limit: usize, since: When).await?),
        "export" => {
            save(
                snapshot
                    .export(&name()?, export_options(arguments)?)
                    .await?,
                arguments.get("path")?,
            )
            .await
        }
        "export_sql" => {
            save(
                snapshot
                    .export_sql(query()?, export_options(arguments)?)
                    .await?,
                arguments.get("path")?,
            )
            .await
        }
        other => Err(unknown(other)),
    }
}

fn search(arguments: &Arguments) -> Result<Search> {
    let search = Search::from_parts(
        arguments.text("type")?,
        arguments.text("column")?,
        arguments.get("vector")?,
        arguments.get("text")?,
        arguments.get("text_column")?,
    )?;
    let search = arguments
        .sql("where")?
        .into_iter()
        .fold(search, Search::filter);
    Ok(
        with!(search, arguments, k: usize, columns: Vec<String>, metric: Metric, matching: Match, probes: usize, min_distance: f32, exact: bool),
    )
}

fn export_options(arguments: &Arguments) -> Result<ExportOptions> {
    let path = arguments.text("path")?;
    let format = match arguments.get::<Option<String>>("format")? {
        Some(name) => name.parse()?,
        None => Format::of_file(&path).ok_or_else(|| {
            Error::invalid("the file's name gives no format").with_hint("pass `format`")
        })?,
    };
    Ok(
        with!(ExportOptions::from(format).gzip(path.to_lowercase().ends_with(".gz")), arguments, spreadsheet_safe: bool),
    )
}

/// The file takes its place only once it is whole.
async fn save(mut export: Export, path: PathBuf) -> Result<Output> {
    let failed = |fault: std::io::Error| {
        Error::invalid(format!("cannot write {}: {fault}", path.display()))
            .with_hint("check the path and its permissions")
    };
    let path = &path.canonicalize().unwrap_or(path.clone());
    let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(Path::new(".")), |name| {
        std::fs::File::create_new(name)
    });
    let (file, draft) = draft.map_err(failed)?.into_parts();
    if let Ok(replaced) = path.metadata() {
        file.set_permissions(replaced.permissions())
            .map_err(failed)?;
    }
    let mut file = tokio::fs::File::from_std(file);
    while let Some(piece) = export.try_next().await? {
        file.write_all(&piece).await.map_err(failed)?;
    }
    file.flush()
        .await
        .and_then(|()| Ok(draft.persist(path)?))
        .map_err(failed)?;
    Output::of(())
}
