//! The one constraint checker. It looks at a draft's final rows, whatever operations made them.

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Facet, GroupId, Key, KeySet, Role, TableDef, TableId};

use super::table_draft::TableDraft;
use super::violations::{Offender, restricted};
use super::{Draft, RowRef, Violation};
use crate::error::Result;
use crate::query::read::distinct;
use crate::resources::pacing::pace;
use crate::tables::table::{Address, Holder, KeyIndex, Lookup};

impl Draft {
    /// Checks each type's `checks`, edges' endpoints and `on_delete`, unique groups and `max_out`.
    pub async fn check_constraints(&mut self) -> Result<()> {
        // Checking an edge opens its nodes' tables, which adds none that has changes.
        for table in 0..self.tables.len() {
            self.note_failed_checks(table)?;
            if self.tables[table].leaves_edges {
                Box::pin(self.check_left_edges(table)).await?;
            }
            let change = &self.tables[table].change;
            if change.rows().next().is_none() || !change.redos.is_empty() {
                continue;
            }
            let def = self.tables[table].def().clone();
            for (end, node) in def.endpoints() {
                Box::pin(self.check_endpoints(table, end, node)).await?;
            }
            for group in &def.groups {
                if let Some(limit) = group.role.limit() {
                    Box::pin(self.check_limit(table, group.id, limit as usize)).await?;
                }
            }
        }
        Ok(())
    }

