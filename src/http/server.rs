//! Starting and draining the server.

use std::fmt;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use actix_web::middleware::from_fn;
use actix_web::{App, HttpServer, web};
use ferryline_engine::telemetry::{HTTP_CONNECTIONS, HTTP_HELD_BYTES, HTTP_STREAMS};
use ferryline_protocol::{Error, HttpSettings, Result};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Budget, Connection};
use super::routes::{self, Readiness};
use super::{Prometheus, Tokens, guard};
use crate::Store;

/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// Connections past the limit that are accepted only to be refused.
const REFUSED_CONNECTIONS: usize = 1024;
const BACKLOG: i32 = 4096;

/// What every request shares.
pub struct Service {
    pub store: Store,
    pub tokens: Option<Tokens>,
    pub metrics: Option<Prometheus>,
    /// Where the work runs. The HTTP threads only move bytes.
    pub runtime: Handle,
    /// The changes that were accepted, whose clients may be gone.
    pub changes: TaskTracker,
    /// Ends the feeds that are waiting.
    pub stopping: CancellationToken,
    pub connections: Budget,
    pub held_bytes: Budget,
    pub streams: Budget,
    pub readiness: Readiness,
}

impl Service {
    pub fn limits(&self) -> &HttpSettings {
        &self.store.settings().http
    }
}

/// Options for a [`Server`].
#[derive(Debug)]
#[must_use = "call `bind`"]
pub struct ServerBuilder {
    store: Store,
    tokens: Option<Tokens>,
    metrics: Option<Prometheus>,
}

impl ServerBuilder {
    /// Requires one of these tokens. Without any, the server listens on loopback only.
    pub fn tokens(mut self, tokens: Tokens) -> Self {
        self.tokens = Some(tokens);
        self
    }

    /// Serves this recorder as `/metrics`.
    pub fn metrics(mut self, metrics: Prometheus) -> Self {
        self.metrics = Some(metrics);
        self
    }

    /// Opens the socket. Connections wait there until the server runs.
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Server> {
        let addresses: Vec<_> = address.to_socket_addrs().map_err(unusable)?.collect();
        let exposed = addresses.iter().find(|address| !address.ip().is_loopback());
        if let Some(exposed) = exposed.filter(|_| self.tokens.is_none()) {
            return Err(
                Error::invalid(format!("without tokens, anyone at {exposed} could write"))
                    .with_hint("pass --tokens FILE, or listen on 127.0.0.1"),
            );
        }
        let (listener, address) = listen(&addresses[..])?;
        Ok(Server {
            options: self,
            listener,
            address,
        })
    }
}

/// The HTTP front of a store. Its limits are the store's [`HttpSettings`].
pub struct Server {
    options: ServerBuilder,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Starts on the options for a server of `store`.
    pub fn builder(store: Store) -> ServerBuilder {
        ServerBuilder {
            store,
            tokens: None,
            metrics: None,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` resolves. Then it stops accepting, gives open requests `drain_timeout`,
    /// and waits for the outcome of every change that it accepted. The store stays open.
    pub async fn run_until(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let ServerBuilder {
            store,
            tokens,
            metrics,
        } = self.options;
        let limits = store.settings().http.clone();
        let service = Arc::new(Service {
            store,
            tokens,
            metrics,
            runtime: Handle::current(),
            changes: TaskTracker::new(),
            stopping: CancellationToken::new(),
            connections: Budget::new("max_connections", limits.max_connections, HTTP_CONNECTIONS),
            held_bytes: Budget::new("max_held_bytes", limits.max_held_bytes, HTTP_HELD_BYTES),
            streams: Budget::new("max_streams", limits.max_streams, HTTP_STREAMS),
            readiness: Readiness::default(),
        });
        let (shared, counted) = (web::Data::from(service.clone()), service.clone());
        let app = move || {
            let app = App::new()
                .app_data(shared.clone())
                .wrap(from_fn(guard::screen));
            app.configure(routes::register)
        };
        let stopping = service.stopping.clone();
        let server = HttpServer::new(app)
            .on_connect(move |socket, data| drop(data.insert(Connection::open(socket, &counted))))
            .max_connections(limits.max_connections + REFUSED_CONNECTIONS)
            .client_request_timeout(limits.client_timeout)
            .keep_alive(KEEP_ALIVE)
            .tcp_nodelay(true)
            .shutdown_signal(stop.map(move |()| stopping.cancel()))
            .shutdown_timeout(limits.drain_timeout.as_secs_f64().ceil() as u64)
            .listen(self.listener);
        let serving = server.map_err(unusable)?.run();
        let served = serving.await.map_err(Error::internal);
        service.changes.close();
        service.changes.wait().await;
        served
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.address).finish()
    }
}

pub fn listen(address: impl ToSocketAddrs) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).map_err(unusable)?;
    // The standard library's backlog would turn away a burst of new writers.
    socket2::SockRef::from(&listener)
        .listen(BACKLOG)
        .map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    Ok((listener, address))
}

fn unusable(fault: std::io::Error) -> Error {
    Error::invalid(format!("cannot listen there: {fault}"))
        .with_hint("give a free address and port, such as 127.0.0.1:7420")
}
