//! Creating, finding, renaming and dropping tables.

use actix_web::web;
use serde::Deserialize;
use serde_json::json;

use super::table::{At, Nothing, Table, options};
use super::upload::Upload;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::lancedb::notes::{Notes, add_table, client_schema, columns_of, to_json};
use crate::{Column, Error, ErrorCode, Mode, Result, Schema, TypeDef};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    limit: Option<usize>,
    page_token: Option<String>,
    #[serde(rename = "delimiter")]
    _delimiter: Option<String>,
    /// No table is declared without being created.
    #[serde(rename = "include_declared")]
    _include_declared: Option<bool>,
}

pub async fn list(call: Call) -> Reply {
    let (database, page) = (Table::of(&call, Action::Read)?, options::<Page>(&call)?);
    call.answer(async move {
        let snapshot = database.branch.snapshot().await?;
        let mut names = Vec::from_iter(snapshot.schema().types().map(TypeDef::name));
        names.retain(|name| Some(*name) > page.page_token.as_deref());
        names.sort_unstable();
        let (names, rest) = names.split_at(page.limit.unwrap_or(usize::MAX).min(names.len()));
        Encoded::json(
            &json!({"tables": names, "page_token": names.last().filter(|_| !rest.is_empty())}),
        )
    })
    .await
}

/// A client asks for the schema before it writes.
pub async fn describe(call: Call, payload: web::Payload) -> Reply {
    let action = if call.may(Action::Write).is_ok() {
        Action::Write
    } else {
        Action::Read
    };
    let (table, At { version }) = Table::with_body(&call, action, payload).await?;
    call.answer(async move {
        let snapshot = table.at(version).await?;
        let schema = to_json(&client_schema(snapshot.schema().require(&table.name)?)?)?;
        Encoded::json(
            &json!({"table": table.name, "version": snapshot.version(), "schema": schema}),
        )
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Creation {
    #[serde(default)]
    mode: CreateMode,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CreateMode {
    #[default]
    Create,
    /// Told that the table exists, the client opens it and compares the schemas.
    ExistOk,
    Overwrite,
}

pub async fn create(call: Call, payload: web::Payload) -> Reply {
    let (table, Creation { mode }) = (Table::of(&call, Action::Write)?, options(&call)?);
    let replaces = mode == CreateMode::Overwrite;
    if !replaces
        && table
            .branch
            .snapshot()
            .await?
            .schema()
            .get(&table.name)
            .is_some()
    {
        // A client that is still sending would not hear the answer.
        crate::http::body::discard(&call.service, &call.request, payload).await?;
        return Err(Error::new(
            ErrorCode::AlreadyExists,
            format!("table {} already exists", table.name),
        )
        .with_hint("open it")
        .into());
    }
    Upload::change(&call, payload, async move |upload| {
        create_from(&table, upload, replaces).await
    })
    .await
}

/// The table and its rows are one commit.
pub async fn create_from(table: &Table, upload: Upload, replaces: bool) -> Result<Encoded> {
    table.access.require(Action::Admin)?;
    let wanted = upload.schema()?;
    let edit = move |schema: Schema, name: &str| match schema.get(name).filter(|_| replaces) {
        None => add_table(schema, name, &wanted),
        Some(def) if def.is_keyless() => add_table(schema.drop_type(name)?, name, &wanted),
        Some(def) if has_columns(def, &columns_of(&wanted)?) => {
            Notes::edit(schema, name, |notes| notes.set_schema(&wanted))
        }
        Some(_) => Err(
            Error::invalid(format!("{name} has a key, and other columns than these"))
                .with_hint("change its schema first, or drop it, which takes the key away"),
        ),
    };
    table
        .apply(
            table
                .alter(edit)
                .load(upload.into_load(&table.name).mode(Mode::Overwrite)),
        )
        .await
}

/// Whether it has just these, whatever their order and their nulls.
pub fn has_columns(def: &TypeDef, columns: &[Column]) -> bool {
    let has = |column: &Column| {
        def.column(&column.name)
            .is_some_and(|own| own.matches(column))
    };
    def.columns().len() == columns.len() && columns.iter().all(has)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rename {
    new_table_name: String,
}

pub async fn rename(call: Call, payload: web::Payload) -> Reply {
    let (table, Rename { new_table_name }) =
        Table::with_body(&call, Action::Admin, payload).await?;
    call.change(async move {
        // They would pass for those of the next table of its old name.
        if let Some(tag) = table.tags().await?.first() {
            return Err(Error::invalid(format!(
                "{} has the tag {}, which cannot follow a rename",
                table.name, tag.name
            ))
            .with_hint("delete its tags first"));
        }
        table
            .apply(table.alter(move |schema, name| schema.rename_type(name, &new_table_name)))
            .await
    })
    .await
}

/// Its tags go too, or they would keep its files, and pass for those of the next table of its name.
pub async fn remove(call: Call, payload: web::Payload) -> Reply {
    let (table, Nothing {}) = Table::with_body(&call, Action::Admin, payload).await?;
    call.change(async move {
        let tags = table.tags().await?;
        for tag in &tags {
            table.access.require(Action::Branch)?;
            table.access.require_name(&table.tag_name(&tag.name)?)?;
        }
        let dropped = table.apply(table.alter(Schema::drop_type)).await?;
        for tag in tags {
            super::versions::delete(&table, &tag.name)
                .await
                .map_err(|error| {
                    super::versions::half_done(
                        "the table was dropped, but not all its tags",
                        &error,
                    )
                })?;
        }
        Ok(dropped)
    })
    .await
}
