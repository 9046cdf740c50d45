//! What Ferryline's own server, simulator and fuzzer need, and applications do not get.

use std::sync::Arc;

use ferryline_engine::{self as engine, Answer, Engine, Export, Found};
use ferryline_protocol::Result;

use super::{Snapshot, Store, StoreBuilder};
use crate::host;
use crate::peers::Network;

/// The store's insides, for a front that shares its memory budget and its threads.
pub fn engine_of(store: &Store) -> &Arc<Engine> {
    store.engine()
}

/// An answer as a stream of JSON, or else of Arrow IPC.
pub async fn export_answer(snapshot: &Snapshot, answer: Answer, in_arrow: bool) -> Result<Export> {
    snapshot
        .read(engine::export_answer(&snapshot.state, answer, in_arrow))
        .await
}

/// The same for a lookup.
pub async fn export_found(snapshot: &Snapshot, found: Found, in_arrow: bool) -> Result<Export> {
    snapshot
        .read(engine::export_found(&snapshot.state, found, in_arrow))
        .await
}

/// Has a store run on the thread of `simulate`, and draw its ids from `seed`.
pub fn simulated(mut builder: StoreBuilder, seed: u64) -> StoreBuilder {
    builder.seed = Some(seed);
    builder
}

/// Has a store reach its peers by something other than TCP.
pub fn on_network(mut builder: StoreBuilder, network: Arc<dyn Network>) -> StoreBuilder {
    builder.network = network;
    builder
}

/// Deals with the bytes of a frame as if a trusted peer had sent them. `None` if they are no call, and
/// otherwise the error that the peer would get.
pub async fn host_frame(store: &Store, frame: bytes::Bytes) -> Option<Result<()>> {
    host::answer_frame(&store.0.runtime, frame).await
}
