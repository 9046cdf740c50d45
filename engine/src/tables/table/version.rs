//! Making a table's next version.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use ferryline_protocol::{CommitId, ContentId, Pin, TableDef, TailRef};

use super::{Contents, Segment, Table, TableStore};
use crate::error::{Error, Result};
use crate::tables::format::{Delta, Tail};
use crate::tables::layout::Layout;

const LAST_FIELD: &str = "ferryline.last_field_id";

/// The commit that table versions are made for, and the number that they get.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub commit: CommitId,
    pub time: DateTime<Utc>,
    pub number: u64,
}

impl Stamp {
    /// What a pin of this commit says of a tail.
    pub fn tail_of(self, deltas: usize) -> Option<TailRef> {
        Some(TailRef {
            commit: self.commit,
            version: self.number,
            deltas: deltas as u32,
        })
    }
}

impl Table {
    /// A table that has no base and no delta.
    pub(super) fn without_rows(def: Arc<TableDef>, pin: Pin) -> Result<Self> {
        let layout = Layout::new(def)?;
        let contents = Contents {
            schema: Arc::new(layout.shape.lance.clone()),
            ..Contents::default()
        };
        Ok(Self::new(pin, Arc::new(layout), Tail::default(), contents))
    }

    /// The first version of a new table.
    pub fn first(store: &TableStore, def: Arc<TableDef>, stamp: Stamp) -> Result<Self> {
        let content = ContentId(store.random.next());
        let pin = Pin::empty(def.id, def.def.fingerprint(), content);
        let empty = Self::without_rows(def, pin)?;
        empty.then(
            store,
            Delta::default(),
            empty.layout.clone(),
            content,
            stamp,
        )
    }

    /// The version after a delta.
    pub(super) fn then(
        &self,
        store: &TableStore,
        mut delta: Delta,
        layout: Arc<Layout>,
        content: ContentId,
        stamp: Stamp,
    ) -> Result<Self> {
        delta.id = store.random.next();
        if self.pin.version == 0 && self.tail.is_empty() {
            delta.schema.get_or_insert_with(|| self.schema.clone());
        }
        let mut contents = self.contents.clone();
        (contents.apply(&delta))
            .ok_or_else(|| Error::internal("a delta does not fit its table"))?;
        let tail: Tail = self.tail.iter().cloned().chain([Arc::new(delta)]).collect();
        let pin = Pin {
            rows: contents.rows(),
            fragments: contents.lance_fragments(),
            content,
            tail: stamp.tail_of(tail.len()),
            ..self.pin
        };
        Ok(Self::new(pin, layout, tail, contents))
    }

    /// The same fragments under another definition. Lance reads a column that a file lacks as null.
    /// If that will not do, the files are [converted](crate::tables::format::DataFile::converted), and must all
    /// be replaced before the version is committed.
    pub fn altered(&self, store: &TableStore, def: Arc<TableDef>, stamp: Stamp) -> Result<Self> {
        let (last_field, schema) = (self.last_field_id(), def.def.fingerprint());
        let layout = Arc::new(self.layout.altered(def, last_field)?);
        let (old, new) = (&self.layout.shape, &layout.shape);
        let has_the_same_columns = old.field_ids() == new.field_ids();
        if has_the_same_columns && old.arrow == new.arrow {
            let pin = Pin { schema, ..self.pin };
            return Ok(Self::new(
                pin,
                layout,
                self.tail.clone(),
                self.contents.clone(),
            ));
        }
        // A segment is named after its column.
        let renamed = |segment: &Segment| {
            let names = [old, new]
                .map(|shape| Some(&shape.lance.field_by_id(*segment.fields.first()?)?.name));
            let name = format!("{}{}", names[1]?, segment.name.strip_prefix(names[0]?)?);
            Some(Segment {
                name,
                ..segment.clone()
            })
        };
        let delta = Delta {
            schema: Some(Arc::new(new.lance.clone())),
            properties: vec![(LAST_FIELD.to_owned(), last_field.to_string())],
            segments: Some(self.segments.iter().filter_map(renamed).collect()),
            ..Delta::default()
        };
        let content = match has_the_same_columns {
            true => self.pin.content,
            false => ContentId(store.random.next()),
        };
        let mut altered = self.then(store, delta, layout.clone(), content, stamp)?;
        altered.pin.schema = schema;
        if let Some(conversion) = self.layout.conversion_to(&layout)?.map(Arc::new) {
            for fragment in &mut altered.contents.fragments {
                *fragment = Arc::new(fragment.with_file(fragment.file.converted(&conversion)));
            }
        }
        Ok(altered)
    }

    /// A dropped column's id is never used again, even once no listed file holds it: a file that
    /// is staged or being compacted still may.
    fn last_field_id(&self) -> i32 {
        let noted = self
            .properties
            .get(LAST_FIELD)
            .and_then(|id| id.parse().ok());
        let stored = self.fragments.iter().filter_map(|f| f.file.last_field_id());
        (stored.chain(noted).chain(self.schema.max_field_id())).fold(-1, i32::max)
    }
}
