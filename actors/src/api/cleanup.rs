//! Removing old history, and the files that no commit names.

use std::sync::Arc;
use std::time::Duration;

use ferryline_engine as engine;
use ferryline_engine::telemetry::CLEANUPS;
use ferryline_engine::{
    Cleaned, CleanupRetries, CleanupRun, CleanupScope, Effort, Intent, Meter, Progress,
};
use ferryline_protocol::{ErrorCode, LifeId, MAIN, Result, Settled};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Store;
use super::example::example;

const PARALLEL_FENCES: usize = 16;

/// Options for a cleanup. Await it to do so.
///
/// A commit stays if either option keeps it. With neither, all history stays, and only what no
/// commit names is removed.
#[must_use = "await it"]
pub struct Cleanup {
    store: Store,
    scope: CleanupScope,
    meter: Meter,
}

impl Store {
    /// Starts on a cleanup, which is safe beside writers in any process, and safe to kill.
    #[doc = example!()]
    /// let old = main.snapshot().await?.commit();
    /// main.write(Write::new().delete("Person", ["bo"])).await?;
    /// store.cleanup().keep(1).await?;
    /// assert_eq!(store.snapshot(old).await.unwrap_err().code(), ErrorCode::Expired);
    #[doc = example!(end)]
    pub fn cleanup(&self) -> Cleanup {
        Cleanup {
            store: self.clone(),
            scope: CleanupScope::default(),
            meter: Meter::default(),
        }
    }
}

impl Cleanup {
    /// Keeps this many of each branch's newest commits, not counting maintenance. Its head always stays.
    pub fn keep(mut self, commits: u64) -> Self {
        self.scope.retention.keep = Some(commits);
        self
    }

    /// Keeps whatever was a branch's head within this time, by the store's clock, even if the branch
    /// is deleted.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.scope.retention.older_than = Some(age);
        self
    }

    /// Removes history of this branch alone. By default it is that of every branch.
    pub fn branch(mut self, name: impl Into<String>) -> Self {
        self.scope.branch = Some(name.into());
        self
    }

    /// Only reports, and writes nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.scope.dry_run = dry_run;
        self
    }

    /// Calls `listener` as the work goes on.
    pub fn on_progress(self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            meter: Meter::new(listener),
            ..self
        }
    }

    /// What another cleanup has removed meanwhile looks like damage, so then it starts over.
    #[tracing::instrument(name = "cleanup", level = "debug", skip_all)]
    async fn run(&self) -> engine::Result<Cleaned> {
        let mut retries = self.store.engine().cleanup_retries();
        loop {
            match self.attempt(&mut retries).await {
                Err(error) => retries.allow(error).await?,
                done => return done,
            }
        }
    }

    async fn attempt(&self, retries: &mut CleanupRetries<'_>) -> engine::Result<Cleaned> {
        let engine = self.store.engine();
        let (scope, branch) = (&self.scope, self.scope.branch.as_deref().unwrap_or(MAIN));
        let _reserve = (!scope.dry_run).then(|| engine::lend_reserve(engine));
        if !scope.dry_run && engine::keeps_only_the_head(engine, &scope.retention, branch).await? {
            match self.store.branch(branch).compact(Effort::Tidy).await {
                // There may be no space for it, and then the rest is all the more needed.
                Err(error) if error.code() == ErrorCode::Unavailable => {
                    tracing::warn!(%error, "cleaning up without compacting first");
                }
                compacted => _ = compacted?,
            }
        }
        let run = CleanupRun::begin(engine, scope).await?;
        if !scope.dry_run {
            retries.note_own_cleanup();
        }
        if let Some(idle) = run.rehearse(&self.meter).await? {
            return Ok(idle);
        }
        let settled = Arc::new(run.settled().await?);
        let fences: Vec<_> = run
            .branches()
            .into_iter()
            .map(|(name, life)| self.fence(name, life, &settled))
            .collect();
        stream::iter(fences)
            .buffer_unordered(PARALLEL_FENCES)
            .try_collect::<()>()
            .await?;
        run.finish(&self.meter).await
    }

    /// A life that has ended needs none: its tombstone refuses everything.
    async fn fence(
        &self,
        name: String,
        life: LifeId,
        settled: &Arc<Settled>,
    ) -> engine::Result<()> {
        let branch = self.store.branch(&name);
        let fencing = async {
            // An actor of an earlier life of the name would pass for this one's having ended.
            if branch.read().await?.projection().life() != life {
                return Ok(());
            }
            branch.maintain(life, Intent::Fence(settled.clone())).await
        };
        match fencing.await {
            Err(error)
                if matches!(
                    error.code(),
                    ErrorCode::NotFound | ErrorCode::BranchReplaced
                ) =>
            {
                engine::finish_delete(self.store.engine(), &name).await
            }
            fenced => fenced,
        }
    }
}

impl IntoFuture for Cleanup {
    type Output = Result<Cleaned>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let cleaned = self.store.call(self.run()).await;
            let outcome = if cleaned.is_ok() { "ok" } else { "failed" };
            metrics::counter!(CLEANUPS, "outcome" => outcome)
                .increment((!self.scope.dry_run).into());
            cleaned
        }
        .boxed()
    }
}
