//! The calls of a branch, but for writes and loads.

use ferryline::{
    ApplySchema, Branch, Changes, CommitId, FeedCursor, Index, Language, Metric, OnConflict,
    Result, Schema, View, Write,
};

use crate::arguments::{Arguments, unknown, with, with_scope};
use crate::call::Output;
use crate::handle::Target;
use crate::transaction::Session;

pub async fn call(
    branch: &Branch,
    call: &str,
    arguments: &Arguments,
    write: Option<Write>,
) -> Result<Output> {
    let text = |name| arguments.text(name);
    macro_rules! change {
        ($builder:expr $(, $name:ident: $kind:ty)*) => {
            Output::of(with!($builder, arguments, author: String, expected_head: CommitId $(, $name: $kind)*).await?)
        };
    }
    match call {
        "snapshot" => {
            let branch = arguments
                .duration("max_staleness")?
                .map_or(branch.clone(), |age| branch.max_staleness(age));
            crate::snapshot::output(branch.snapshot().await?)
        }
        "transaction" => {
            Output::handle((), Target::Transaction(Session::begin(branch, arguments)?))
        }
        "apply_schema" => {
            change!(write.into_iter().fold(branch.apply_schema(arguments.get("schema")?), ApplySchema::write), message: String, allow_drop: bool, dry_run: bool)
        }
        "add_types" => {
            let added: Schema = arguments.get("schema")?;
            change!(write.into_iter().fold(branch.alter_schema(move |schema| schema.add_types(&added)), ApplySchema::write), message: String)
        }
        "merge" => change!(
            branch.merge(text("source")?),
            message: String, idempotency_key: String, on_conflict: OnConflict, expected_source_head: CommitId, dry_run: bool,
            delete_source: bool
        ),
        "revert" => {
            let revert = branch.revert(arguments.get("commit")?);
            change!(
                if arguments.get("all")? { revert.all() } else { revert },
                message: String, idempotency_key: String, only_author: String, on_conflict: OnConflict, dry_run: bool
            )
        }
        "commit_consumer" => Output::of(
            branch
                .commit_consumer(&text("name")?, arguments.get("cursor")?)
                .await?,
        ),
        "delete_consumer" => Output::of(branch.delete_consumer(&text("name")?).await?),
        "restore" => change!(branch.restore(text("to")?), message: String, only: String),
        "delete" => change!(branch.delete()),
        "create_index" => {
            let index = Index::new(text("type")?, text("column")?, arguments.get("kind")?);
            Output::of(
                branch
                    .create_index(with!(index, arguments, metric: Metric, language: Language))
                    .await?,
            )
        }
        "drop_index" => Output::of(
            branch
                .drop_index(&text("type")?, &text("column")?, arguments.get("kind")?)
                .await?,
        ),
        "optimize" => Output::of(branch.optimize().await?),
        "checkpoint" => Output::of(branch.checkpoint().await?),
        "changes" => {
            let changes = arguments
                .duration("wait")?
                .into_iter()
                .fold(with_scope!(branch.changes(), arguments), Changes::wait);
            Output::of(
                with!(changes, arguments, after: CommitId, cursor: FeedCursor, consumer: String, view: View).await?,
            )
        }
        "import" => Output::of(
            ferryline::lancedb::import(
                branch,
                &text("location")?,
                arguments.get::<Option<String>>("author")?.as_deref(),
            )
            .await?,
        ),
        other => Err(unknown(other)),
    }
}
