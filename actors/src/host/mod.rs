//! The listener, at which other processes forward their writes to this one.

mod calls;
mod session;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ferryline_engine::telemetry::PEER_REFUSALS;
use ferryline_protocol::Fingerprint;
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::peers::wire::{self, Reader, Writer};
use crate::peers::{Listener, Socket};
use crate::runtime::Runtime;

/// Connections that have proved nothing yet. A further one ends the oldest, so that idle ones
/// cannot keep a peer out.
const MAX_HANDSHAKES: usize = 64;
const MAX_PEERS: usize = 1024;
/// Out of descriptors, say, accepting fails again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// What the connections share.
struct Host {
    runtime: Arc<Runtime>,
    connections: Semaphore,
    /// The bytes of the calls that have been read and not answered. Without room, none is read.
    bytes: Arc<Semaphore>,
}

/// Serves until the process leaves.
pub fn start(runtime: Arc<Runtime>, listener: Listener) {
    let (peers, io) = (runtime.peers.clone(), runtime.engine.runtimes.io.clone());
    let host = Arc::new(Host {
        connections: Semaphore::new(MAX_PEERS),
        bytes: Arc::new(Semaphore::new(runtime.engine.settings.max_queue_bytes)),
        runtime,
    });
    peers.tasks.spawn_on(
        peers
            .leaving
            .clone()
            .run_until_cancelled_owned(host.accept(listener)),
        &io,
    );
}

fn refused(reason: &'static str) {
    metrics::counter!(PEER_REFUSALS, "reason" => reason).increment(1);
    tracing::debug!(reason, "refused a peer");
}

impl Host {
    async fn accept(self: Arc<Self>, mut listener: Listener) {
        let (peers, mut handshakes) = (&self.runtime.peers, VecDeque::<CancellationToken>::new());
        while let Some(accepted) = listener.next().await {
            let Ok(socket) = accepted else {
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_cancelled());
            if handshakes.len() == MAX_HANDSHAKES
                && let Some(oldest) = handshakes.pop_front()
            {
                refused("full");
                oldest.cancel();
            }
            let handshake = peers.leaving.child_token();
            handshakes.push_back(handshake.clone());
            peers.tasks.spawn(self.clone().serve(socket, handshake));
        }
    }

    async fn serve(self: Arc<Self>, socket: Box<dyn Socket>, handshake: CancellationToken) {
        let patience = 3 * self.runtime.peers.timeout();
        let admitted = handshake
            .run_until_cancelled(timeout(patience, self.admit(socket)))
            .await;
        handshake.cancel();
        let ended = match admitted.map(|timed| timed.unwrap_or(Err("handshake"))) {
            None => Ok(()),
            Some(Err(reason)) => Err(reason),
            Some(Ok(peer)) => match self.connections.try_acquire() {
                Ok(_room) => session::run(&self, peer).await,
                Err(_) => Err("full"),
            },
        };
        ended.unwrap_or_else(refused);
    }

    /// No frame is read until the store has vouched for the other end's key.
    async fn admit(&self, socket: Box<dyn Socket>) -> Result<Admitted, &'static str> {
        let membership = &self.runtime.peers.membership;
        let identity = membership.identity().map_err(|_| "handshake")?;
        let (stream, key) = identity.accept(socket).await.map_err(|_| "handshake")?;
        let trusted_for = membership
            .check(key)
            .await
            .ok()
            .flatten()
            .ok_or("unknown")?;
        let (reader, writer) = wire::split(stream);
        Ok(Admitted {
            key,
            trusted_for,
            reader,
            writer,
        })
    }
}

/// A peer that has proved that it may write the store.
struct Admitted {
    key: Fingerprint,
    trusted_for: Duration,
    reader: Reader,
    writer: Writer,
}
