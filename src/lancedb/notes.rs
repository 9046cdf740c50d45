//! What clients know of a table and a type does not say: the exact Arrow types that they gave, their
//! metadata, and the names of indexes. It is kept in the type's metadata.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, TimeUnit};
use lance::arrow::json::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::unsupported;
use crate::{Column, Error, IndexKind, Result, Schema, TypeDef, column_of, field_of};

const ENTRY: &str = "lancedb";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Only those that differ from their column's own, in Lance's JSON.
    fields: Vec<Value>,
    metadata: BTreeMap<String, String>,
    /// By name. An index that has the usual name is not here.
    pub indexes: BTreeMap<String, Named>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub column: String,
    /// `None` if no index suits the column, which is then scanned.
    pub kind: Option<IndexKind>,
}

impl Notes {
    pub fn of(def: &TypeDef) -> Result<Self> {
        def.metadata(ENTRY)
            .map_or(Ok(Self::default()), serde_json::from_str)
            .map_err(|fault| {
                Error::invalid(format!(
                    "the metadata `{ENTRY}` of {} is malformed: {fault}",
                    def.name()
                ))
                .with_hint("take it out of the schema")
            })
    }

    /// Changes those of one type.
    pub fn edit(
        schema: Schema,
        name: &str,
        edit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Schema> {
        let mut notes = Self::of(schema.require(name)?)?;
        edit(&mut notes)?;
        let text = serde_json::to_string(&notes).map_err(Error::internal)?;
        schema.set_metadata(name, ENTRY, (notes != Self::default()).then_some(text))
    }

    /// Makes clients see a column as this field.
    pub fn set_field(&mut self, field: &Field) -> Result<()> {
        self.remove_field(field.name());
        let mut noted = to_json(&ArrowSchema::new(vec![field.clone()]))?["fields"][0].take();
        noted.sort_all_objects();
        self.fields
            .extend((*field != field_of(&column_of(field)?)).then_some(noted));
        Ok(())
    }

    pub fn remove_field(&mut self, name: &str) {
        self.fields.retain(|field| field["name"] != name);
    }

    /// Makes clients see a type, which has these columns, as this schema.
    pub fn set_schema(&mut self, schema: &ArrowSchema) -> Result<()> {
        self.metadata = schema.metadata().clone().into_iter().collect();
        schema
            .fields()
            .iter()
            .try_for_each(|field| self.set_field(field))
    }
}

/// A type as clients see it. A note counts for nothing once its column has been changed in another way.
pub fn client_schema(def: &TypeDef) -> Result<ArrowSchema> {
    let notes = Notes::of(def)?;
    let noted = fields_from_json(notes.fields)?;
    let field = |column: &Column| match noted.find(&column.name) {
        Some((_, field)) if column_of(field).is_ok_and(|noted| noted.kind == column.kind) => {
            (**field).clone().with_nullable(column.nullable)
        }
        _ => field_of(column),
    };
    let fields = Vec::from_iter(def.columns().iter().map(field));
    Ok(ArrowSchema::new_with_metadata(
        fields,
        notes.metadata.into_iter().collect(),
    ))
}

/// Whether a field cannot hold every value of the column that it is stored in.
pub fn is_narrower(field: &Field) -> bool {
    use {DataType::*, TimeUnit::*};
    fn restricts(kind: &DataType) -> bool {
        match kind {
            List(item) | LargeList(item) => restricts(item.data_type()),
            Struct(parts) => parts.iter().any(|part| restricts(part.data_type())),
            FixedSizeList(item, _) => !matches!(item.data_type(), Float16 | Float32),
            FixedSizeBinary(length) => *length != 16,
            Timestamp(unit, _) | Duration(unit) => matches!(unit, Second | Millisecond),
            other => matches!(other, Null | Time32(_)),
        }
    }
    restricts(field.data_type())
}

pub fn columns_of(table: &ArrowSchema) -> Result<Vec<Column>> {
    table
        .fields()
        .iter()
        .map(|field| column_of(field))
        .collect()
}

/// Adds a type without a key.
pub fn add_table(schema: Schema, name: &str, table: &ArrowSchema) -> Result<Schema> {
    Notes::edit(
        schema.add_type(name, columns_of(table)?, &[])?,
        name,
        |notes| notes.set_schema(table),
    )
}

pub fn to_json(schema: &ArrowSchema) -> Result<Value> {
    let json = JsonSchema::try_from(schema).map_err(|_| {
        unsupported(
            "maps and views for LanceDB's clients, whose protocol has no name for them",
            "use a list of structs, a string or binary",
        )
    })?;
    serde_json::to_value(json).map_err(Error::internal)
}

pub fn fields_from_json(fields: Vec<Value>) -> Result<Fields> {
    let malformed =
        || Error::invalid("an Arrow type is malformed").with_hint("spell it as Lance does in JSON");
    let json: JsonSchema =
        serde_json::from_value(serde_json::json!({ "fields": fields })).map_err(|_| malformed())?;
    // Lance panics on a list without an item.
    let parsed = catch_unwind(AssertUnwindSafe(|| ArrowSchema::try_from(json)));
    parsed
        .ok()
        .and_then(|schema| Some(schema.ok()?.fields))
        .ok_or_else(malformed)
}
