//! Deletes, and their cascade to the edges at a node.

use ferryline_formats::values::KeyList;
use ferryline_protocol::{Facet, GroupId, Key, TableId};

use super::{Draft, FirstTouch};
use crate::error::Result;
use crate::resources::pacing::pace;
use crate::tables::table::{Finder, KeyIndex};

impl Draft {
    /// Deletes rows by key, and the edges at a deleted node, but for those that restrict that.
    pub(super) async fn delete(&mut self, table: usize, keys: &KeyList) -> Result<()> {
        self.delete_rows(table, keys).await?;
        let def = self.tables[table].def().clone();
        for (edges, end) in def.incident.iter().filter(|_| !keys.is_empty()) {
            let Some(edges) = self.cascading(table, *edges).await? else {
                continue;
            };
            let attached = self.edges_at(edges, *end, keys).await?;
            self.delete_rows(edges, &attached).await?;
        }
        Ok(())
    }

    /// Opens an edge table, unless its edges stay. Then the end of the write checks that there are none.
    async fn cascading(&mut self, nodes: usize, edges: TableId) -> Result<Option<usize>> {
        let edges = self.open(edges).await?;
        let restricts = self.tables[edges].def().restricts();
        self.tables[nodes].leaves_edges |= restricts;
        Ok((!restricts).then_some(edges))
    }

    /// Deletes the rows that an upsert gives other keys. Their edges would be lost, so they restrict that.
    pub(super) async fn vacate(&mut self, table: usize, keys: &KeyList) -> Result<()> {
        self.tables[table].leaves_edges |= !keys.is_empty();
        self.delete_rows(table, keys).await
    }

    /// Deletes rows by key, and leaves it to the caller to see that no edge is at them.
    pub(crate) async fn delete_without_edges(
        &mut self,
        table: TableId,
        keys: &KeyList,
    ) -> Result<()> {
        let table = self.open(table).await?;
        self.delete_rows(table, keys).await
    }

    /// The keys of one table that it has deleted.
    pub(crate) fn deleted_keys(&self, table: TableId) -> Result<KeyList> {
        let mut keys = KeyList::default();
        for change in self
            .tables
            .iter()
            .map(|t| &t.change)
            .filter(|c| c.table == table)
        {
            for (position, _) in change
                .touches()
                .iter()
                .enumerate()
                .filter(|(_, t)| t.row.is_none())
            {
                keys.push(Some(change.key(position).bytes()))?;
            }
        }
        Ok(keys)
    }

    /// Deletes every row but those of one run, and every edge that then lacks an end.
    ///
    /// Which stored rows go is decided when the commit is composed. An overwrite therefore reads
    /// nothing of its own table, and no concurrent write to that table can get it refused.
    pub(super) async fn delete_all_but(&mut self, table: usize, run: u32) -> Result<()> {
        let nodes = &mut self.tables[table];
        self.counts.deleted += nodes.change.clear_all_but(run);
        nodes
            .by_unique
            .iter_mut()
            .chain([&mut nodes.by_key])
            .for_each(Finder::clear);
        for (edges, end) in &nodes.def().clone().incident {
            let Some(edges) = self.cascading(table, *edges).await? else {
                continue;
            };
            let orphans = self.orphans(edges, *end, table).await?;
            self.delete_rows(edges, &orphans).await?;
        }
        Ok(())
    }

    /// Deletes every stored row that the draft has not touched, but for the `spared` ones.
    pub(super) async fn delete_untouched(&mut self, table: usize, spared: &KeyList) -> Result<()> {
        let (rows, spared) = (&self.tables[table], KeyIndex::of(spared.clone()).await);
        rows.read_all(&mut self.reads);
        let stored = rows.lookup(self.snapshot.files(), GroupId::KEY).await?;
        let mut gone = KeyList::default();
        for (position, address) in stored.live_rows().enumerate() {
            let key = stored.key(address);
            if rows.change.touch(key).is_none() && spared.first(key).is_none() {
                gone.push(Some(key.bytes()))?;
            }
            pace(position).await;
        }
        self.delete(table, &gone).await
    }

    async fn delete_rows(&mut self, table: usize, keys: &KeyList) -> Result<()> {
        let table = &mut self.tables[table];
        let stored_rows_are_gone = table.change.clears;
        table.by_key.prefetch(keys.all_encoded()).await?;
        for (position, key) in keys.keys().enumerate() {
            match table.change.touch_mut(key) {
                Some(touch) => self.counts.deleted += u64::from(touch.row.take().is_some()),
                None if stored_rows_are_gone => {}
                None => {
                    table.change.add(key, FirstTouch::Delete, None)?;
                    table.deletes_stored =
                        table.deletes_stored || table.by_key.find(key).await?.is_some();
                }
            }
            pace(position).await;
        }
        Ok(())
    }

    /// The keys of the edges that have one of `nodes` at one end.
    pub(super) async fn edges_at(
        &mut self,
        edges: usize,
        end: GroupId,
        nodes: &KeyList,
    ) -> Result<KeyList> {
        let edges = &self.tables[edges];
        let (by_node, by_key) = edges.lookup_with_keys(self.snapshot.files(), end).await?;
        let (mut found, mut wanted) = (KeyList::default(), KeyIndex::default());
        for (position, node) in nodes.keys().enumerate() {
            edges.read(&mut self.reads, Facet::Holders(end), node);
            wanted.push(Some(node))?;
            let keys = by_node.holders(node).map(|at| by_key.key(at));
            for key in keys.filter(|key| edges.change.touch(*key).is_none()) {
                // An edge whose key leaves out its endpoints can be moved to another node.
                edges.read(&mut self.reads, Facet::Row, key);
                found.push(Some(key.bytes()))?;
            }
            pace(position).await;
        }
        let is_wanted = |node: Key<'_>| wanted.first(node).is_some();
        for key in edges.change.keys_where(end, is_wanted) {
            found.push(Some(key.bytes()))?;
        }
        Ok(found)
    }

    /// The keys of the edges whose node at one end is not among those that overwrote `nodes`.
    pub(super) async fn orphans(
        &mut self,
        edges: usize,
        end: GroupId,
        nodes: usize,
    ) -> Result<KeyList> {
        let (edges, nodes) = (&self.tables[edges], &self.tables[nodes].change);
        edges.read_all(&mut self.reads);
        let (by_node, by_key) = edges.lookup_with_keys(self.snapshot.files(), end).await?;
        let is_gone = |node: Key<'_>| nodes.touch(node).is_none_or(|touch| touch.row.is_none());
        let mut found = KeyList::default();
        for (position, address) in by_node.live_rows().enumerate() {
            if is_gone(by_node.key(address)) {
                let key = by_key.key(address);
                if edges.change.touch(key).is_none() {
                    found.push(Some(key.bytes()))?;
                }
            }
            pace(position).await;
        }
        for key in edges.change.keys_where(end, is_gone) {
            found.push(Some(key.bytes()))?;
        }
        Ok(found)
    }
}
