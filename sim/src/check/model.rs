//! A branch as a sorted map, and what each operation does to it when it runs alone.

use std::collections::{BTreeMap, BTreeSet};

use rpds::RedBlackTreeMapSync;

use crate::history::Effect;
use crate::rows::{ACCOUNTS, MAX_OUT, OPENING_BALANCE, Table, event_id};
use crate::workload::Op;

/// The table, and the id or an edge's two ends.
pub type Key = (Table, i64, i64);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cell {
    pub value: i64,
    /// The operation that wrote the payload, if any can have.
    pub stamp: Option<u64>,
}

/// Rows to put, and to delete.
pub type Delta = BTreeMap<Key, Option<Cell>>;

/// A copy costs nothing, so the checker keeps one for every commit.
#[derive(Debug, Clone, Default)]
pub struct State(RedBlackTreeMapSync<Key, Cell>);

impl State {
    pub fn get(&self, key: Key) -> Option<Cell> {
        self.0.get(&key).copied()
    }

    pub fn rows(&self, table: Table) -> impl Iterator<Item = (Key, Cell)> + '_ {
        let rows = self
            .0
            .range((table, i64::MIN, i64::MIN)..=(table, i64::MAX, i64::MAX));
        rows.map(|(key, cell)| (*key, *cell))
    }

    pub fn apply(&mut self, delta: &Delta) {
        for (key, cell) in delta {
            match cell {
                Some(cell) => self.0.insert_mut(*key, *cell),
                None => _ = self.0.remove_mut(key),
            }
        }
    }

    /// What an operation would report and change. `None` if it must be declined.
    pub fn plan(&self, id: u64, op: Op) -> Option<(Effect, Delta)> {
        let (saw, delta) = self.decide(id, op)?;
        let mut counts = [0; 3];
        for (key, cell) in &delta {
            match (self.get(*key), cell) {
                (None, Some(_)) => counts[0] += 1,
                (Some(_), Some(_)) => counts[1] += 1,
                (Some(_), None) => counts[2] += 1,
                (None, None) => {}
            }
        }
        Some((Effect { counts, saw }, delta))
    }

    fn decide(&self, id: u64, op: Op) -> Option<(Vec<i64>, Delta)> {
        let put = |key, value| {
            (
                key,
                Some(Cell {
                    value,
                    stamp: Some(id),
                }),
            )
        };
        let (item, node) = (|key| (Table::Item, key, 0), |key| (Table::Node, key, 0));
        let chunk = |key| (Table::Chunk, key, 0);
        let holding = |table, value| {
            self.rows(table)
                .filter(move |(_, cell)| cell.value == value)
        };
        let moved = |(key, cell), value| (key, Some(Cell { value, ..cell }));
        let gone = |(key, _): (Key, Cell)| (key, None);
        let delta = match op {
            Op::Insert { rows } => {
                self.only_new((0..rows).map(|nth| put((Table::Event, event_id(id, nth), 0), 0)))?
            }
            Op::OpenAccounts => self.only_new(
                (0..ACCOUNTS).map(|key| put((Table::Account, key, 0), OPENING_BALANCE)),
            )?,
            Op::Put { key } => [put(item(key), id as i64)].into(),
            Op::Bump { key } => [(item(key), self.plus(item(key), 1))].into(),
            Op::Remove { key } => [(item(key), None)].into(),
            Op::AddNode { value, .. }
                if self.rows(Table::Node).any(|(_, cell)| cell.value == value) =>
            {
                return None;
            }
            Op::AddNode { key, value } => self.only_new([put(node(key), value)].into_iter())?,
            Op::DropNode { key }
                if self
                    .rows(Table::Pin)
                    .any(|(pin, _)| pin.1 == key || pin.2 == key) =>
            {
                return None;
            }
            Op::DropNode { key } => {
                let edges = self
                    .rows(Table::Edge)
                    .map(|(edge, _)| edge)
                    .filter(|edge| edge.1 == key || edge.2 == key);
                edges.chain([node(key)]).map(|key| (key, None)).collect()
            }
            Op::Link { from, to } => {
                self.get(node(from)).and(self.get(node(to)))?;
                let others = self
                    .rows(Table::Edge)
                    .filter(|(edge, _)| edge.1 == from && edge.2 != to);
                (others.count() < MAX_OUT).then(|| [put((Table::Edge, from, to), 0)].into())?
            }
            Op::Raise { key, value }
                if self.get(item(key)).is_some_and(|cell| cell.value >= value) =>
            {
                Delta::new()
            }
            Op::Raise { key, value } => [put(item(key), value)].into(),
            Op::Touch { key } => [put(
                item(key),
                self.get(item(key)).map_or(0, |cell| cell.value),
            )]
            .into(),
            Op::Pay { from, to, amount } => self.transfer(from, to, amount)?.1,
            Op::PutNode { key, value } => holding(Table::Node, value)
                .all(|(holder, _)| holder == node(key))
                .then(|| [put(node(key), value)].into())?,
            Op::Pin { from, to } => self
                .get(node(from))
                .and(self.get(node(to)))
                .map(|_| [put((Table::Pin, from, to), 0)].into())?,
            Op::Unpin { from } => self
                .rows(Table::Pin)
                .filter(|(pin, _)| pin.1 == from)
                .map(gone)
                .collect(),
            Op::File { key, document } => [put(chunk(key), document)].into(),
            Op::Refile { key, document } => self
                .get(chunk(key))
                .map(|cell| moved((chunk(key), cell), document))
                .into_iter()
                .collect(),
            Op::Replace { key, document } => holding(Table::Chunk, document)
                .map(gone)
                .chain([put(chunk(key), document)])
                .collect(),
            Op::Join { from, to } => holding(Table::Chunk, from)
                .map(|row| moved(row, to))
                .collect(),
            Op::Note { document } => [put((Table::Note, id as i64, 0), document)].into(),
            Op::Erase { document } => holding(Table::Note, document).map(gone).collect(),
            Op::Transfer { from, to, amount } => return self.transfer(from, to, amount),
            Op::Levy { to } => {
                let others = self.rows(Table::Account).filter(|(key, _)| key.1 != to);
                let (richest, cell) = others.min_by_key(|(_, cell)| -cell.value)?;
                return self.transfer(richest.1, to, cell.value / 2);
            }
            Op::Audit => {
                return Some((
                    self.rows(Table::Account)
                        .map(|(_, cell)| cell.value)
                        .collect(),
                    Delta::new(),
                ));
            }
            Op::Load { key, rows } => (key..key + i64::from(rows))
                .map(|key| put(item(key), id as i64))
                .collect(),
            Op::Reload { key, document } => self
                .rows(Table::Chunk)
                .map(gone)
                .chain([put(chunk(key), document)])
                .collect(),
            Op::Find { document } => {
                return Some((
                    holding(Table::Chunk, document)
                        .map(|(key, _)| key.1)
                        .collect(),
                    Delta::new(),
                ));
            }
            Op::Match { writer } => {
                let theirs = self.rows(Table::Chunk).filter(|(_, cell)| {
                    cell.stamp
                        .is_some_and(|stamp| stamp >> 32 == u64::from(writer))
                });
                return Some((theirs.map(|(key, _)| key.1).collect(), Delta::new()));
            }
            // The replay works out those that rest on other commits.
            Op::Revert { .. }
            | Op::Restore { .. }
            | Op::Trace { .. }
            | Op::CreateIndex { .. }
            | Op::DropIndex { .. }
            | Op::Backup
            | Op::Consume
            | Op::Fork
            | Op::Merge
            | Op::DeleteBranch
            | Op::Cleanup { .. }
            | Op::Optimize
            | Op::HandOut
            | Op::Reshape => Delta::new(),
        };
        Some((Vec::new(), delta))
    }

    fn only_new(&self, rows: impl Iterator<Item = (Key, Option<Cell>)>) -> Option<Delta> {
        rows.map(|row| self.get(row.0).is_none().then_some(row))
            .collect()
    }

    fn plus(&self, key: Key, amount: i64) -> Option<Cell> {
        self.get(key).map(|cell| Cell {
            value: cell.value + amount,
            ..cell
        })
    }

    fn transfer(&self, from: i64, to: i64, amount: i64) -> Option<(Vec<i64>, Delta)> {
        let [from, to] = [from, to].map(|key| (Table::Account, key, 0));
        let saw = vec![self.get(from)?.value, self.get(to)?.value];
        (saw[0] >= amount).then(|| {
            (
                saw,
                [
                    (from, self.plus(from, -amount)),
                    (to, self.plus(to, amount)),
                ]
                .into(),
            )
        })
    }

    /// Whether its rows meet every constraint.
    pub fn is_sound(&self) -> bool {
        let has_node = |id| self.get((Table::Node, id, 0)).is_some();
        let mut edges = self.rows(Table::Edge).chain(self.rows(Table::Pin));
        let out = |from| {
            self.rows(Table::Edge)
                .filter(|(edge, _)| edge.1 == from)
                .count()
        };
        let values = BTreeSet::from_iter(self.rows(Table::Node).map(|(_, cell)| cell.value));
        edges.all(|((_, from, to), _)| has_node(from) && has_node(to) && out(from) <= MAX_OUT)
            && values.len() == self.rows(Table::Node).count()
            && self.rows(Table::Account).all(|(_, cell)| cell.value >= 0)
    }

    /// What turns `base` into this state, in some tables.
    pub fn changes_since(&self, base: &Self, tables: &[Table]) -> Delta {
        let keys = tables
            .iter()
            .flat_map(|table| self.rows(*table).chain(base.rows(*table)))
            .map(|(key, _)| key);
        keys.filter(|key| self.get(*key) != base.get(*key))
            .map(|key| (key, self.get(key)))
            .collect()
    }
}
