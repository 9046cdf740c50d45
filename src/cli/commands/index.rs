use std::process::ExitCode;

use ferryline::{IndexInfo, IndexKind, Language, Metric, Result};
use serde_json::json;

use crate::cli::context::{At, Context, closing, named};
use crate::cli::output::{cells, print, progress_bar, table};
use crate::maybe::Maybe;

/// Create, drop and list vector, BTree and full-text indexes
#[derive(clap::Subcommand)]
pub enum Index {
    /// Build an index, which from then on keeps up by itself
    #[command(
        after_help = "Example:\n  ferryline index create Doc embedding --kind vector --metric cosine"
    )]
    Create {
        #[command(flatten)]
        index: Which,
        /// The distance that a vector index serves [default: l2]
        #[arg(long, value_name = "l2|cosine|dot", value_parser = named::<Metric>)]
        metric: Option<Metric>,
        /// Reduce the words of a text index to their stems in this language: arabic, danish, dutch,
        /// english, finnish, french, german, greek, hungarian, italian, norwegian, portuguese,
        /// romanian, russian, spanish, swedish, tamil or turkish
        #[arg(long, value_name = "NAME", value_parser = named::<Language>)]
        language: Option<Language>,
    },
    /// Drop an index
    #[command(after_help = "Example:\n  ferryline index drop Doc embedding")]
    Drop {
        /// The node or edge type
        #[arg(value_name = "TYPE")]
        type_name: String,
        /// The column
        column: String,
        /// Which one, if the column has several
        #[arg(long, value_name = "vector|btree|fts", value_parser = named::<IndexKind>)]
        kind: Option<IndexKind>,
    },
    /// List the indexes, with the rows that each does not cover yet
    #[command(after_help = "Example:\n  ferryline index list")]
    List(At),
}

#[derive(clap::Args)]
pub struct Which {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    /// The column
    column: String,
    /// For nearest vectors, for comparisons, or for words
    #[arg(long, value_name = "vector|btree|fts", value_parser = named::<IndexKind>)]
    kind: IndexKind,
}

impl Index {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Create {
                index,
                metric,
                language,
            } => {
                let index = ferryline::Index::new(&index.type_name, &index.column, index.kind)
                    .maybe(*metric, ferryline::Index::metric)
                    .maybe(*language, ferryline::Index::language);
                let store = context.open().await?;
                let branch = store.branch(context.branch());
                let bar = progress_bar(context, None, "{spinner} {elapsed} building");
                bar.enable_steady_tick(std::time::Duration::from_millis(200));
                let created = closing(&store, branch.create_index(index)).await;
                bar.finish_and_clear();
                print(context, &created?, |created| {
                    Ok(list(std::slice::from_ref(created)))
                })
            }
            Self::Drop {
                type_name,
                column,
                kind,
            } => {
                let store = context.open().await?;
                let dropped = closing(
                    &store,
                    store
                        .branch(context.branch())
                        .drop_index(type_name, column, *kind),
                )
                .await?;
                print(context, &dropped, |dropped| {
                    Ok(format!(
                        "dropped the {} index on {} of {}",
                        dropped.kind, dropped.column, dropped.type_name
                    ))
                })
            }
            Self::List(at) => {
                let snapshot = context.snapshot(at).await?;
                let indexes = snapshot.indexes().await?;
                print(
                    context,
                    &json!({"commit": snapshot.commit(), "indexes": indexes}),
                    |_| Ok(list(&indexes)),
                )
            }
        }
    }
}

fn list(indexes: &[IndexInfo]) -> String {
    let header = [
        "type",
        "column",
        "kind",
        "metric",
        "language",
        "indexed rows",
        "unindexed rows",
        "segments",
    ];
    let row = |index| {
        cells(json!(index))
            .into_iter()
            .map(|cell| if cell.is_null() { json!("") } else { cell })
            .collect()
    };
    table(&header, indexes.iter().map(row))
}
