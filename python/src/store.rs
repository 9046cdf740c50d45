//! The calls of a store.

use std::collections::BTreeMap;

use ferryline::{CommitId, DiffCursor, Load, Result, Schema, Settings, Store, StoreBuilder};
use pyo3::prelude::*;
use serde_json::json;

use crate::arguments::{Arguments, unknown, with, with_scope};
use crate::call::{Call, Output, Progress, raise};
use crate::handle::Target;

/// Opens a store, creates one if there is a `schema`, or with `files` only infers one.
#[pyfunction]
pub fn open(arguments: &str) -> PyResult<Call> {
    let arguments = Arguments::parse(arguments).map_err(raise)?;
    Call::start(Progress::default(), async move {
        if let Some(files) = arguments.get::<Option<Vec<String>>>("files")? {
            return Output::of(
                crate::loads::dialect(Load::files(arguments.text("type")?, files), &arguments)?
                    .infer_schema()
                    .await?,
            );
        }
        crate::process::log_debug(arguments.get("debug")?);
        let builder = with!(builder(&arguments)?, arguments, settings: Settings, author: String);
        let store = match arguments.get::<Option<Schema>>("schema")? {
            Some(schema) => builder.create(schema).await?,
            None => builder.open().await?,
        };
        Output::handle(
            json!({"uri": store.uri(), "peer_address": store.peer_address()}),
            Target::Store(store),
        )
    })
}

fn builder(arguments: &Arguments) -> Result<StoreBuilder> {
    let options = arguments
        .get::<BTreeMap<String, String>>("storage_options")?
        .into_iter();
    Ok(options.fold(
        Store::builder(arguments.text("location")?),
        |builder, (name, value)| builder.storage_option(name, value),
    ))
}

pub async fn call(
    store: &Store,
    call: &str,
    arguments: &Arguments,
    progress: Progress,
) -> Result<Output> {
    let (text, listener) = (
        |name| arguments.text(name),
        move |done: ferryline::Progress| progress.set(done.objects),
    );
    match call {
        "close" => Output::of(store.close().await?),
        "check" => Output::of(store.check().await?),
        "snapshot" => crate::snapshot::output(store.snapshot(text("at")?).await?),
        "commit" => Output::of(store.commit(arguments.get("id")?).await?),
        "create_branch" => Output::of(store.create_branch(text("name")?, text("start")?).await?),
        "branches" => Output::of(
            with!(store.list_branches(), arguments, prefix: String, after: String, limit: usize)
                .await?
                .branches,
        ),
        "create_tag" => Output::of(store.create_tag(text("name")?, text("at")?).await?),
        "delete_tag" => Output::of(
            with!(store.delete_tag(text("name")?), arguments, expected_head: CommitId).await?,
        ),
        "tags" => Output::of(store.tags(text("prefix")?).await?),
        "diff" => {
            let diff = match arguments.get("from_base")? {
                true => store.branch_diff(text("new")?, text("old")?),
                false => store.diff(text("old")?, text("new")?),
            };
            let diff = with!(with_scope!(diff, arguments), arguments, cursor: DiffCursor);
            if arguments.get("rows")? {
                Output::of(diff.rows().await?)
            } else {
                Output::of(diff.types().await?)
            }
        }
        "cleanup" => {
            let cleanup = arguments
                .duration("older_than")?
                .into_iter()
                .fold(store.cleanup(), ferryline::Cleanup::older_than);
            Output::of(
                with!(cleanup, arguments, keep: u64, branch: String, dry_run: bool)
                    .on_progress(listener)
                    .await?,
            )
        }
        "status" => Output::of(store.status().await),
        "metrics" => Output::of(
            ferryline::http::NamedMetrics::new(store.clone())
                .render(|_| true)
                .await,
        ),
        "consumers" => Output::of(store.consumers(|_| true).await?),
        "usage" => Output::of(store.usage().on_progress(listener).await?),
        "verify" => Output::of(store.verify().on_progress(listener).await?),
        "backup" => Output::of(
            store
                .backup(builder(arguments)?)
                .on_progress(listener)
                .await?,
        ),
        other => Err(unknown(other)),
    }
}
