//! Whether a location may become a store.

use ferryline_protocol::ErrorCode;
use ferryline_protocol::text::quoted;

use super::RegistryVersion;
use crate::error::{Error, Result};
use crate::store::folders;
use crate::store::storage::{CREATE_CHECK, Storage};

/// Allows what an interrupted creation leaves behind, and what file systems add by themselves.
pub async fn require_vacant(storage: &Storage) -> Result<()> {
    if RegistryVersion::newest(storage).await?.is_some() {
        return Err(already_a_store(storage));
    }
    let names = storage.names_in(None).await?;
    let begun = names.iter().any(|name| name == folders::REGISTRY);
    let ours = [
        folders::REGISTRY,
        folders::CATALOGS,
        folders::TABLES,
        folders::CLEANUP,
    ];
    let harmless = |name: &str| {
        name.starts_with('.') || name == "lost+found" || (begun && ours.contains(&name))
    };
    if let Some(name) = names.iter().find(|name| !harmless(name)) {
        let message = format!("{} is not empty: it holds {}", storage.uri(), quoted(name));
        return Err(Error::invalid(message).with_hint("give the store a folder of its own"));
    }
    // Once this object exists, a later attempt recognizes the others as left by an interrupted
    // creation.
    storage.put_create_check().await?;
    let checked = storage.require_create_if_absent().await;
    // After any other failure it stays, for the check's own object may remain, or land later.
    if !begun
        && checked
            .as_ref()
            .is_err_and(|error| error.code() == ErrorCode::Unsupported)
    {
        storage.delete(&CREATE_CHECK.into()).await.ok();
    }
    checked
}

pub fn already_a_store(storage: &Storage) -> Error {
    let message = format!("{} is already a store", storage.uri());
    Error::new(ErrorCode::AlreadyExists, message).with_hint("open it, or choose another location")
}
