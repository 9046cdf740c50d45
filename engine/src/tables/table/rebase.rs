//! Moves a table onto a newer base, when a checkpoint lands.
//!
//! The deltas that were committed while the checkpoint ran stay in the tail. Where they name inline
//! rows that it has merged, they are rewritten to name the copies.

use std::collections::HashMap;
use std::sync::Arc;

use ferryline_protocol::Pin;
use roaring::RoaringBitmap;

use super::{Materialized, Stamp, Table};
use crate::error::{Error, Result};
use crate::tables::format::{Delta, Origin, Tail};

impl Table {
    /// The same rows on `base`, which materializes the version `cut`. `None` unless that led here.
    pub fn rebased(&self, cut: &Self, base: &Materialized, stamp: Stamp) -> Result<Option<Self>> {
        if !cut.leads_to(&self.pin, &self.tail) {
            return Ok(None);
        }
        let mut copies = Copies::of(cut);
        let later = self.tail[cut.tail.len()..].iter();
        let tail: Tail = later.map(|delta| copies.rewrite(delta)).collect();
        let mut contents = base.contents.clone();
        if !tail.iter().all(|delta| contents.apply(delta).is_some())
            || contents.rows() != self.pin.rows
        {
            return Err(Error::internal("a checkpoint lost or invented rows"));
        }
        let is_all = tail.is_empty() && self.pin.tail == cut.pin.tail;
        let pin = Pin {
            schema: self.pin.schema,
            content: self.pin.content,
            rows: self.pin.rows,
            fragments: contents.lance_fragments(),
            tail: stamp.tail_of(tail.len()).filter(|_| !is_all),
            ..base.pin
        };
        Ok(Some(Self::new(pin, self.layout.clone(), tail, contents)))
    }
}

/// Where the merged fragment has each inline row.
struct Copies {
    fragment: u32,
    /// By the id of an inline fragment, the offset at which its rows start.
    origins: HashMap<u32, (u32, Origin)>,
    dead: RoaringBitmap,
}

impl Copies {
    fn of(cut: &Table) -> Self {
        let mut end = 0;
        let place = |(id, origin): (u32, Origin)| {
            let start = end;
            end += origin.copied_rows();
            (id, (start, origin))
        };
        Self {
            fragment: cut.merged_fragment().unwrap_or(0),
            origins: cut.inline_origins().map(place).collect(),
            dead: RoaringBitmap::new(),
        }
    }

    fn rewrite(&mut self, delta: &Arc<Delta>) -> Arc<Delta> {
        let mut died = RoaringBitmap::new();
        let mut rewritten = Delta::clone(delta);
        rewritten.dead.retain(|(id, rows)| {
            let merged = self.origins.get(id);
            if let Some((start, origin)) = merged {
                died.extend(rows.iter().map(|offset| start + origin.copy_of(offset)));
            }
            merged.is_none()
        });
        rewritten.removed.retain(|id| {
            let merged = self.origins.get(id);
            if let Some((start, origin)) = merged {
                died.insert_range(*start..start + origin.copied_rows());
            }
            merged.is_none()
        });
        died -= &self.dead;
        self.dead |= &died;
        rewritten
            .dead
            .extend((!died.is_empty()).then_some((self.fragment, died)));
        Arc::new(rewritten)
    }
}
