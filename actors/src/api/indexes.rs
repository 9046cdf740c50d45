//! Creating and dropping a branch's search indexes.

use std::sync::OnceLock;

use ferryline_engine::{self as engine, Index, IndexInfo, Upkeep};
use ferryline_protocol::{ErrorCode, IndexKind, LifeId, Result};
use futures::FutureExt;

use super::Branch;
use super::example::example;
use crate::submit::require_life;

impl Branch {
    /// Builds an index beside the writers, and lands it in a maintenance commit. From then on it
    /// keeps up by itself, here and on the branches that start from here.
    #[doc = example!()]
    /// main.create_index(Index::new("Person", "bio", IndexKind::Fts)).await?;
    /// let search = Search::text("Person", "bio", "ferry").k(5);
    /// let hits: Vec<Value> = main.snapshot().await?.search(search).await?.rows()?;
    /// assert_eq!(hits[0]["id"], "ada");
    #[doc = example!(end)]
    pub async fn create_index(&self, index: Index) -> Result<IndexInfo> {
        let life = OnceLock::new();
        self.store()
            .call_with_retries(|| self.build_and_land(&index, &life).boxed())
            .await
    }

    async fn build_and_land(
        &self,
        index: &Index,
        life: &OnceLock<LifeId>,
    ) -> engine::Result<IndexInfo> {
        let start = self.read().await?;
        let life = *life.get_or_init(|| start.projection().life());
        // Only rows that are in data files can be indexed.
        let start = self.checkpointed(require_life(start, life)?).await?;
        let built = start
            .explain(engine::build_index(&start, index).await)
            .await?;
        let created = built.index().clone();
        self.land(Upkeep::Indexed(built), life).await?;
        let landed = async {
            engine::landed_index(&require_life(self.read().await?, life)?, &created).await
        };
        landed.await.map_err(unconfirmed)
    }

    /// Drops the index on a column, and returns it as it was. `kind` is needed only if there are
    /// several. Its files go once a cleanup has removed the commits that have it.
    pub async fn drop_index(
        &self,
        type_name: &str,
        column: &str,
        kind: Option<IndexKind>,
    ) -> Result<IndexInfo> {
        let dropping = async {
            let start = self.read().await?;
            let (was, change) = engine::drop_index(&start, type_name, column, kind).await?;
            self.land(Upkeep::Indexed(change), start.projection().life())
                .await?;
            Ok(was)
        };
        self.store().call(dropping).await
    }
}

/// After the landing, failing to look does not mean that the index is absent.
fn unconfirmed(error: engine::Error) -> engine::Error {
    use ErrorCode::{AlreadyExists, BranchReplaced, Conflict, InDoubt, NotFound};
    match error.code() {
        AlreadyExists | BranchReplaced | Conflict | NotFound => error,
        _ => engine::Error::new(
            InDoubt,
            format!("the index was committed, but not read back: {error}"),
        )
        .with_hint("`indexes` shows whether the branch has it"),
    }
}
