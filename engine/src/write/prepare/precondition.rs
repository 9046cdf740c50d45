//! What a request demands of the branch before its operations run.

use ferryline_formats::values::KeyList;
use ferryline_protocol::text::excerpt;
use ferryline_protocol::{EarlierReads, ErrorCode, Facet, TableDef};
use serde_json::Value;

use super::Draft;
use crate::error::{Error, Result};
use crate::query::read::get_rows;
use crate::state::snapshot::Snapshot;

impl Draft {
    /// Fails unless the snapshot's head is the one that the terms expect.
    pub fn check_head(&self) -> Result<()> {
        let head = self.snapshot.projection().head();
        match self
            .terms
            .expected_head
            .filter(|expected| *expected != head)
        {
            None => Ok(()),
            Some(expected) => {
                let message = format!("the branch's head is not {expected}");
                Err(Error::new(ErrorCode::HeadMoved, message)
                    .with("expected_head", expected.to_string()))
            }
        }
    }

    /// Checks that a client's reads at `earlier` would give the same rows here, and adds them to
    /// this draft's footprint, so that admission checks them against later commits.
    pub(crate) async fn check_reads(
        &mut self,
        read: &EarlierReads,
        earlier: &Snapshot,
    ) -> Result<()> {
        let now = self.snapshot.projection().clone();
        for (name, keys) in &read.types {
            let def = now.tables().named(name)?;
            self.note_reads(def, keys.as_deref())?;
            let Some(conflict) = self.difference(def, keys.as_deref(), earlier).await? else {
                continue;
            };
            return Err(conflict
                .with("type", &**name)
                .with("at", read.at.to_string()));
        }
        Ok(())
    }

    fn note_reads(&mut self, def: &TableDef, keys: Option<&[Value]>) -> Result<()> {
        match keys {
            None => self.reads.add_table(def.id),
            Some(keys) => {
                let keys = KeyList::from_json(def, keys)?;
                (keys.keys()).for_each(|key| self.reads.add(def.id, Facet::Row, key));
            }
        }
        Ok(())
    }

    /// The conflict, if a read of one type no longer holds: by content id, then by the rows.
    async fn difference(
        &self,
        def: &TableDef,
        keys: Option<&[Value]>,
        earlier: &Snapshot,
    ) -> Result<Option<Error>> {
        let (now, then) = (self.snapshot.projection(), earlier.projection());
        let same_type = then
            .tables()
            .get(def.id)
            .is_some_and(|was| was.def == def.def);
        if same_type && now.content(def.id) == then.content(def.id) {
            return Ok(None);
        }
        let Some(keys) = keys.filter(|_| same_type) else {
            return Ok(Some(changed(def.name())));
        };
        let name = def.name();
        let (is, was) = futures::try_join!(
            get_rows(&self.snapshot, name, keys),
            get_rows(earlier, name, keys)
        )?;
        let differs = (0..keys.len()).find(|position| is.row(*position) != was.row(*position));
        let conflict =
            |key: &Value| changed(&format!("{name} {}", excerpt(key))).with("key", key.clone());
        Ok(differs.map(|position| conflict(&keys[position])))
    }
}

fn changed(what: &str) -> Error {
    Error::new(
        ErrorCode::Conflict,
        format!("{what} has changed since it was read"),
    )
    .with_hint("read it again, and send the write with the new commit as `at`")
}
