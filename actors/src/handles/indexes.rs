//! Creating and dropping a branch's search indexes.

use std::time::Duration;

use ferryline_engine::{Index, IndexInfo, Upkeep};
use ferryline_protocol::{Error, ErrorCode, IndexKind, Result};
use futures::FutureExt;

use super::Branch;
use super::example::example;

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
        let create = || self.try_create_index(&index).boxed();
        self.store().outlast_cleanups(create).await
    }

    async fn try_create_index(&self, index: &Index) -> Result<IndexInfo> {
        let start = self.read(Duration::ZERO).await?;
        let built = start.explain(start.build_index(index).await).await?;
        let created = built.index().clone();
        self.land(Upkeep::Indexed(built)).await?;
        let head = self.read(Duration::ZERO).await?;
        let position = head
            .projection()
            .indexes()
            .iter()
            .position(|kept| *kept == created);
        let gone = || {
            Error::new(
                ErrorCode::Conflict,
                "the index or its column was dropped during the build",
            )
        };
        Ok(head
            .indexes()
            .await?
            .swap_remove(position.ok_or_else(gone)?))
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
            let (was, change) = self
                .read(Duration::ZERO)
                .await?
                .drop_index(type_name, column, kind)
                .await?;
            self.land(Upkeep::Indexed(change)).await.map(|()| was)
        };
        dropping.boxed().await
    }
}
