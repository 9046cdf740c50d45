//! The listener, at which other processes forward their writes to this one.

mod calls;
mod session;

pub use calls::answer_frame;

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

/// Connections whose handshake has not ended. A further one ends the oldest, so that idle ones
/// cannot keep a peer out.
const MAX_HANDSHAKES: usize = 64;
const MAX_PEERS: usize = 1024;
/// Out of descriptors, say, accepting fails again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// What the connections share.
struct Host {
    runtime: Arc<Runtime>,
    connections: Semaphore,
    /// The bytes of the calls that have been read and not answered. One that has no room is handed back.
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
        let securing = async {
            self.runtime
                .peers
                .membership
                .identity()
                .ok()?
                .accept(socket)
                .await
                .ok()
        };
        let secured = handshake
            .run_until_cancelled(timeout(self.runtime.peers.timeout(), securing))
            .await;
        handshake.cancel();
        match secured.map(|timed| timed.ok().flatten()) {
            None => {}
            Some(None) => refused("handshake"),
            Some(Some((stream, key))) => self
                .admit(wire::split(stream), key)
                .await
                .unwrap_or_else(refused),
        }
    }

    /// No frame is read until the store has vouched for the other end's key.
    async fn admit(
        &self,
        (reader, writer): (Reader, Writer),
        key: Fingerprint,
    ) -> Result<(), &'static str> {
        let _room = self.connections.try_acquire().map_err(|_| "full")?;
        let trusted_for = self
            .runtime
            .peers
            .membership
            .check(key)
            .await
            .ok()
            .flatten()
            .ok_or("unknown")?;
        session::run(
            self,
            Admitted {
                key,
                trusted_for,
                reader,
                writer,
            },
        )
        .await
    }
}

/// A peer that has proved that it may write the store.
struct Admitted {
    key: Fingerprint,
    trusted_for: Duration,
    reader: Reader,
    writer: Writer,
}