    /// Only a row that stays counts.
    fn note_failed_checks(&mut self, table: usize) -> Result<()> {
        let table = &self.tables[table];
        for (position, run) in (0..).zip(&table.change.runs) {
            for (check, rows) in run.failures.iter().enumerate() {
                for row in rows.iter().map(|row| RowRef { run: position, row }) {
                    if table
                        .change
                        .touch(run.key(row.row))
                        .is_some_and(|touch| touch.row == Some(row))
                    {
                        // A write that can be redone has let go of its reads, and this refusal rests on one.
                        table.read(&mut self.reads, Facet::Row, run.key(row.row));
                        self.violations
                            .add(Violation::failed_check(table, row, check))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Fails if an edge is left at a node that is gone. No row of a load could be set aside for that.
    async fn check_left_edges(&mut self, table: usize) -> Result<()> {
        let def = self.tables[table].def().clone();
        let gone = self.deleted_keys(def.id)?;
        for (edges, end) in &def.incident {
            let edges = self.open(*edges).await?;
            let left = match self.tables[table].change.clears {
                true => self.orphans(edges, *end, table).await?,
                false => self.edges_at(edges, *end, &gone).await?,
            };
            if !left.is_empty() {
                let mut first = KeyList::default();
                first.push(Some(left.bytes(0)))?;
                let locations = distinct(&self.locate(edges, &first).await?);
                let edges = &self.tables[edges];
                let (edge, mut node) = (
                    edges.batch_at(self.snapshot.files(), &locations).await?,
                    KeyList::default(),
                );
                node.extend(
                    edges
                        .def()
                        .group(*end)
                        .columns
                        .iter()
                        .map(|at| edge.column(*at)),
                )?;
                return Err(restricted(&def, node.key(0), edges.def()));
            }
        }
        Ok(())
    }

    async fn check_endpoints(&mut self, table: usize, end: GroupId, node: TableId) -> Result<()> {
        let nodes = self.open(node).await?;
        let (edges, nodes) = (&self.tables[table], &self.tables[nodes]);
        let ends = edges
            .change
            .runs
            .iter()
            .flat_map(|run| run.values(end).all_encoded());
        nodes.by_key.prefetch(ends).await?;
        for (position, row) in edges.change.rows().enumerate() {
            let Some(key) = edges.change.run(row).value(end, row.row) else {
                continue;
            };
            if !nodes.has_node(&mut self.reads, key).await? {
                let edge = Offender::Drafted(row);
                (self.violations).add(Violation::no_endpoint(
                    edges,
                    edge,
                    end,
                    nodes.def(),
                    key,
                ))?;
            }
            pace(position).await;
        }
        Ok(())
    }

    /// Checks one end of stored edges that came with an adopted table.
    pub(crate) async fn check_stored_edges(
        &mut self,
        table: TableId,
        end: GroupId,
        node: TableId,
        rows: impl Iterator<Item = Address>,
    ) -> Result<()> {
        let (edges, nodes) = (self.open(table).await?, self.open(node).await?);
        let (edges, nodes) = (&self.tables[edges], &self.tables[nodes]);
        let (by_node, by_key) = edges.lookup_with_keys(self.snapshot.files(), end).await?;
        for (position, row) in rows.enumerate() {
            let (edge, key) = (Offender::Stored(by_key.key(row)), by_node.key(row));
            // The edges at a node that the draft deletes are found from the node.
            if nodes.change.touch(key).is_none() && !nodes.has_node(&mut self.reads, key).await? {
                (self.violations).add(Violation::no_endpoint(
                    edges,
                    edge,
                    end,
                    nodes.def(),
                    key,
                ))?;
            }
            pace(position).await;
        }
        Ok(())
    }

    /// Checks that no stored edge stays at nodes which went without their edges.
    pub(crate) async fn check_no_edges_at(
        &mut self,
        table: TableId,
        end: GroupId,
        nodes: &TableDef,
        gone: &KeyList,
    ) -> Result<()> {
        let edges = self.open(table).await?;
        let edges = &self.tables[edges];
        let (by_node, by_key) = edges.lookup_with_keys(self.snapshot.files(), end).await?;
        for (position, node) in gone.keys().enumerate() {
            edges.read(&mut self.reads, Facet::Holders(end), node);
            for key in staying(edges, &by_node, &by_key, node) {
                edges.read(&mut self.reads, Facet::Row, key);
                (self.violations).add(Violation::no_endpoint(
                    edges,
                    Offender::Stored(key),
                    end,
                    nodes,
                    node,
                ))?;
            }
            pace(position).await;
        }
        Ok(())
    }

    /// No more than `limit` rows may hold one value: 1 for a unique group, or an edge's `max_out`.
    async fn check_limit(&mut self, table: usize, group: GroupId, limit: usize) -> Result<()> {
        let (table, files) = (&mut self.tables[table], self.snapshot.files());
        let rows: Vec<RowRef> = table.change.rows().collect();
        let mut values = KeyIndex::with_capacity(rows.len());
        for (position, row) in rows.iter().enumerate() {
            values.push(table.change.run(*row).value(group, row.row))?;
            pace(position).await;
        }
        let mut stored = table
            .holders(files, table.stored.layout.columns_of(group), &values, true)
            .await?;
        stored.sort_unstable_by_key(|(address, first)| (*first, *address));
        let (mut later, mut crowded) = (&stored[..], Vec::new());
        for (first, value) in values.distinct() {
            let holders;
            (holders, later) =
                later.split_at(later.iter().take_while(|(_, of)| *of == first).count());
            let (claims, row) = (values.holders(value).count(), rows[first as usize]);
            if claims == 1 && table.keeps_its_value(row, group, holders).await? {
                table.keeps.insert((group, row));
                table.read(&mut self.reads, Facet::Claim(group), value);
            } else {
                table.read(&mut self.reads, Facet::Holders(group), value);
                crowded.extend((holders.len() + claims > limit).then_some((value, holders)));
            }
            pace(first as usize).await;
        }
        let mut addresses = Vec::from_iter(
            crowded
                .iter()
                .flat_map(|(_, holders)| *holders)
                .map(|(address, _)| *address),
        );
        addresses.sort_unstable();
        let keys = table.stored.keys_at(files, &addresses).await?;
        for (value, holders) in crowded {
            let holders = holders.iter().filter_map(|(address, _)| {
                Some(keys.key(addresses.binary_search(address).ok()? as u32))
            });
            let staying = Vec::from_iter(
                holders
                    .clone()
                    .filter(|key| table.change.touch(*key).is_none()),
            );
            let room = limit.saturating_sub(staying.len());
            if values.holders(value).count() > room {
                // The refusal also rests on those rows keeping the value.
                staying
                    .into_iter()
                    .for_each(|key| table.read(&mut self.reads, Facet::Row, key));
                let claimants = values.holders(value).map(|at| rows[at as usize]);
                for row in by_priority(table, holders.collect(), claimants).skip(room) {
                    self.violations
                        .add(Violation::over_limit(table, row, group, value))?;
                }
            }
        }
        Ok(())
    }
}

impl TableDraft {
    /// Whether the one stored row with a unique value is the one that `row` replaces.
    async fn keeps_its_value(
        &self,
        row: RowRef,
        group: GroupId,
        holders: &[Holder],
    ) -> Result<bool> {
        Ok(match (holders, self.def().group(group).role) {
            ([(holder, _)], Role::Unique) => {
                self.by_key.find(self.change.run(row).key(row.row)).await? == Some(*holder)
            }
            _ => false,
        })
    }

    pub(super) async fn has_node(&self, reads: &mut KeySet, key: Key<'_>) -> Result<bool> {
        if let Some(touch) = self.change.touch(key) {
            return Ok(touch.row.is_some());
        }
        // Only a delete can undo a node's presence, but any write can end its absence.
        let exists = self.by_key.find(key).await?.is_some();
        self.read(
            reads,
            if exists { Facet::Presence } else { Facet::Row },
            key,
        );
        Ok(exists)
    }
}

/// The keys of the stored rows that hold `value` and that the draft leaves alone.
fn staying<'a>(
    table: &'a TableDraft,
    stored: &'a Lookup,
    by_key: &'a Lookup,
    value: Key<'a>,
) -> impl Iterator<Item = Key<'a>> {
    let keys = stored.holders(value).map(|at| by_key.key(at));
    keys.filter(|key| table.change.touch(*key).is_none())
}

/// Rows that had the value before come first, and then the input's order decides.
fn by_priority(
    table: &TableDraft,
    holders: std::collections::HashSet<Key<'_>>,
    claimants: impl Iterator<Item = RowRef>,
) -> std::vec::IntoIter<RowRef> {
    let is_newcomer = |row: &RowRef| !holders.contains(&table.change.run(*row).key(row.row));
    let mut claimants: Vec<RowRef> = claimants.collect();
    claimants.sort_by_cached_key(|row| (is_newcomer(row), *row));
    claimants.into_iter()
}
