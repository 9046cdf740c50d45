//! Named consumers of a branch's feed.

use ferryline_engine as engine;
use ferryline_protocol::{Consumer, ConsumerName, FeedCursor, Result};
use futures::FutureExt;

use super::example::example;
use super::{Branch, Store};

impl Store {
    /// The named consumers of the branches whose names are `wanted`, with how far behind each is.
    pub async fn consumers(
        &self,
        wanted: impl Fn(&str) -> bool + Send + Sync,
    ) -> Result<Vec<Consumer>> {
        self.call_with_retries(|| engine::list_consumers(self.engine(), &wanted).boxed())
            .await
    }
}

impl Branch {
    /// Stores how far a [consumer](super::Changes::consumer) has got, or creates it there. Call it once
    /// the page is dealt with. A cursor may also move it back.
    #[doc = example!()]
    /// main.changes().consumer("indexer").await?;
    /// main.write(Write::new().delete("Person", ["bo"])).await?;
    /// let page = main.changes().consumer("indexer").await?;
    /// assert_eq!(page.commits.len(), 1);
    /// main.commit_consumer("indexer", page.next).await?;
    /// assert_eq!(store.consumers(|_| true).await?[0].lag_commits, Some(0));
    #[doc = example!(end)]
    pub async fn commit_consumer(&self, name: &str, cursor: FeedCursor) -> Result<()> {
        let id = ConsumerName::new(self.name(), name)?;
        let set = async || engine::set_consumer(&self.read().await?, &id, cursor).await;
        self.store().call_with_retries(|| set().boxed()).await
    }

    /// Where a consumer goes on. It creates none.
    pub async fn consumer_cursor(&self, name: &str) -> Result<FeedCursor> {
        let id = ConsumerName::new(self.name(), name)?;
        self.store()
            .call(engine::consumer_cursor(self.store().engine(), &id))
            .await
    }

    /// Forgets a consumer, so that cleanups no longer wait for it. The branch need not exist any more.
    pub async fn delete_consumer(&self, name: &str) -> Result<()> {
        let id = ConsumerName::new(self.name(), name)?;
        self.store()
            .call(engine::delete_consumer(self.store().engine(), id))
            .await
    }
}
