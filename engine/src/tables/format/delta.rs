//! A *delta* is what one commit does to one table. Its size follows the change, never the table.

use std::sync::Arc;

use bytes::Bytes;
use lance_core::datatypes::Schema;
use lance_file::datatypes::Fields;
use lance_table::format::{IndexMetadata, pb};
use roaring::RoaringBitmap;

use super::{DataFile, Inline};

/// A table's deltas since its base, oldest first.
pub type Tail = Arc<[Arc<Delta>]>;

#[derive(Clone, Default)]
pub struct Delta {
    /// Random. It stays when a checkpoint moves the delta onto another base.
    pub id: u64,
    /// New fragments, by their Lance ids, which ascend.
    pub added: Vec<(u32, DataFile)>,
    /// The rows of each fragment that die. They were all live.
    pub dead: Vec<(u32, RoaringBitmap)>,
    /// The fragments that leave whole.
    pub removed: Vec<u32>,
    pub schema: Option<Arc<Schema>>,
    /// Entries of the manifest's table metadata.
    pub properties: Vec<(String, String)>,
    /// All the table's index segments, if they change.
    pub segments: Option<Arc<[IndexMetadata]>>,
}

/// Whether `tail` begins with all of `start`, given that they have one base.
pub fn extends(tail: &[Arc<Delta>], start: &[Arc<Delta>]) -> bool {
    let ours = start.len().checked_sub(1).and_then(|last| tail.get(last));
    ours.map(|delta| delta.id) == start.last().map(|delta| delta.id)
}

/// A delta as it is stored.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DeltaMessage {
    #[prost(fixed64, tag = "1")]
    pub table: u64,
    #[prost(fixed64, tag = "2")]
    id: u64,
    #[prost(message, repeated, tag = "3")]
    added: Vec<Added>,
    #[prost(message, repeated, tag = "4")]
    dead: Vec<Dead>,
    #[prost(uint32, repeated, tag = "5")]
    removed: Vec<u32>,
    #[prost(message, repeated, tag = "6")]
    schema: Vec<lance_file::format::pb::Field>,
    #[prost(message, repeated, tag = "7")]
    properties: Vec<Property>,
    #[prost(message, optional, tag = "8")]
    segments: Option<pb::IndexSection>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Added {
    #[prost(uint32, tag = "1")]
    fragment: u32,
    #[prost(uint32, tag = "2")]
    rows: u32,
    #[prost(message, optional, tag = "3")]
    file: Option<pb::DataFile>,
    #[prost(fixed64, tag = "4")]
    nonce: u64,
    #[prost(int32, repeated, tag = "5")]
    fields: Vec<i32>,
    #[prost(bytes = "bytes", tag = "6")]
    stream: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Dead {
    #[prost(uint32, tag = "1")]
    fragment: u32,
    #[prost(bytes = "bytes", tag = "2")]
    rows: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Property {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl Delta {
    /// About its size when it is stored.
    pub fn bytes(&self) -> usize {
        const ITEM_BYTES: usize = 64;
        let inline = self
            .added
            .iter()
            .filter_map(|(_, file)| file.inline.as_ref());
        let dead = self.dead.iter().map(|(_, rows)| rows.serialized_size());
        ITEM_BYTES * (1 + self.added.len())
            + inline.map(|rows| rows.stream.len()).sum::<usize>()
            + dead.sum::<usize>()
    }

    pub fn to_message(&self, table: u64) -> std::io::Result<DeltaMessage> {
        let property = |(name, value): (String, String)| Property { name, value };
        let section = |all: &Arc<[IndexMetadata]>| pb::IndexSection {
            indices: all.iter().map(Into::into).collect(),
        };
        Ok(DeltaMessage {
            table,
            id: self.id,
            added: self.added.iter().map(Added::of).collect(),
            dead: self.dead.iter().map(Dead::of).collect::<Result<_, _>>()?,
            removed: self.removed.clone(),
            schema: (self.schema.as_deref()).map_or_else(Vec::new, |schema| Fields::from(schema).0),
            properties: self.properties.iter().cloned().map(property).collect(),
            segments: self.segments.as_ref().map(section),
        })
    }

    /// `None` if it is malformed.
    pub fn from_message(message: DeltaMessage) -> Option<Self> {
        let schema = match message.schema.is_empty() {
            true => None,
            false => Some(Arc::new(Schema::try_from(&Fields(message.schema)).ok()?)),
        };
        let segments = message.segments.map(|section| {
            let all = section.indices.into_iter();
            all.map(IndexMetadata::try_from).collect()
        });
        let dead = |dead: Dead| {
            Some((
                dead.fragment,
                RoaringBitmap::deserialize_from(&dead.rows[..]).ok()?,
            ))
        };
        let properties = message.properties.into_iter();
        Some(Self {
            id: message.id,
            added: (message.added.into_iter().map(Added::into_fragment)).collect::<Option<_>>()?,
            dead: message.dead.into_iter().map(dead).collect::<Option<_>>()?,
            removed: message.removed,
            schema,
            properties: properties.map(|entry| (entry.name, entry.value)).collect(),
            segments: Option::transpose(segments).ok()?,
        })
    }
}

impl Added {
    fn of((fragment, file): &(u32, DataFile)) -> Self {
        let (fragment, rows) = (*fragment, file.rows);
        match &file.inline {
            Some(inline) => Self {
                fragment,
                rows,
                file: None,
                nonce: file.id.nonce,
                fields: inline.fields.to_vec(),
                stream: inline.stream.clone(),
            },
            None => Self {
                fragment,
                rows,
                file: Some((&file.lance).into()),
                ..Self::default()
            },
        }
    }

    fn into_fragment(self) -> Option<(u32, DataFile)> {
        let file = match self.file {
            Some(file) => DataFile::stored(&file.try_into().ok()?, self.rows)?,
            None => {
                let rows = Inline::stored(self.stream, self.fields.into(), self.rows);
                DataFile::of_inline(rows, self.nonce)
            }
        };
        Some((self.fragment, file))
    }
}

impl Dead {
    fn of((fragment, rows): &(u32, RoaringBitmap)) -> std::io::Result<Self> {
        let mut bytes = Vec::with_capacity(rows.serialized_size());
        rows.serialize_into(&mut bytes)?;
        Ok(Self {
            fragment: *fragment,
            rows: bytes.into(),
        })
    }
}
