//! Creating, listing and dropping indexes by name.

use actix_web::web;
use serde_json::{Value, json};

use super::table::{At, Nothing, Table, not_understood};
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::lancedb::indexes::{self, IndexRequest, ListedIndex};
use crate::{Error, ErrorCode, IndexKind, Result};

/// It answers once the index has landed, so a client has no job to wait for.
pub async fn create(call: Call, payload: web::Payload) -> Reply {
    let (table, request) = Table::with_body::<Value>(&call, Action::Admin, payload).await?;
    call.change(async move {
        let text = |name: &str| {
            request[name]
                .as_str()
                .ok_or_else(|| not_understood(format_args!("it has no {name}")))
        };
        let def = table.at(None).await?.schema().require(&table.name)?.clone();
        let wanted = IndexRequest::new(
            &def,
            text("name").ok().map(str::to_owned),
            text("column")?,
            text("index_type")?,
            &request,
        )?;
        wanted
            .create(
                &table.branch,
                &table.name,
                request["replace"] != false,
                table.author.clone(),
            )
            .await?;
        Encoded::json(&json!({}))
    })
    .await
}

pub async fn list(call: Call, payload: web::Payload) -> Reply {
    let (table, At { version }) = Table::with_body(&call, Action::Read, payload).await?;
    call.answer(async move {
        let all = indexes::list(&table.at(version).await?, &table.name).await?;
        Encoded::json(
            &json!({"indexes": Vec::from_iter(all.iter().map(|index| describe(&table, index)))}),
        )
    })
    .await
}

pub async fn stats(call: Call, payload: web::Payload) -> Reply {
    let ((table, At { version }), name) = (
        Table::with_body(&call, Action::Read, payload).await?,
        name(&call),
    );
    call.answer(
        async move { Encoded::json(&describe(&table, &find(&table, version, &name).await?)) },
    )
    .await
}

pub async fn remove(call: Call, payload: web::Payload) -> Reply {
    let ((table, Nothing {}), name) = (
        Table::with_body(&call, Action::Admin, payload).await?,
        name(&call),
    );
    call.change(async move {
        find(&table, None, &name)
            .await?
            .drop(&table.branch, &table.name, table.author.clone())
            .await?;
        Encoded::json(&json!({}))
    })
    .await
}

fn name(call: &Call) -> String {
    call.request.match_info().query("index").to_owned()
}

async fn find(table: &Table, version: Option<u64>, name: &str) -> Result<ListedIndex> {
    let all = indexes::list(&table.at(version).await?, &table.name).await?;
    let missing = || {
        Error::new(ErrorCode::NotFound, format!("there is no index {name}"))
            .with_hint("list the indexes")
    };
    all.into_iter()
        .find(|index| index.name == name)
        .ok_or_else(missing)
}

/// A client waits until no row is unindexed. The few that no build is due for therefore count as indexed.
fn describe(table: &Table, index: &ListedIndex) -> Value {
    let (indexed, unindexed) = index
        .info
        .as_ref()
        .map_or((0, 0), |info| (info.indexed_rows, info.unindexed_rows));
    let due = if unindexed < table.access.store.settings().index_lag_rows as u64 {
        0
    } else {
        unindexed
    };
    let kind = match index.kind() {
        Some(IndexKind::Vector) => "IVF_SQ",
        Some(IndexKind::Fts) => "FTS",
        _ => "BTREE",
    };
    json!({
        "index_name": index.name,
        "columns": [lance::datatypes::format_field_path(&Vec::from_iter(index.column.split('.')))],
        "index_type": kind,
        "distance_type": index.info.as_ref().and_then(|info| info.metric),
        "num_indexed_rows": indexed + unindexed - due,
        "num_unindexed_rows": due,
        "num_indices": index.info.as_ref().map(|info| info.segments),
    })
}
