//! Opening a store, and creating one.

use std::sync::Arc;

use ferryline_protocol::{ErrorCode, LifeId, Refs, Schema, Settings, Terms};

use crate::error::{Error, Result};
use crate::resources::memory::Memory;
use crate::state::engine::{Engine, Environment};
use crate::store::registry::{self, FORMAT, RegistryVersion, already_a_store, require_vacant};
use crate::store::storage::{Location, Outcome, Storage};
use crate::write::commit;

/// Opens an existing store, with settings that have been checked.
pub async fn open_store(
    location: Location,
    settings: Settings,
    environment: Environment,
) -> Result<Arc<Engine>> {
    let asked = environment.clock.moment();
    let (storage, limits) = connect(location, settings, &environment, false).await?;
    let Some(registry) = RegistryVersion::newest(&storage).await? else {
        let message = format!("{} is not a Ferryline store", storage.uri());
        return Err(Error::new(ErrorCode::NotFound, message)
            .with_hint("check the location, or create a store with `create`"));
    };
    Engine::new(storage, limits, environment, (registry, asked)).map(Arc::new)
}

/// Creates a store in an empty location. It exists once its registry does, which comes last.
pub async fn create_store(
    location: Location,
    settings: Settings,
    environment: Environment,
    schema: Schema,
    terms: Terms,
) -> Result<Arc<Engine>> {
    terms.check()?;
    let (storage, limits) = connect(location, settings, &environment, true).await?;
    require_vacant(&storage).await?;
    let life = LifeId(environment.random.next());
    let refs = Refs::first(life, limits.0.safety_window);
    let registry = RegistryVersion {
        number: 1,
        format: FORMAT,
        refs,
    };
    let bytes = registry.encode(environment.random.next())?;
    let known = (registry, environment.clock.moment());
    let engine = Arc::new(Engine::new(storage, limits, environment, known)?);
    let first = commit::first_life(&engine, life, schema, &terms).await?;
    let (slots, patience) = (
        registry::slots(&engine.storage),
        engine.settings.publish_timeout,
    );
    match slots.create(1, bytes, patience).await? {
        Outcome::Won => Ok(engine),
        Outcome::Lost(_) => Err(already_a_store(&engine.storage)),
        Outcome::Unknown(cause) => Err(Error::in_doubt(first, cause)
            .with_hint("create the store again; `already_exists` then means that it was made")),
    }
}

async fn connect(
    location: Location,
    mut settings: Settings,
    environment: &Environment,
    creates: bool,
) -> Result<(Storage, (Settings, Memory))> {
    crate::telemetry::describe();
    // Lance starts its threads on first use. It never recovers from failing to, and they would
    // inherit the low priority of a read.
    drop(lance_core::utils::tokio::spawn_cpu(|| Ok::<_, Error>(())));
    let memory = Memory::divide(&mut settings);
    let storage = location.connect(
        &settings,
        &environment.runtimes.io,
        environment.random.next(),
        creates,
    );
    Ok((storage.await?, (settings, memory)))
}
