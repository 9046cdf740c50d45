//! `add`, `merge_insert`, `update` and `delete`, each as one write.

use actix_web::web;
use serde::Deserialize;
use serde_json::json;

use super::dialect::Dialect;
use super::table::{Table, not_understood, options};
use super::tables::{create_from, has_columns};
use super::upload::Upload;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::lancedb::notes::{client_schema, columns_of, is_narrower};
use crate::maybe::Maybe;
use crate::{Error, Load, Mode, Receipt, Result, Set, Sql, Upsert, Write};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Insert {
    #[serde(default)]
    mode: InsertMode,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum InsertMode {
    #[default]
    Append,
    Overwrite,
}

pub async fn insert(call: Call, payload: web::Payload) -> Reply {
    let (table, Insert { mode }) = (Table::of(&call, Action::Write)?, options(&call)?);
    let inserting = async move |upload: Upload| {
        let receipt = match mode {
            InsertMode::Append => match upload.rows()? {
                Some(rows) => write(&table, Write::new().insert(&table.name, rows)).await?,
                None => load(&table, upload.into_load(&table.name)).await?,
            },
            InsertMode::Overwrite
                if has_columns(
                    table.at(None).await?.schema().require(&table.name)?,
                    &columns_of(&upload.schema()?)?,
                ) =>
            {
                load(&table, upload.into_load(&table.name).mode(Mode::Overwrite)).await?
            }
            InsertMode::Overwrite => return create_from(&table, upload, true).await,
        };
        answer(&table, receipt).await
    };
    Upload::change(&call, payload, inserting).await
}

#[derive(Default)]
struct MergeInsert {
    on: Vec<String>,
    updates: bool,
    update_condition: Option<String>,
    inserts: bool,
    deletes: bool,
    delete_condition: Option<String>,
}

pub async fn merge_insert(call: Call, payload: web::Payload) -> Reply {
    let (table, merge) = (
        Table::of(&call, Action::Write)?,
        MergeInsert::parse(options(&call)?)?,
    );
    table.access.require(Action::Read)?;
    let merging = async move |upload: Upload| {
        merge.require_columns(&upload)?;
        let upsert = merge.into_upsert(&table).await?;
        let receipt = match upload.rows()? {
            Some(rows) => {
                write(&table, Write::new().upsert_with(&table.name, rows, upsert)).await?
            }
            None => load(&table, upload.into_load(&table.name).upsert(upsert)).await?,
        };
        answer(&table, receipt).await
    };
    Upload::change(&call, payload, merging).await
}

impl MergeInsert {
    fn parse(options: Vec<(String, String)>) -> Result<Self> {
        let mut merge = Self::default();
        for (name, value) in options {
            let flag = || value.parse::<bool>().map_err(not_understood);
            match &*name {
                "on" => merge.on.push(value),
                "when_matched_update_all" => merge.updates = flag()?,
                "when_matched_update_all_filt" => merge.update_condition = Some(value),
                "when_not_matched_insert_all" => merge.inserts = flag()?,
                "when_not_matched_by_source_delete" => merge.deletes = flag()?,
                "when_not_matched_by_source_delete_filt" => merge.delete_condition = Some(value),
                // It only says how to find the rows.
                "use_index" => {}
                _ => return Err(not_understood(format_args!("it has the option {name}"))),
            }
        }
        match merge.updates || merge.inserts || merge.deletes {
            true => Ok(merge),
            false => Err(Error::invalid("the merge_insert would change nothing")
                .with_hint("say what to do with rows that match, or that do not")),
        }
    }

    /// Without them no row would match, and all the stored ones would count as missing.
    fn require_columns(&self, upload: &Upload) -> Result<()> {
        let given = upload.schema()?;
        match self
            .on
            .iter()
            .find(|name| given.fields().find(name).is_none())
        {
            Some(name) => Err(Error::invalid(format!(
                "the rows have no column {name} to match by"
            ))
            .with_hint("give them every column of `on`")),
            None => Ok(()),
        }
    }

    /// As in Lance, a column that the rows lack keeps its values.
    async fn into_upsert(self, table: &Table) -> Result<Upsert> {
        let translate = async |text: &str, qualifiers| {
            Dialect::of_changes(&table.def().await?)
                .with_qualifiers(qualifiers)
                .translate(text)
        };
        let upsert = Upsert::new()
            .on(self.on)
            .partial(true)
            .only_existing(!self.inserts);
        let upsert = match (self.updates, &self.update_condition) {
            (false, _) => upsert.only_if("false"),
            (true, Some(text)) => upsert
                .only_if(translate(text, &[("target", "old."), ("source", "new.")][..]).await?),
            (true, None) => upsert,
        };
        Ok(match (self.deletes, &self.delete_condition) {
            (false, _) => upsert,
            (true, Some(text)) => {
                upsert.delete_missing(translate(text, &[("target", "")][..]).await?)
            }
            (true, None) => upsert.delete_missing("true"),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    updates: Vec<(String, String)>,
    predicate: Option<String>,
}

pub async fn update(call: Call, payload: web::Payload) -> Reply {
    let (table, Update { updates, predicate }) =
        Table::with_body(&call, Action::Write, payload).await?;
    by_condition(&call, table, move |def, dialect| {
        let (name, fields) = (def.name(), client_schema(def)?.fields);
        let set = updates.iter().try_fold(Set::new(), |set, (column, value)| {
            let (column, value) = (column.trim_matches('`'), dialect.translate(value)?);
            // A value that only the stored type holds could not be read back.
            Ok::<_, Error>(
                match fields.find(column).filter(|(_, field)| is_narrower(field)) {
                    Some((_, field)) => set.expr(
                        column,
                        format!(
                            "arrow_cast({value}, '{}')",
                            field.data_type().to_string().replace('\'', "''")
                        ),
                    ),
                    None => set.expr(column, value),
                },
            )
        });
        Ok(Write::new().update(
            name,
            Sql::new(dialect.translate(predicate.as_deref().unwrap_or("true"))?),
            set?,
        ))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delete {
    predicate: String,
}

pub async fn delete(call: Call, payload: web::Payload) -> Reply {
    let (table, Delete { predicate }) = Table::with_body(&call, Action::Write, payload).await?;
    by_condition(&call, table, move |def, dialect| {
        Ok(Write::new().delete(def.name(), Sql::new(dialect.translate(&predicate)?)))
    })
    .await
}

/// A client that has waited too long sends one of these again, under the same request id. That makes it
/// an idempotency key.
async fn by_condition(
    call: &Call,
    table: Table,
    make: impl FnOnce(&crate::TypeDef, &Dialect<'_>) -> Result<Write> + Send + 'static,
) -> Reply {
    table.access.require(Action::Read)?;
    let key = call
        .header("x-request-id")?
        .map(|id| format!("lancedb/{id}"));
    call.change(async move {
        let def = table.def().await?;
        let change = make(&def, &Dialect::of_changes(&def))?.maybe(key, Write::idempotency_key);
        answer(&table, write(&table, change).await?).await
    })
    .await
}

async fn write(table: &Table, write: Write) -> Result<Receipt> {
    let write = write.maybe(&table.author, Write::author);
    table.branch.write(write).await
}

async fn load(table: &Table, load: Load) -> Result<Receipt> {
    let load = load.maybe(&table.author, Load::author);
    Ok(table.branch.load(load).await?.receipt)
}

/// Each call picks its own fields out of it.
async fn answer(table: &Table, receipt: Receipt) -> Result<Encoded> {
    let Receipt {
        commit,
        inserted,
        updated,
        deleted,
        ..
    } = receipt;
    Encoded::json(&json!({
        "version": table.version_after(commit, inserted + updated + deleted > 0).await?,
        "num_inserted_rows": inserted,
        "num_updated_rows": updated,
        "rows_updated": updated,
        "num_deleted_rows": deleted,
        "num_rows": inserted + updated,
        "num_attempts": 1,
    }))
}
