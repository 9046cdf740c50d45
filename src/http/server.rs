//! Starting and draining the server.

use std::fmt;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::num::NonZero;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::middleware::from_fn;
use actix_web::{App, HttpServer, web};
use ferryline_engine::Pool;
use ferryline_engine::telemetry::{HTTP_CONNECTIONS, HTTP_HELD_BYTES, HTTP_STREAMS};
use ferryline_protocol::{Error, HttpSettings, Result};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{self, Budget, Connection};
use super::routes::{self, Readiness};
use super::{Prometheus, Tokens, guard, lancedb};
use crate::Store;

/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// How long a read may go on once the server is stopping.
const LAST_READS: Duration = Duration::from_millis(500);
const BACKLOG: i32 = 4096;

/// The protocol of a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Front {
    Native,
    LanceDb,
}

/// What every request shares.
pub struct Service {
    pub store: Store,
    pub tokens: Option<Tokens>,
    pub metrics: Option<Prometheus>,
    /// Where changes run. Reads run on the store's threads, and those of HTTP only move bytes.
    pub runtime: Handle,
    /// The changes that were accepted, whose clients may be gone.
    pub changes: TaskTracker,
    /// Ends the feeds that are waiting.
    pub stopping: CancellationToken,
    pub connections: Budget,
    /// The bytes of bodies, as a part of the store's memory budget.
    pub bodies: Arc<Pool>,
    pub streams: Budget,
    pub readiness: Readiness,
    pub named_metrics: super::NamedMetrics,
}

impl Service {
    pub fn new(options: ServerBuilder, connections: usize) -> Self {
        let (limits, memory) = (
            &options.store.settings().http,
            &ferryline_actors::engine_of(&options.store).memory,
        );
        let held = metrics::gauge!(HTTP_HELD_BYTES);
        let bodies = Pool::new("http.max_held_bytes", limits.max_held_bytes, held);
        Self {
            runtime: Handle::current(),
            changes: TaskTracker::new(),
            stopping: CancellationToken::new(),
            connections: Budget::new("max_connections", connections, HTTP_CONNECTIONS),
            bodies: Arc::new(bodies.within(&memory.work)),
            streams: Budget::new("max_streams", limits.max_streams, HTTP_STREAMS),
            readiness: Readiness::default(),
            named_metrics: super::NamedMetrics::new(options.store.clone()),
            store: options.store,
            tokens: options.tokens,
            metrics: options.metrics,
        }
    }

    /// Resolves, with the error to give, once the reads that are still running must end.
    pub fn end_of_reads(&self) -> impl Future<Output = Error> + use<> {
        let stopping = self.stopping.clone().cancelled_owned();
        (stopping.then(|()| tokio::time::sleep(LAST_READS)))
            .map(|()| Error::unavailable("the server is stopping").with_hint("ask another one"))
    }

    pub fn limits(&self) -> &HttpSettings {
        &self.store.settings().http
    }
}

/// Options for a [`Server`].
#[derive(Debug)]
#[must_use = "call `bind`"]
pub struct ServerBuilder {
    store: Store,
    lancedb: Option<String>,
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

    /// Also serves LanceDB's clients and Lance's namespace, at this address. The tokens, the limits and
    /// the metrics are the same.
    pub fn lancedb(mut self, address: impl Into<String>) -> Self {
        self.lancedb = Some(address.into());
        self
    }

    /// Opens the sockets. Connections wait there until the server runs.
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Server> {
        let ((listener, address), lancedb) = (
            self.listen(address)?,
            self.lancedb
                .as_ref()
                .map(|at| self.listen(at))
                .transpose()?,
        );
        Ok(Server {
            options: self,
            listener,
            address,
            lancedb,
        })
    }

    fn listen(&self, address: impl ToSocketAddrs) -> Result<(TcpListener, SocketAddr)> {
        let addresses: Vec<_> = address.to_socket_addrs().map_err(unusable)?.collect();
        let exposed = addresses.iter().find(|address| !address.ip().is_loopback());
        if let Some(exposed) = exposed.filter(|_| self.tokens.is_none()) {
            return Err(
                Error::invalid(format!("without tokens, anyone at {exposed} could write"))
                    .with_hint("pass --tokens FILE, or listen on 127.0.0.1"),
            );
        }
        listen(&addresses[..])
    }
}

/// The HTTP front of a store. Its limits are the store's [`HttpSettings`].
pub struct Server {
    options: ServerBuilder,
    listener: TcpListener,
    address: SocketAddr,
    lancedb: Option<(TcpListener, SocketAddr)>,
}

impl Server {
    /// Starts on the options for a server of `store`.
    pub fn builder(store: Store) -> ServerBuilder {
        ServerBuilder {
            store,
            lancedb: None,
            tokens: None,
            metrics: None,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it listens for [LanceDB's clients](ServerBuilder::lancedb), if it does.
    pub fn lancedb_address(&self) -> Option<SocketAddr> {
        self.lancedb.as_ref().map(|(_, address)| *address)
    }

    /// Serves until `stop` resolves. Then it stops accepting, ends the queries, gives other open
    /// requests `drain_timeout`, and waits for the outcome of every change that it accepted. The
    /// store stays open.
    ///
    /// It does the same, and fails, if the store's handle has [failed](Store::failed).
    pub async fn run_until(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let store = self.options.store.clone();
        let (served, refused) = connection::capacity(store.settings().http.max_connections);
        let service = Arc::new(Service::new(self.options, served));
        let ports = [(Front::Native, self.listener)]
            .into_iter()
            .chain(self.lancedb.map(|(listener, _)| (Front::LanceDb, listener)));
        let servers =
            ports.map(|(front, listener)| serve(&service, front, listener, served + refused));
        let mut serving = pin!(futures::future::try_join_all(
            servers.collect::<Result<Vec<_>>>()?
        ));
        let ended = tokio::select! {
            () = stop => None,
            _ = store.failed() => None,
            ended = &mut serving => Some(ended),
        };
        service.stopping.cancel();
        let served = match ended {
            Some(ended) => ended,
            None => serving.await,
        };
        let served = served.map(drop).map_err(Error::internal);
        service.changes.close();
        service.changes.wait().await;
        store.failed().now_or_never().map_or(served, Err)
    }
}

/// The routes of one front, behind the guard.
pub fn app(
    service: web::Data<Service>,
    front: Front,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    let app = App::new().app_data(service).app_data(web::Data::new(front));
    app.wrap(from_fn(guard::screen)).configure(match front {
        Front::Native => routes::register,
        Front::LanceDb => lancedb::register,
    })
}

fn serve(
    service: &Arc<Service>,
    front: Front,
    listener: TcpListener,
    connections: usize,
) -> Result<actix_web::dev::Server> {
    let (limits, workers) = (
        service.limits(),
        std::thread::available_parallelism().map_or(1, NonZero::get),
    );
    let (shared, counted) = (web::Data::from(service.clone()), service.clone());
    let server = HttpServer::new(move || app(shared.clone(), front))
        .on_connect(move |socket, data| drop(data.insert(Connection::open(socket, &counted))))
        .workers(workers)
        .max_connections(connections.div_ceil(workers))
        // Otherwise a client that hangs up looks like one that has finished sending.
        .h1_allow_half_closed(false)
        .client_request_timeout(limits.client_timeout)
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        .shutdown_signal(service.stopping.clone().cancelled_owned())
        .shutdown_timeout(limits.drain_timeout.as_secs_f64().ceil() as u64)
        .listen(listener);
    Ok(server.map_err(unusable)?.run())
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
