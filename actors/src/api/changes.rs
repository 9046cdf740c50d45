//! A branch's change feed.

use std::time::Duration;

use ferryline_engine::{self as engine, Feed, FeedStart};
use ferryline_protocol::{
    ChangePage, CommitId, ConsumerName, ErrorCode, FeedCursor, FeedPlace, Result, Scope, View,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::Branch;
use super::example::example;
use super::options::{PAGE_LIMIT, scope_options};

/// Options for a page of the feed. Await it for the page.
///
/// With neither [`after`](Self::after) nor a [`cursor`](Self::cursor), the feed starts now.
#[derive(Debug, Clone)]
#[must_use = "await it"]
pub struct Changes {
    branch: Branch,
    start: FeedStart,
    consumer: Option<String>,
    view: View,
    scope: Scope,
    limit: usize,
    wait: Duration,
}

impl Branch {
    /// Starts on a page of the branch's commits, oldest first, each with what it changed.
    #[doc = example!()]
    /// let now = main.changes().await?.next;
    /// let receipt = main.write(Write::new().delete("Person", ["bo"])).await?;
    /// let page = main.changes().cursor(now).await?;
    /// assert_eq!(page.commits[0].id, receipt.commit);
    #[doc = example!(end)]
    pub fn changes(&self) -> Changes {
        Changes {
            branch: self.clone(),
            start: FeedStart::Now,
            consumer: None,
            view: View::default(),
            scope: Scope::default(),
            limit: PAGE_LIMIT,
            wait: Duration::ZERO,
        }
    }
}

impl Changes {
    scope_options!();

    /// Starts after one of the branch's commits, or the one that it starts at.
    pub fn after(self, commit: CommitId) -> Self {
        let start = FeedStart::After(commit);
        Self { start, ..self }
    }

    /// Goes on where a page ended. The other options need not be the same.
    pub fn cursor(self, cursor: FeedCursor) -> Self {
        let start = FeedStart::Cursor(cursor.into());
        Self { start, ..self }
    }

    /// Starts at the cursor that is stored under this name, unless a [`cursor`](Self::cursor) is given. A
    /// new consumer is stored at the place where the feed would otherwise start.
    ///
    /// Reading does not move it: [`Branch::commit_consumer`] does. A cleanup keeps what it has not
    /// read, for up to `retention.max_consumer_lag`.
    pub fn consumer(self, name: impl Into<String>) -> Self {
        let consumer = Some(name.into());
        Self { consumer, ..self }
    }

    /// Types alone, or rows too, which is the default.
    pub fn view(self, view: View) -> Self {
        Self { view, ..self }
    }

    /// The most commits, and the most rows, in the page. The default is 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// How long to wait for a commit to show, before giving an empty page.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    async fn run(self) -> Result<ChangePage> {
        let Self {
            branch,
            mut start,
            consumer,
            view,
            scope,
            limit,
            wait,
        } = self;
        let (feed, began) = (Feed { view, scope, limit }, Instant::now());
        if let Some(name) = consumer
            .as_ref()
            .filter(|_| !matches!(start, FeedStart::Cursor(_)))
        {
            let id = ConsumerName::new(branch.name(), name)?;
            let stored = branch
                .store()
                .call_with_retries(|| stored_cursor(&branch, &id, &feed, start).boxed());
            start = FeedStart::Cursor(stored.await?.into());
        }
        loop {
            let read = async || {
                let head = branch.read().await?;
                feed.page(&head, feed.cursor(&head, branch.name(), start).await?)
                    .await
            };
            let page = branch.store().call_with_retries(|| read().boxed()).await.map_err(|error| match error.code() {
                ErrorCode::Expired | ErrorCode::BranchReplaced if consumer.is_some() => error.with_hint("export the types at one commit, delete the consumer, and start it again after that commit"),
                _ => error,
            })?;
            let left = wait.saturating_sub(began.elapsed());
            if !page.commits.is_empty() || left.is_zero() {
                return Ok(page);
            }
            if page.caught_up {
                // This store's own commits end the pause. Only a probe finds another process's.
                let pause = left.min(branch.store().settings().feed_poll_interval);
                let pausing = async {
                    let (lease, place) =
                        (branch.client().lease().await?, FeedPlace::from(page.next));
                    Ok(timeout(pause, lease.inbox.passes(place.version)).await.ok())
                };
                branch.store().call(pausing).await?;
            }
            start = FeedStart::Cursor(page.next.into());
        }
    }
}

async fn stored_cursor(
    branch: &Branch,
    id: &ConsumerName,
    feed: &Feed,
    start: FeedStart,
) -> engine::Result<FeedCursor> {
    let engine = branch.store().engine();
    match engine::consumer_cursor(engine, id).await {
        Err(error) if error.code() == ErrorCode::NotFound => {
            let start = feed
                .cursor(&branch.read().await?, branch.name(), start)
                .await?;
            engine::add_consumer(engine, id, start).await
        }
        stored => stored,
    }
}

impl IntoFuture for Changes {
    type Output = Result<ChangePage>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
