//! An object store whose every request passes through an [`Interceptor`].

mod latency;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetRange, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

pub use latency::Latency;

/// What S3 removes in one request.
const BULK_DELETE: usize = 1000;

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verb {
    /// An object's bytes, or some of them.
    Get,
    /// Whether an object exists.
    Head,
    /// The names under a prefix.
    List,
    /// An unconditional write.
    Put,
    /// A write that succeeds only if the object is absent.
    Create,
    /// The removal of an object, or of several, which the request names the first of.
    Delete,
}

/// One request to the store.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What it asks for.
    pub verb: Verb,
    /// The object or the prefix, from the store's root.
    pub path: Path,
    /// The bytes that a GET asks for, unless it is all of them.
    pub range: Option<Range<u64>>,
    /// How many bytes a PUT sends.
    pub size: usize,
}

impl Request {
    fn new(verb: Verb, path: &Path) -> Self {
        Self {
            verb,
            path: path.clone(),
            range: None,
            size: 0,
        }
    }
}

/// Delays, fails or observes requests.
#[async_trait]
pub trait Interceptor: fmt::Debug + Send + Sync + 'static {
    /// Runs before the store sees the request. After an error, it never does.
    async fn before(&self, request: &Request) -> Result<()>;

    /// Runs after the store has acted. An error takes the place of its answer.
    async fn after(&self, request: &Request) -> Result<()>;

    /// Makes a PUT or a delete time out now, and take effect after this long.
    fn postponement(&self, _request: &Request) -> Option<Duration> {
        None
    }

    /// Runs when a PUT has taken effect.
    fn stored(&self, _path: &Path, _body: PutPayload) {}

    /// The time that the store gives for an object.
    fn written_at(&self, object: &ObjectMeta) -> SystemTime {
        object.last_modified.into()
    }
}

/// Puts `interceptor` around `store`.
pub fn intercept(
    store: Arc<dyn ObjectStore>,
    interceptor: Arc<dyn Interceptor>,
) -> Arc<dyn ObjectStore> {
    Arc::new(Intercepted { store, interceptor })
}

#[derive(Debug, Clone)]
struct Intercepted {
    store: Arc<dyn ObjectStore>,
    interceptor: Arc<dyn Interceptor>,
}

impl Intercepted {
    fn retime(&self, object: &mut ObjectMeta) {
        object.last_modified = self.interceptor.written_at(object).into();
    }

    async fn pass<T>(
        &self,
        request: Request,
        effect: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.interceptor.before(&request).await?;
        let answer = effect.await;
        self.interceptor.after(&request).await?;
        answer
    }

    /// The same for a request that changes the store, and so matters even after it is given up.
    async fn pass_change<T: Send + 'static>(
        &self,
        request: Request,
        effect: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Some(delay) = self.interceptor.postponement(&request) else {
            return self.pass(request, effect).await;
        };
        self.interceptor.before(&request).await?;
        tokio::spawn(tokio::time::sleep(delay).then(|()| effect));
        // The failure too can be late, and then a twin goes ahead of this request.
        self.interceptor.after(&request).await.ok();
        Err(object_store::Error::Generic {
            store: "simulated",
            source: "the request timed out".into(),
        })
    }
}

impl fmt::Display for Intercepted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "intercepted {}", self.store)
    }
}

#[async_trait]
impl ObjectStore for Intercepted {
    async fn put_opts(&self, path: &Path, body: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let verb = match opts.mode {
            PutMode::Create => Verb::Create,
            _ => Verb::Put,
        };
        let request = Request {
            size: body.content_length(),
            ..Request::new(verb, path)
        };
        let (this, target) = (self.clone(), path.clone());
        let put = async move {
            let result = this.store.put_opts(&target, body.clone(), opts).await?;
            this.interceptor.stored(&target, body);
            Ok(result)
        };
        self.pass_change(request, put).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        (self.pass(
            Request::new(Verb::Put, path),
            self.store.put_multipart_opts(path, opts),
        ))
        .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let verb = if options.head { Verb::Head } else { Verb::Get };
        let mut request = Request::new(verb, path);
        if let Some(GetRange::Bounded(range)) = &options.range {
            request.range = Some(range.clone());
        }
        let mut result = self
            .pass(request, self.store.get_opts(path, options))
            .await?;
        self.retime(&mut result.meta);
        Ok(result)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |paths: Vec<Path>| {
            let this = this.clone();
            async move {
                let request = Request::new(Verb::Delete, &paths[0]);
                let deleted = this
                    .store
                    .delete_stream(stream::iter(paths).map(Ok).boxed());
                this.pass_change(request, deleted.collect::<Vec<_>>().map(Ok))
                    .await
                    .map(stream::iter)
            }
        };
        let bulks = paths.try_chunks(BULK_DELETE).map_err(|failed| failed.1);
        bulks.and_then(delete).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            let first_page = async {
                let mut rest = this.store.list(Some(&prefix));
                let first = rest.try_next().await?;
                Ok(match first {
                    Some(first) => stream::iter([Ok(first)]).chain(rest).boxed(),
                    None => stream::empty().boxed(),
                })
            };
            this.pass(Request::new(Verb::List, &prefix), first_page)
                .await
        };
        let this = self.clone();
        let retime = move |mut object| {
            this.retime(&mut object);
            object
        };
        stream::once(listing).try_flatten().map_ok(retime).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let path = prefix.cloned().unwrap_or_default();
        (self.pass(
            Request::new(Verb::List, &path),
            self.store.list_with_delimiter(prefix),
        ))
        .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        (self.pass(
            Request::new(Verb::Put, to),
            self.store.copy_opts(from, to, options),
        ))
        .await
    }
}
