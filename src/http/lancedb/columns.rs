//! Adding, altering and dropping columns. Each call is one commit.

use std::collections::HashMap;

use actix_web::{HttpMessage, web};
use arrow::datatypes::Field;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, quote};
use super::table::{Nothing, Table, options};
use super::upload::Upload;
use crate::http::call::Call;
use crate::http::reply::{ARROW, Reply};
use crate::http::tokens::Action;
use crate::lancedb::notes::{Notes, client_schema, fields_from_json};
use crate::lancedb::unsupported;
use crate::maybe::Maybe;
use crate::{ApplySchema, Result, Schema, Set, Sql, Write, column_of};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Additions {
    new_columns: Vec<Addition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Addition {
    name: String,
    expression: String,
}

/// The body is SQL for each column's values, or the Arrow schema of columns that start as null.
pub async fn add(call: Call, payload: web::Payload) -> Reply {
    if call.request.content_type() == ARROW {
        let (table, Nothing {}) = (Table::of(&call, Action::Admin)?, options(&call)?);
        let adding = async move |upload: Upload| {
            let fields = upload
                .schema()?
                .fields
                .iter()
                .map(|field| (**field).clone())
                .collect();
            table.apply(adding(&table, fields)).await
        };
        return Upload::change(&call, payload, adding).await;
    }
    let (table, Additions { new_columns }) =
        Table::with_body(&call, Action::Admin, payload).await?;
    table.access.require(Action::Read)?;
    call.change(async move {
        let (snapshot, mut fields, mut set) = (table.at(None).await?, Vec::new(), Set::new());
        for Addition { name, expression } in new_columns {
            let sql = Dialect::of_changes(snapshot.schema().require(&table.name)?)
                .translate(&expression)?;
            let typed = snapshot
                .sql(format!("SELECT {sql} FROM {} LIMIT 0", quote(&table.name)))
                .await?;
            fields.push(typed.schema().field(0).clone().with_name(&name));
            set = set.expr(name, sql);
        }
        let fill = Write::new().update(&table.name, Sql::new("true"), set);
        table.apply(adding(&table, fields).write(fill)).await
    })
    .await
}

fn adding(table: &Table, fields: Vec<Field>) -> ApplySchema {
    table.alter(move |schema, name| {
        fields.iter().try_fold(schema, |schema, field| {
            Notes::edit(schema.add_column(name, column_of(field)?)?, name, |notes| {
                notes.set_field(field)
            })
        })
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Alterations {
    alterations: Vec<Alteration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Alteration {
    path: String,
    rename: Option<String>,
    data_type: Option<Value>,
    nullable: Option<bool>,
}

pub async fn alter(call: Call, payload: web::Payload) -> Reply {
    let (table, Alterations { alterations }) =
        Table::with_body(&call, Action::Admin, payload).await?;
    let edit = move |schema, name: &str| {
        alterations.iter().try_fold(schema, |schema, alteration| {
            with_field(schema, name, &alteration.path, |field| alteration.of(field))
        })
    };
    call.change(async move { table.apply(table.alter(edit)).await })
        .await
}

impl Alteration {
    fn of(&self, mut field: Field) -> Result<Field> {
        if let Some(kind) = &self.data_type {
            let typed =
                fields_from_json(vec![json!({"name": "", "type": kind, "nullable": true})])?;
            field.set_data_type(typed[0].data_type().clone());
        }
        field.set_nullable(self.nullable.unwrap_or(field.is_nullable()));
        Ok(field.maybe(&self.rename, Field::with_name))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetadataUpdates {
    updates: Vec<MetadataUpdate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetadataUpdate {
    path: String,
    metadata: HashMap<String, Option<String>>,
    #[serde(default)]
    replace: bool,
}

pub async fn update_metadata(call: Call, payload: web::Payload) -> Reply {
    let (table, MetadataUpdates { updates }) =
        Table::with_body(&call, Action::Admin, payload).await?;
    let edit = move |schema, name: &str| {
        updates.iter().try_fold(schema, |schema, update| {
            with_field(schema, name, &update.path, |field| Ok(update.of(field)))
        })
    };
    call.change(async move { table.apply(table.alter(edit)).await })
        .await
}

impl MetadataUpdate {
    fn of(&self, mut field: Field) -> Field {
        let metadata = field.metadata_mut();
        metadata.retain(|name, _| !self.replace && !self.metadata.contains_key(name));
        metadata.extend(
            self.metadata
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), value.clone()?))),
        );
        field
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Removals {
    columns: Vec<String>,
}

pub async fn remove(call: Call, payload: web::Payload) -> Reply {
    let (table, Removals { columns }) = Table::with_body(&call, Action::Admin, payload).await?;
    let edit = move |schema: Schema, name: &str| {
        columns.iter().try_fold(schema, |schema, path| {
            let column = whole_column(path)?;
            Notes::edit(schema.drop_column(name, column)?, name, |notes| {
                notes.remove_field(column);
                notes
                    .indexes
                    .retain(|_, index| index.column.split('.').next() != Some(column));
                Ok(())
            })
        })
    };
    call.change(async move { table.apply(table.alter(edit)).await })
        .await
}

/// Changes a column by changing the field that clients see it as.
fn with_field(
    schema: Schema,
    name: &str,
    path: &str,
    change: impl FnOnce(Field) -> Result<Field>,
) -> Result<Schema> {
    let (def, column) = (schema.require(name)?, whole_column(path)?);
    let before = client_schema(def)?.field(def.position(column)?).clone();
    let field = change(before.clone())?;
    if field.data_type() != before.data_type() && crate::lancedb::notes::is_narrower(&field) {
        return Err(unsupported(
            format!("changing {column} to {}", field.data_type()),
            "add a column of that type, and drop this one",
        ));
    }
    Notes::edit(
        schema.alter_column(name, column, column_of(&field)?)?,
        name,
        |notes| {
            notes.remove_field(column);
            let indexes = notes
                .indexes
                .values_mut()
                .filter(|index| index.column == column);
            indexes.for_each(|index| index.column.clone_from(field.name()));
            notes.set_field(&field)
        },
    )
}

fn whole_column(path: &str) -> Result<&str> {
    match path.contains('.') {
        true => Err(unsupported(
            format!("changing the nested field {path}"),
            "add a column with the new struct, and drop this one",
        )),
        false => Ok(path.trim_matches('`')),
    }
}
