//! The one layer that sends requests again: it hedges late ones, and retries failed ones.
//!
//! An object's name determines its content, so repeating a PUT is harmless. A conditional PUT is
//! hedged but not retried, because its caller must know of each attempt that may still take effect.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use ferryline_protocol::Random;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::failure::Failure;
use super::hedge::{Class, Hedger, Progress};
use super::{BULK_DELETE, Backoff};
use crate::telemetry::STORE_RETRIES;

/// Retries after faults other than throttling.
const RETRIES: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROOF_OF_ORDER: usize = 100;

type Objects = BoxStream<'static, Result<ObjectMeta>>;

#[derive(Debug, Clone)]
pub struct Resilient {
    inner: Arc<dyn ObjectStore>,
    hedger: Option<Arc<Hedger>>,
    /// How long a request waits for throttling to end.
    patience: Duration,
    random: Random,
}

impl Resilient {
    pub fn new(
        inner: Arc<dyn ObjectStore>,
        hedges: bool,
        patience: Duration,
        random: Random,
    ) -> Self {
        Self {
            inner,
            hedger: hedges.then(|| Arc::new(Hedger::new())),
            patience,
            random,
        }
    }

    async fn retried<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (deadline, mut retries, mut backoff) =
            (Instant::now() + self.patience, 0..RETRIES, None);
        loop {
            let result = attempt().await;
            let is_worth_another = match result.as_ref().err().map(Failure::of) {
                Some(Failure::Throttled) => true,
                Some(Failure::Unsent | Failure::Transient) => retries.next().is_some(),
                _ => false,
            };
            if !is_worth_another || Instant::now() >= deadline {
                return result;
            }
            drop(result);
            metrics::counter!(STORE_RETRIES).increment(1);
            let new = || Backoff::new(FIRST_PAUSE, LONGEST_PAUSE, self.random.next());
            backoff.get_or_insert_with(new).wait().await;
        }
    }

    async fn hedged<T, F: Future<Output = Result<T>>>(
        &self,
        class: Class,
        progress: Option<&Progress>,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let unseen = Progress::default();
        match &self.hedger {
            Some(hedger) => {
                hedger
                    .race(class, progress.unwrap_or(&unseen), attempt)
                    .await
            }
            None => attempt().await,
        }
    }

    /// The body is read here too, since it can stall or break like the rest.
    async fn fetch(
        &self,
        path: &Path,
        options: GetOptions,
        progress: &Progress,
    ) -> Result<GetResult> {
        let is_head = options.head;
        let mut result = self.inner.get_opts(path, options).await?;
        progress.note();
        if let (GetResultPayload::Stream(body), false) = (&mut result.payload, is_head) {
            let pieces: Vec<Bytes> = body.inspect(|_| progress.note()).try_collect().await?;
            *body = stream::iter(pieces).map(Ok).boxed();
        }
        Ok(result)
    }

    /// Some servers ignore the offset.
    fn list_after(&self, prefix: Option<&Path>, last: Path) -> Objects {
        let objects = self.inner.list_with_offset(prefix, &last);
        (objects.try_filter(move |object| std::future::ready(object.location > last))).boxed()
    }

    /// A delete gets no twin: one that landed late could remove a backup's newer copy of the object.
    async fn delete_bulk(self, paths: Vec<Path>) -> Result<Vec<Result<Path>>> {
        let attempt = async || {
            let bulk = stream::iter(paths.clone()).map(Ok).boxed();
            let results = self.inner.delete_stream(bulk).map(|result| match result {
                Err(fault) if Failure::of(&fault) != Failure::Answer => Err(fault),
                result => Ok(result),
            });
            results.try_collect().await
        };
        self.retried(attempt).await
    }
}

/// A listing that can go on after a late or failed page, from the last name.
struct Listing {
    store: Resilient,
    prefix: Option<Path>,
    last: Option<Path>,
    /// How many names have come, unless one was out of order.
    in_order: Option<usize>,
}

impl Listing {
    /// A few names can be in order by chance, and resuming an unordered listing would skip objects.
    fn can_resume(&self) -> bool {
        (self.in_order).is_some_and(|count| count == 0 || count >= PROOF_OF_ORDER)
    }

    async fn next(&mut self, mut objects: Objects) -> Result<Option<(ObjectMeta, Objects)>> {
        let (object, objects) = match objects.try_next().now_or_never() {
            Some(Ok(object)) => (object, objects),
            Some(Err(fault)) if !self.can_resume() => return Err(fault),
            None if !self.can_resume() => (objects.try_next().await?, objects),
            Some(Err(fault)) => self.next_page(stream::iter([Err(fault)]).boxed()).await?,
            None => self.next_page(objects).await?,
        };
        Ok(object.map(|object| {
            let is_later = self.last.as_ref() < Some(&object.location);
            self.in_order = self.in_order.filter(|_| is_later).map(|count| count + 1);
            self.last = Some(object.location.clone());
            (object, objects)
        }))
    }

    async fn next_page(&self, objects: Objects) -> Result<(Option<ObjectMeta>, Objects)> {
        let (store, begun) = (&self.store, Mutex::new(Some(objects)));
        let attempt = async || {
            let begun = begun.lock().take();
            let mut objects = begun.unwrap_or_else(|| match &self.last {
                Some(last) => store.list_after(self.prefix.as_ref(), last.clone()),
                None => store.inner.list(self.prefix.as_ref()),
            });
            Ok((objects.try_next().await?, objects))
        };
        store
            .retried(|| store.hedged(Class::List, None, &attempt))
            .await
    }
}

impl fmt::Display for Resilient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Resilient {
    async fn put_opts(&self, path: &Path, body: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let attempt = || self.inner.put_opts(path, body.clone(), opts.clone());
        let hedged = || self.hedged(Class::Write(body.content_length()), None, attempt);
        match opts.mode {
            PutMode::Overwrite => self.retried(hedged).await,
            _ => hedged().await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, opts).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let hedged = async || {
            let progress = Progress::default();
            let attempt = || self.fetch(path, options.clone(), &progress);
            self.hedged(Class::Read, Some(&progress), attempt).await
        };
        self.retried(hedged).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let (store, bulks) = (self.clone(), paths.try_chunks(BULK_DELETE));
        let deleted = (bulks.map_err(|failed| failed.1))
            .and_then(move |paths| store.clone().delete_bulk(paths));
        deleted.map_ok(stream::iter).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> Objects {
        let listing = Listing {
            store: self.clone(),
            prefix: prefix.cloned(),
            last: None,
            in_order: Some(0),
        };
        let advance = |(mut listing, objects): (Listing, Objects)| async move {
            let next = listing.next(objects).await?;
            Ok(next.map(|(object, objects)| (object, (listing, objects))))
        };
        stream::try_unfold((listing, self.inner.list(prefix)), advance).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let attempt = || self.inner.list_with_delimiter(prefix);
        self.retried(|| self.hedged(Class::List, None, attempt))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
