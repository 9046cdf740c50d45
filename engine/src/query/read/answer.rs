//! The result of a query.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use ferryline_formats::values::rows_to_json;
use ferryline_protocol::CommitId;
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeSeq, SerializeStruct, Serializer};

use super::deserialize_row;
use crate::error::{PublicError, Result};

/// The result of a query. It serializes as `{"commit", "rows", "types_read"}`.
#[derive(Debug, Clone)]
pub struct Answer {
    pub(crate) commit: CommitId,
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
    pub(crate) types_read: Vec<String>,
}

impl Answer {
    /// The commit that was read.
    pub fn commit(&self) -> CommitId {
        self.commit
    }

    /// Each row as a `T`, such as a struct or a `serde_json::Value`.
    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<T>, PublicError> {
        let rows = rows_to_json(&self.batches);
        rows.map(|row| deserialize_row(row?)).collect()
    }

    /// The columns. One whose name is used twice is qualified, as in `a.id`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows as Arrow.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// The types that the query names. The answer holds until one of them changes.
    pub fn types_read(&self) -> &[String] {
        &self.types_read
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut answer = serializer.serialize_struct("Answer", 3)?;
        answer.serialize_field("commit", &self.commit)?;
        answer.serialize_field("rows", &RowByRow(&self.batches))?;
        answer.serialize_field("types_read", &self.types_read)?;
        answer.end()
    }
}

/// As JSON values, all the rows at once would take many times the memory of the result.
struct RowByRow<'a>(&'a [RecordBatch]);

impl Serialize for RowByRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = serializer.serialize_seq(None)?;
        for row in rows_to_json(self.0) {
            rows.serialize_element(&row.map_err(S::Error::custom)?)?;
        }
        rows.end()
    }
}
