//! Counts, times and limits every request to the object store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::time::Instant;

use crate::telemetry::{STORE_REQUEST_DURATION, STORE_REQUESTS};

#[derive(Debug)]
pub struct Metered {
    inner: Arc<dyn ObjectStore>,
    timeout: Duration,
}

impl Metered {
    pub fn new(inner: Arc<dyn ObjectStore>, timeout: Duration) -> Self {
        Self { inner, timeout }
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
                None => limit(timeout, next).await?,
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
    metrics::counter!(STORE_REQUESTS, "op" => op).increment(1);
    let started = Instant::now();
    let result = limit(timeout, request).await;
    metrics::histogram!(STORE_REQUEST_DURATION, "op" => op).record(started.elapsed());
    result
}

async fn limit<T>(timeout: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| object_store::Error::Generic {
        store: "request",
        source: format!("no answer within {timeout:?}").into(),
    };
    let answered = tokio::time::timeout(timeout, request).await;
    answered.map_err(timed_out)?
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
        meter(op, self.timeout, self.inner.put_opts(path, body, opts)).await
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
    async fn a_body_that_stalls_times_out() {
        let slow_bodies = ThrottleConfig {
            wait_get_per_byte: Duration::from_secs(60),
            ..Default::default()
        };
        let inner = Arc::new(ThrottledStore::new(InMemory::new(), slow_bodies));
        let (store, path) = (Metered::new(inner, Duration::from_secs(1)), Path::from("a"));
        store.put(&path, "body".into()).await.unwrap();
        let fault = store.get(&path).await.unwrap().bytes().await.unwrap_err();
        assert!(fault.to_string().contains("no answer within"), "{fault}");
    }
}
