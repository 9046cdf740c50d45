//! Removes expired keys by whole fragments, without reading one.
//!
//! Fragment ids only grow. So the table's fragments fall into an old generation and a young one,
//! and the manifest says by when every key in each has expired. The output of a compaction is young,
//! and so is that of a checkpoint with a young input. That delays the removal of its keys and never hastens it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::tables::table::TableEdit;

const PROPERTY: &str = "ferryline.expiry";

#[derive(Default, Serialize, Deserialize)]
struct Generations {
    /// Fragments with a lower id are old.
    first_young: u32,
    old_expire: DateTime<Utc>,
    all_expire: DateTime<Utc>,
}

/// Drops the old generation if its time has come, for an edit whose own keys last until `expires`.
pub fn sweep(edit: &mut TableEdit, now: DateTime<Utc>, expires: DateTime<Utc>) -> Result<()> {
    let base = edit.base().clone();
    let stored = base.properties.get(PROPERTY);
    let stored = stored.map(|text| serde_json::from_str(text)).transpose();
    let stored = stored.map_err(|fault| Error::corrupt(&base.layout.shape.folder, fault))?;
    let mut generations: Generations = stored.unwrap_or_default();
    if generations.old_expire <= now {
        let fragments = base.fragments.iter().enumerate();
        for (position, _) in fragments.filter(|(_, listed)| listed.id < generations.first_young) {
            edit.delete_fragment(position);
        }
        generations.first_young = base.next_fragment;
        generations.old_expire = generations.all_expire;
    }
    generations.all_expire = generations.all_expire.max(expires);
    let text = serde_json::to_string(&generations).map_err(Error::internal)?;
    edit.set_property(PROPERTY, text);
    Ok(())
}
