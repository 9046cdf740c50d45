//! The tails of all the tables at one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::{Projection, TableId};

use crate::tables::format::{Delta, Tail, extends};

/// A table with no delta is left out.
#[derive(Clone, Default)]
pub struct Tails(BTreeMap<TableId, Tail>);

impl Tails {
    pub fn of(&self, table: TableId) -> Tail {
        self.0.get(&table).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, table: TableId, tail: Tail) {
        self.0.insert(table, tail);
    }

    /// The tails of `state`, whose version holds these deltas. Each is the table's newest deltas, as
    /// many as its pin says. `None` if there are too few.
    pub(super) fn then(
        &self,
        state: &Projection,
        deltas: &[(TableId, Arc<Delta>)],
    ) -> Option<Self> {
        let mut next = Self::default();
        for pin in state.pins().filter(|pin| pin.deltas() > 0) {
            let new = deltas.iter().filter(|(table, _)| *table == pin.table);
            let (old, count) = (self.of(pin.table), new.clone().count());
            let surplus = (old.len() + count).checked_sub(pin.deltas())?;
            let all = old.iter().chain(new.map(|(_, delta)| delta));
            let tail = match (count, surplus) {
                (0, 0) => old.clone(),
                _ => all.skip(surplus).cloned().collect(),
            };
            next.set(pin.table, tail);
        }
        Some(next)
    }

    /// What the version of `state` must hold, for readers who know the state `before` it.
    pub(super) fn since(
        &self,
        state: &Projection,
        before: Option<(&Projection, &Self)>,
    ) -> Vec<(TableId, Arc<Delta>)> {
        let mut deltas = Vec::new();
        for pin in state.pins().filter(|pin| pin.deltas() > 0) {
            let tail = self.of(pin.table);
            let known = before.and_then(|(before, tails)| {
                let (base, old) = (before.pin(pin.table)?.version, tails.of(pin.table));
                (base == pin.version && extends(&tail, &old)).then_some(old.len())
            });
            let new = tail[known.unwrap_or(0)..].iter();
            deltas.extend(new.map(|delta| (pin.table, delta.clone())));
        }
        deltas
    }

    pub(super) fn ids(&self) -> Vec<u64> {
        let deltas = self.0.values().flat_map(|tail| tail.iter());
        deltas.map(|delta| delta.id).collect()
    }
}
