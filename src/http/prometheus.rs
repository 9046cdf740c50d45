//! Ferryline's metrics, and any others of the process, in Prometheus's text format.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use actix_web::{App, HttpResponse, HttpServer, web};
use ferryline_engine::telemetry;
use ferryline_protocol::{Error, ErrorCode, Result};
use futures::future::OptionFuture;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;

use super::NamedMetrics;
use super::server::listen;
use crate::Store;

/// Dense around the round trip of an object store, where writes are.
const SECONDS: [f64; 20] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0,
    2.5, 5.0, 10.0, 30.0, 60.0,
];
/// Samples pile up until they are put in their buckets, scraped or not.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The process's metrics recorder. Ferryline installs none unless it is asked to here.
#[derive(Clone)]
pub struct Prometheus(PrometheusHandle);

impl Prometheus {
    /// Installs the recorder, and serves it as `/metrics` at `address`, to anyone who can connect.
    /// Call it on a tokio runtime, before any store is opened.
    pub fn serve(address: impl ToSocketAddrs) -> Result<MetricsEndpoint> {
        let (listener, address) = listen(address)?;
        let metrics = Self::install()?;
        let watched = Watched::default();
        let shared = (metrics, watched.clone());
        let app = move || {
            let shared = shared.clone();
            App::new().route("/metrics", web::get().to(move || scrape(shared.clone())))
        };
        let server = HttpServer::new(app)
            .workers(1)
            .disable_signals()
            .listen(listener);
        let server = server.map_err(Error::internal)?.run();
        let handle = server.handle();
        tokio::spawn(server);
        Ok(MetricsEndpoint {
            address,
            handle,
            watched,
        })
    }

    /// Installs the recorder alone, for a [`Server`](super::Server) or a route of your own. Call it
    /// before any store is opened.
    pub fn install() -> Result<Self> {
        let sizes: Vec<f64> = (0..16).map(|power| f64::from(1 << power)).collect();
        let batches = Matcher::Full(telemetry::BATCH_WRITES.to_owned());
        let builder = (PrometheusBuilder::new().set_buckets(&SECONDS))
            .and_then(|builder| builder.set_buckets_for_metric(batches, &sizes));
        let recorder = builder.map_err(Error::internal)?.build_recorder();
        let handle = recorder.handle();
        metrics::set_global_recorder(recorder).map_err(|_| {
            Error::new(
                ErrorCode::AlreadyExists,
                "the process has a metrics recorder already",
            )
            .with_hint("Ferryline reports to that one; serve it instead")
        })?;
        telemetry::describe();
        telemetry::register();
        let kept = handle.clone();
        let keep_up = move || {
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                kept.run_upkeep();
            }
        };
        let thread = std::thread::Builder::new().name("ferryline-metrics".to_owned());
        thread.spawn(keep_up).map_err(Error::internal)?;
        Ok(Self(handle))
    }

    /// What a scrape gets.
    pub fn render(&self) -> String {
        self.0.render()
    }
}

type Watched = Arc<Mutex<Option<Arc<NamedMetrics>>>>;

async fn scrape((metrics, watched): (Prometheus, Watched)) -> HttpResponse {
    let watched = watched.lock().clone();
    let named = OptionFuture::from(watched.as_ref().map(|named| named.render(|_| true))).await;
    scrape_response(metrics.render() + &named.unwrap_or_default())
}

pub(super) fn scrape_response(text: String) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(text)
}

impl fmt::Debug for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prometheus")
    }
}

/// A `/metrics` endpoint, which is served until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it closes the endpoint"]
pub struct MetricsEndpoint {
    address: SocketAddr,
    handle: actix_web::dev::ServerHandle,
    watched: Watched,
}

impl MetricsEndpoint {
    /// Adds the metrics that name this store's busiest branches and slowest consumers, in place of
    /// another store's. The endpoint then keeps it open.
    pub fn watch(&self, store: &Store) {
        *self.watched.lock() = Some(Arc::new(NamedMetrics::new(store.clone())));
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsEndpoint {
    fn drop(&mut self) {
        // The order is sent at once. The future only waits for it to be carried out.
        drop(self.handle.stop(false));
        self.watched.lock().take();
    }
}
