//! This process among the others on its store: its key, its entry, and its connections to publishers.

mod connection;
mod identity;
mod membership;
mod network;
pub mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferryline_engine::telemetry::PEER_FAILURES;
use ferryline_engine::{Engine, Error, Result, Runtimes};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Fingerprint, Peer, PeerSettings};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use connection::{Outgoing, Waiter};
pub use identity::Identity;
use membership::Membership;
pub use network::{Listener, Network, Socket, Tcp};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Peers {
    engine: Arc<Engine>,
    network: Arc<dyn Network>,
    pub membership: Membership,
    own: Option<Arc<Peer>>,
    connections: Mutex<BTreeMap<Fingerprint, UnboundedSender<Outgoing>>>,
    /// Those of the connections, in both directions.
    pub tasks: TaskTracker,
    pub leaving: CancellationToken,
    is_preparing: AtomicBool,
    warned_at: Mutex<Option<Instant>>,
}

impl Peers {
    /// `address` is that of its listener. Nothing is stored yet.
    pub fn new(
        engine: Arc<Engine>,
        network: Arc<dyn Network>,
        address: Option<String>,
    ) -> Result<Arc<Self>> {
        let membership = Membership::new(engine.clone());
        let own = address
            .map(|address| {
                membership.identity().map(|own| {
                    Arc::new(Peer {
                        address,
                        key: own.fingerprint,
                    })
                })
            })
            .transpose()?;
        let peers = Self {
            engine,
            network,
            membership,
            own,
            connections: Mutex::default(),
            tasks: TaskTracker::new(),
            leaving: CancellationToken::new(),
            is_preparing: AtomicBool::new(false),
            warned_at: Mutex::default(),
        };
        Ok(Arc::new(peers))
    }

    /// This process, if it listens.
    pub fn own(&self) -> Option<&Arc<Peer>> {
        self.own.as_ref()
    }

    pub fn timeout(&self) -> Duration {
        self.engine.settings.peers.timeout
    }

    /// A process that listens may have to publish at any moment, so its first write starts what
    /// that takes, beside the reading of the branch.
    pub fn note_write(self: &Arc<Self>) {
        if self.own.is_some()
            && !self.is_preparing.load(Ordering::Relaxed)
            && !self.is_preparing.swap(true, Ordering::Relaxed)
        {
            let peers = self.clone();
            let preparing = async move {
                tokio::join!(peers.register(), peers.engine.require_create_if_absent())
            };
            self.tasks.spawn_on(preparing, &self.engine.runtimes.io);
        }
    }

    /// Call it before a commit names this process. If it fails, the others take turns.
    pub async fn register(&self) {
        if self.own.is_some()
            && let Err(error) = self.membership.join().await
        {
            tracing::debug!(%error, "cannot store the entry by which peers know this process");
        }
    }

    /// Sends a call, over a new connection if there is none.
    pub fn call(self: &Arc<Self>, peer: &Arc<Peer>, mut outgoing: Outgoing) {
        let mut connections = self.connections.lock();
        if let Some(queue) = connections.get(&peer.key) {
            match queue.send(outgoing) {
                Ok(()) => return,
                Err(closed) => outgoing = closed.0,
            }
        }
        if self.leaving.is_cancelled() {
            return;
        }
        let (sender, mut queue) = mpsc::unbounded_channel();
        sender.send(outgoing).ok();
        connections.retain(|_, queue| !queue.is_closed());
        connections.insert(peer.key, sender);
        let (peers, peer) = (self.clone(), peer.clone());
        let connecting = async move {
            if let Err(fault) = Box::pin(connection::run(&peers, &peer, &mut queue)).await {
                note_failure(&peer, &fault);
            }
        };
        self.tasks.spawn_on(connecting, &self.engine.runtimes.io);
    }

    /// Says why a branch waits for a turn, which costs far more than forwarding does.
    pub fn note_turn(&self, branch: &str, out_of_reach: Option<&Peer>) {
        let mut warned_at = self.warned_at.lock();
        match out_of_reach {
            Some(Peer { address, .. })
                if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) =>
            {
                tracing::warn!(
                    ?branch,
                    ?address,
                    "cannot reach the publisher, so the two take turns; check its peers.advertise, and that its port is open"
                );
            }
            None if self.own.is_none() && warned_at.is_none() => {
                tracing::warn!(
                    ?branch,
                    "taking turns with another process; with peers.listen set, they would share commits"
                );
            }
            _ => return,
        }
        *warned_at = Some(Instant::now());
    }

    /// Ends the connections in good order, and removes this process's entry.
    pub async fn leave(&self) {
        self.leaving.cancel();
        self.connections.lock().clear();
        self.tasks.close();
        timeout(2 * self.timeout(), self.tasks.wait()).await.ok();
        timeout(self.timeout(), self.membership.leave()).await.ok();
    }
}

/// The listener that the settings ask for, if any, and the address to give others.
pub async fn listen(
    settings: &PeerSettings,
    network: &dyn Network,
    runtimes: &Runtimes,
) -> Result<Option<(Listener, String)>> {
    let Some(address) = settings.listener() else {
        return Ok(None);
    };
    let listening = runtimes.start(network.listen(address.to_owned())).await;
    let (listener, bound) = listening.map_err(Error::internal)?.map_err(|fault| {
        Error::invalid(format!(
            "cannot listen for peers at {}: {fault}",
            quoted(address)
        ))
        .with_hint("give peers.listen an address of this host and a free port, or port 0")
        .with("setting", "peers.listen")
    })?;
    let advertised =
        settings
            .advertise
            .as_deref()
            .map(|address| match address.strip_suffix(":0") {
                Some(host) => format!("{host}:{}", bound.port()),
                None => address.to_owned(),
            });
    Ok(Some((
        listener,
        advertised.unwrap_or_else(|| bound.to_string()),
    )))
}

fn note_failure(Peer { address, .. }: &Peer, fault: &io::Error) {
    if fault.kind() != io::ErrorKind::NotFound {
        metrics::counter!(PEER_FAILURES).increment(1);
    }
    tracing::info!(?address, %fault, "no connection to a publisher");
}
