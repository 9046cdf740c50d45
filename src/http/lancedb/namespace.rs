//! Lance's namespace, for readers. It says where a table is and which version is the newest, and the
//! reader then goes to the object store with its own credentials.

use actix_web::web;
use object_store::path::Path;
use serde_json::{Value, json};

use super::table::{Table, json_body};
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::lancedb::unsupported;
use crate::{Error, Result, TableInfo};

/// With the version that it names, if any. That is Lance's own number, whose top bit is set.
async fn request(call: &Call, payload: web::Payload) -> Result<(Table, Option<u64>)> {
    let table = Table::of(call, Action::Read)?;
    let fields: Value = json_body(call, payload).await?;
    let options: Vec<(String, String)> = call.options()?;
    for name in ["branch", "tag"] {
        if !fields[name].is_null() || options.iter().any(|(option, _)| option == name) {
            return Err(unsupported(
                format!("a {name} in the namespace"),
                "name the branch in the header x-lancedb-database",
            ));
        }
    }
    match fields["version"].as_i64() {
        Some(0..) => Err(unsupported(
            "earlier versions in the namespace",
            "open the URI and the version that `ferryline tables --at` gives",
        )),
        version => Ok((table, version.map(i64::cast_unsigned))),
    }
}

async fn handed_out(table: &Table) -> Result<TableInfo> {
    let tables = table.at(None).await?.tables().await?;
    tables
        .into_iter()
        .find(|info| info.name == table.name)
        .ok_or_else(|| Error::internal("a table was not handed out"))
}

pub async fn describe(call: Call, payload: web::Payload) -> Reply {
    let (table, _) = request(&call, payload).await?;
    call.answer(async move {
        let uri = handed_out(&table).await?.uri;
        Encoded::json(&json!({"table": table.name, "location": uri, "table_uri": uri, "managed_versioning": true}))
    })
    .await
}

pub async fn exists(call: Call, payload: web::Payload) -> Reply {
    let (table, _) = request(&call, payload).await?;
    call.answer(async move { table.at(None).await.and_then(|_| Encoded::json(&json!({}))) })
        .await
}

/// The only one that is listed. Each commit would otherwise have to be stored as Lance.
pub async fn newest_version(call: Call, payload: web::Payload) -> Reply {
    let (table, _) = request(&call, payload).await?;
    call.answer(async move {
        let info = handed_out(&table).await?;
        Encoded::json(&json!({"versions": [manifest(&info.uri, info.version)?]}))
    })
    .await
}

pub async fn version(call: Call, payload: web::Payload) -> Reply {
    let (table, version) = request(&call, payload).await?;
    call.answer(async move {
        let info = handed_out(&table).await?;
        Encoded::json(&json!({"version": manifest(&info.uri, version.unwrap_or(info.version))?}))
    })
    .await
}

fn manifest(uri: &str, version: u64) -> Result<Value> {
    let folder = match url::Url::parse(uri) {
        Ok(url) => Path::from_url_path(url.path()),
        Err(_) => Path::from_absolute_path(uri),
    };
    let folder = folder.map_err(Error::internal)?;
    Ok(
        json!({"version": version.cast_signed(), "manifest_path": format!("{folder}/_versions/d{version}.manifest")}),
    )
}

pub async fn children(call: Call) -> Reply {
    Table::of(&call, Action::Read)?;
    Ok(Encoded::json(&json!({"namespaces": []}))?.into_response())
}
