//! The passes over a whole store that change nothing in it: usage, verify and backup.

use ferryline_engine::{self as engine, BackedUp, Meter, Progress, Usage, Verified};
use ferryline_protocol::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Store, StoreBuilder};

type Start<T> = Box<dyn FnOnce(Meter) -> BoxFuture<'static, Result<T>> + Send>;

/// A pass over a whole store. Await it for its report.
#[must_use = "await it"]
pub struct Pass<T> {
    start: Start<T>,
    meter: Meter,
}

impl Store {
    /// Measures the live, the history and the reclaimable bytes, and what holds them.
    pub fn usage(&self) -> Pass<Usage> {
        self.pass(|store, meter| {
            async move { engine::measure_usage(store.engine(), &meter).await }.boxed()
        })
    }

    /// Reads every object that is retained, and names each that is damaged.
    pub fn verify(&self) -> Pass<Verified> {
        self.pass(|store, meter| {
            async move { engine::verify_store(store.engine(), &meter).await }.boxed()
        })
    }

    /// Copies the store to an empty location, or brings its backup there up to date. Only where
    /// the builder leads counts, and none of its other options.
    pub fn backup(&self, to: impl Into<StoreBuilder>) -> Pass<BackedUp> {
        let to = to.into().into_location();
        self.pass(|store, meter| {
            async move { engine::back_up(store.engine(), to, &meter).await }.boxed()
        })
    }

    fn pass<T: 'static>(
        &self,
        run: impl FnOnce(Self, Meter) -> BoxFuture<'static, engine::Result<T>> + Send + 'static,
    ) -> Pass<T> {
        let store = self.clone();
        let start = move |meter| async move { store.call(run(store.clone(), meter)).await }.boxed();
        Pass {
            start: Box::new(start),
            meter: Meter::default(),
        }
    }
}

impl<T> Pass<T> {
    /// Calls `listener` as the work goes on.
    pub fn on_progress(self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            meter: Meter::new(listener),
            ..self
        }
    }
}

impl<T> IntoFuture for Pass<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        (self.start)(self.meter)
    }
}
