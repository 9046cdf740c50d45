//! Creating and dropping a branch's search indexes.

use std::time::Duration;

use ferryline_engine::{Index, IndexInfo, Upkeep};
use ferryline_protocol::{Error, ErrorCode, IndexDef, IndexKind, Result};
use futures::FutureExt;

use super::Branch;
use super::example::example;
use super::life::OneLife;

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
        let _call = self.store().begin_call()?;
        let life = OneLife::default();
        let create = || self.build_and_land(&index, &life).boxed();
        let created = self.store().outlast_cleanups(create).await?;
        let landed = async {
            let head = life.require(self.read(Duration::ZERO).await?)?;
            head.landed_index(&created).await
        };
        landed.boxed().await.map_err(unconfirmed)
    }

    async fn build_and_land(&self, index: &Index, life: &OneLife) -> Result<IndexDef> {
        let start = life.require(self.read(Duration::ZERO).await?)?;
        let built = start.explain(start.build_index(index).await).await?;
        let created = built.index().clone();
        self.land(Upkeep::Indexed(built), life).await?;
        Ok(created)
    }

    /// Drops the index on a column, and returns it as it was. `kind` is needed only if there are
    /// several. Its files go once a cleanup has removed the commits that have it.
    pub async fn drop_index(
        &self,
        type_name: &str,
        column: &str,
        kind: Option<IndexKind>,
    ) -> Result<IndexInfo> {
        let _call = self.store().begin_call()?;
        let dropping = async {
            let life = OneLife::default();
            let start = life.require(self.read(Duration::ZERO).await?)?;
            let (was, change) = start.drop_index(type_name, column, kind).await?;
            self.land(Upkeep::Indexed(change), &life).await?;
            Ok(was)
        };
        dropping.boxed().await
    }
}

/// After the landing, failing to look does not mean that the index is absent.
fn unconfirmed(error: Error) -> Error {
    use ErrorCode::{AlreadyExists, BranchReplaced, Conflict, InDoubt, NotFound};
    match error.code() {
        AlreadyExists | BranchReplaced | Conflict | NotFound => error,
        _ => Error::new(
            InDoubt,
            format!("the index was committed, but not read back: {error}"),
        )
        .with_hint("`ferryline index list` shows whether the branch has it"),
    }
}
