//! A branch as it was at a time, by binary search over its versions.

use chrono::{DateTime, SecondsFormat, Utc};
use ferryline_protocol::{CLOCK_SKEW, ErrorCode, Floor, LifeId, When};

use super::version_of;
use crate::error::{Error, Result};
use crate::state::catalog::first_past;
use crate::state::commits::open_retained;
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;

/// The state that the branch of `head` had at that time.
pub async fn at_time(head: &Snapshot, when: When) -> Result<Snapshot> {
    let (engine, life) = (head.engine(), head.projection().life());
    let (now, time) = (engine.clock.now(), when.time(engine.clock.now()));
    if time - now > CLOCK_SKEW {
        return Err(Error::invalid(format!("{} is in the future", shown(time)))
            .with_hint("check the time and its zone"));
    }
    let read = async |floor: Option<Floor>| {
        let floor = floor.ok_or_else(|| expired_at(engine, life, time))?;
        match last_version_at(head, floor.version, time).await? {
            Some(version) => head.earlier(version).await,
            None => below_floor(head, floor, time).await,
        }
    };
    Box::pin(
        engine
            .registry
            .read_under_floors(|refs| refs.floors.of(life), read),
    )
    .await
}

/// The newest version from `floor` up to that of `state` that was made by `time`.
async fn last_version_at(state: &Snapshot, floor: u64, time: DateTime<Utc>) -> Result<Option<u64>> {
    let newest = state.projection();
    if newest.commit().time <= time {
        return Ok(Some(newest.version()));
    }
    let is_later = async |version| Ok(state.commit_at(version).await?.time > time);
    let first_later = first_past(floor..newest.version(), is_later).await?;
    Ok((first_later > floor).then(|| first_later - 1))
}

/// A life's oldest commit was its head from its own time until the floor, and version 1 always stays.
async fn below_floor(head: &Snapshot, floor: Floor, time: DateTime<Utc>) -> Result<Snapshot> {
    let created = head.commit_at(1).await?.time;
    if time < created {
        let message = format!(
            "the branch did not exist at {}: it was created at {}",
            shown(time),
            shown(created)
        );
        return Err(Error::new(ErrorCode::NotFound, message)
            .with_hint("give a later time, or the branch that it was made from"));
    }
    match floor.head {
        Some(oldest) if head.commit_at(version_of(head, oldest)).await?.time <= time => {
            open_retained(head.engine(), oldest).await
        }
        _ => Err(expired_at(head.engine(), head.projection().life(), time)),
    }
}

pub fn expired_at(engine: &Engine, life: LifeId, time: DateTime<Utc>) -> Error {
    let floors = &engine.registry.known().refs.floors;
    let error = floors.expired(life, format_args!("the history at {}", shown(time)));
    error
        .with_hint("give a later time; the log lists the commits that are left")
        .into()
}

fn shown(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}
