//! Reaching a load's files in a cloud.

use std::sync::Arc;

use ferryline_protocol::Settings;
use object_store::ObjectStore;
use tokio::runtime::Handle;

use crate::error::Result;
use crate::store::storage::Location;

/// A store for the objects under a URI, which reads with the same credentials as a Ferryline store.
pub async fn connect(uri: &str) -> Result<Arc<dyn ObjectStore>> {
    let (settings, io) = (Settings::default(), Handle::current());
    let storage = Location::new(uri.to_owned()).connect(&settings, &io, rand::random(), false);
    Ok(storage.await?.into_object_store())
}
