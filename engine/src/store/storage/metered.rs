//! Counts, times and limits every request to the object store.

use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::time::{Instant, sleep};

use super::failure::{Failure, store_error};
use super::health::Health;
use crate::telemetry::{STORE_FAILURES, STORE_REQUEST_DURATION, STORE_REQUESTS};

/// An upload's progress cannot be seen from here: the kernel and every proxy on the way take
/// megabytes ahead of the link. So uploads get the time that they need if they share this pace.
const SLOWEST_BYTES_PER_SECOND: f64 = 4096.0;

#[derive(Debug)]
pub struct Metered {
    inner: Arc<dyn ObjectStore>,
    timeout: Duration,
    health: Arc<Health>,
    /// How many are under way.
    uploads: AtomicUsize,
}

/// Counts as an upload while it lives.
struct Upload<'a>(&'a AtomicUsize);

impl<'a> Upload<'a> {
    fn begin(uploads: &'a AtomicUsize) -> Self {
        uploads.fetch_add(1, Relaxed);
        Self(uploads)
    }

    /// Resolves once so many bytes would have been sent at the slowest pace.
    async fn crawl(self, bytes: usize) {
        let mut left = bytes as f64;
        while left > 0.0 {
            let pace = SLOWEST_BYTES_PER_SECOND / self.0.load(Relaxed) as f64;
            sleep(Duration::from_secs_f64((left / pace).min(1.0))).await;
            left -= pace;
        }
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Metered {
    pub fn new(inner: Arc<dyn ObjectStore>, timeout: Duration, health: Arc<Health>) -> Self {
        Self {
            inner,
            timeout,
            health,
            uploads: AtomicUsize::new(0),
        }
    }

    /// Limits the wait for each item of a stream. With an `op`, the first counts as a request.
    fn meter_stream<T: Send + 'static>(
        &self,
        op: Option<&'static str>,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let timeout = self.timeout;
        let advance = move |(mut items, op): (BoxStream<'static, Result<T>>, _)| async move {
            let next = async { items.next().await.transpose() };
            let item = match op {
                Some(op) => meter(op, timeout, next).await?,
                None => limit(timeout, ready(()), next).await?,
            };
            Ok(item.map(|item| (item, (items, None))))
        };
        stream::try_unfold((items, op), advance).boxed()
    }
}

async fn meter<T>(
    op: &'static str,
    timeout: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    counted(op, limit(timeout, ready(()), request)).await
}

async fn counted<T>(op: &'static str, request: impl Future<Output = T>) -> T {
    metrics::counter!(STORE_REQUESTS, "op" => op).increment(1);
    let started = Instant::now();
    let result = request.await;
    metrics::histogram!(STORE_REQUEST_DURATION, "op" => op).record(started.elapsed());
    result
}

/// Gives a request the `timeout`, and then the time that `more` takes.
async fn limit<T>(
    timeout: Duration,
    more: impl Future<Output = ()>,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    let time_is_up = async {
        sleep(timeout).await;
        more.await;
    };
    let result = tokio::select! {
        biased;
        result = request => result,
        () = time_is_up => Err(object_store::Error::Generic {
            store: "request",
            source: format!("no answer within {timeout:?}").into(),
        }),
    };
    result.inspect_err(count_failure)
}

fn count_failure(fault: &object_store::Error) {
    let kind = match Failure::of(fault) {
        Failure::Answer => return,
        Failure::Throttled => "throttled",
        Failure::Refused | Failure::Denied => "refused",
        Failure::Full => "full",
        Failure::Unsent | Failure::Transient | Failure::Other => "other",
    };
    metrics::counter!(STORE_FAILURES, "kind" => kind).increment(1);
}

impl fmt::Display for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Metered {
    async fn put_opts(&self, path: &Path, body: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let op = match opts.mode {
            PutMode::Create => "create",
            _ => "put",
        };
        let crawl = Upload::begin(&self.uploads).crawl(body.content_length());
        let put = self.inner.put_opts(path, body, opts);
        let result = counted(op, limit(self.timeout, crawl, put)).await;
        match result.as_ref().map_err(|fault| (fault, Failure::of(fault))) {
            Ok(_) => self.health.note_written(),
            Err((_, Failure::Answer)) => {}
            Err((fault, failure)) => {
                (self.health).note_unwritten(&store_error(path, fault), failure.is_lasting());
            }
        }
        result
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.inner.put_multipart_opts(path, opts);
        meter("put", self.timeout, upload).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let op = if options.head { "head" } else { "get" };
        let mut result = meter(op, self.timeout, self.inner.get_opts(path, options)).await?;
        if let GetResultPayload::Stream(body) = result.payload {
            result.payload = GetResultPayload::Stream(self.meter_stream(None, body));
        }
        Ok(result)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.meter_stream(Some("delete"), self.inner.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.meter_stream(Some("list"), self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.meter_stream(Some("list"), self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        meter("list", self.timeout, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let copy = self.inner.copy_opts(from, to, options);
        meter("copy", self.timeout, copy).await
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;
    use object_store::throttle::{ThrottleConfig, ThrottledStore};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_upload_gets_more_time_for_its_own_size_and_its_share_of_the_link() {
        let never = ThrottleConfig {
            wait_put_per_call: Duration::from_secs(1 << 20),
            ..Default::default()
        };
        let inner = Arc::new(ThrottledStore::new(InMemory::new(), never));
        let (store, started) = (
            Metered::new(inner, Duration::from_secs(30), Arc::default()),
            Instant::now(),
        );
        let seconds = async |bytes| {
            store
                .put(&Path::from("a"), vec![0; bytes].into())
                .await
                .unwrap_err();
            started.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(seconds(4096), seconds(1 << 20)), (32, 287));
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_times_out() {
        let slow_bodies = ThrottleConfig {
            wait_get_per_byte: Duration::from_secs(60),
            ..Default::default()
        };
        let inner = Arc::new(ThrottledStore::new(InMemory::new(), slow_bodies));
        let store = Metered::new(inner, Duration::from_secs(1), Arc::default());
        let path = Path::from("a");
        store.put(&path, "body".into()).await.unwrap();
        let fault = store.get(&path).await.unwrap().bytes().await.unwrap_err();
        assert!(fault.to_string().contains("no answer within"), "{fault}");
    }
}
