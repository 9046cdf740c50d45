//! A table's versions, which are the commits of its branch that changed it, and its tags.

use actix_web::web;
use serde::Deserialize;
use serde_json::{Map, json};

use super::table::{Nothing, Table};
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Commit, CommitKind, Error, ErrorCode, Restore, Result, Snapshot};

const PAGE: usize = 1024;

pub async fn list(call: Call, payload: web::Payload) -> Reply {
    let (table, Nothing {}) = Table::with_body(&call, Action::Read, payload).await?;
    call.answer(async move {
        let head = table.at(None).await?;
        let describe = |commit: &Commit| json!({"version": head.version_of(commit.id), "timestamp": commit.time});
        Encoded::json(&json!({"versions": Vec::from_iter(commits(&table, &head).await?.iter().rev().map(describe))}))
    })
    .await
}

/// Newest first, back to the one that gave the table its name, or that the branch started at.
async fn commits(table: &Table, head: &Snapshot) -> Result<Vec<Commit>> {
    let mut found = Vec::new();
    let (mut page, mut read) = (head.log().limit(PAGE).await?, 0);
    while let Some(last) = page.last().map(|commit| commit.id) {
        read += page.len();
        table.access.check_max_rows("commits to go through", read)?;
        for commit in page {
            let is_first = head.version_of(commit.id) == 1;
            if is_first || commit.types.contains(&table.name) {
                let is_first = is_first || adds_the_table(table, &commit).await?;
                found.push(commit);
                if is_first {
                    return Ok(found);
                }
            }
        }
        page = head.log().before(last).limit(PAGE).await?;
    }
    Ok(found)
}

async fn adds_the_table(table: &Table, commit: &Commit) -> Result<bool> {
    let Some(parent) = commit
        .parents
        .first()
        .filter(|_| commit.kind != CommitKind::Write)
    else {
        return Ok(false);
    };
    match table.access.store.snapshot(parent).await {
        Err(error) if error.code() == ErrorCode::Expired => Ok(true),
        before => Ok(before?.schema().get(&table.name).is_none()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct To {
    version: u64,
}

pub async fn restore(call: Call, payload: web::Payload) -> Reply {
    let (table, To { version }) = Table::with_body(&call, Action::Admin, payload).await?;
    call.change(async move {
        let restore = table
            .branch
            .restore(table.at(Some(version)).await?.commit())
            .only(&table.name);
        let commit = restore.maybe(&table.author, Restore::author).await?;
        Encoded::json(&json!({"version": commit.version()}))
    })
    .await
}

pub async fn list_tags(call: Call, payload: web::Payload) -> Reply {
    let (table, Nothing {}) = Table::with_body(&call, Action::Read, payload).await?;
    call.answer(async move {
        let (head, tags) = futures::try_join!(table.at(None), table.tags())?;
        let tags = tags.into_iter().map(|tag| {
            (
                tag.name,
                json!({"version": head.version_of(tag.head), "manifestSize": 0}),
            )
        });
        Encoded::json(&Map::from_iter(tags))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tag {
    tag: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TagAt {
    tag: String,
    version: u64,
}

pub async fn find_tag(call: Call, payload: web::Payload) -> Reply {
    let (table, Tag { tag }) = Table::with_body(&call, Action::Read, payload).await?;
    call.answer(async move {
        let (head, tags) = futures::try_join!(table.at(None), table.tags())?;
        let found = tags.iter().find(|found| found.name == tag);
        let found = found.ok_or_else(|| table.no_tag(&tag))?;
        Encoded::json(&json!({"version": head.version_of(found.head)}))
    })
    .await
}

pub async fn create_tag(call: Call, payload: web::Payload) -> Reply {
    set_tag(call, payload, false).await
}

pub async fn move_tag(call: Call, payload: web::Payload) -> Reply {
    set_tag(call, payload, true).await
}

/// A store's tag never moves, so it is deleted and made again.
async fn set_tag(call: Call, payload: web::Payload, exists: bool) -> Reply {
    let (table, TagAt { tag, version }) = Table::with_body(&call, Action::Branch, payload).await?;
    call.change(async move {
        let (name, snapshot) = (table.tag_name(&tag)?, table.at(Some(version)).await?);
        table.access.require_name(&name)?;
        if exists && table.access.store.tag(&name).await? == Some(snapshot.commit()) {
            return Encoded::json(&json!({}));
        } else if exists {
            delete(&table, &tag).await?;
        }
        let created = table.access.store.create_tag(name, snapshot.commit()).await;
        created.map_err(|error| {
            if exists {
                half_done("the tag was deleted, but not made again", &error)
            } else {
                error
            }
        })?;
        Encoded::json(&json!({}))
    })
    .await
}

/// No client sends a request again after this.
pub fn half_done(what: &str, cause: &Error) -> Error {
    Error::new(ErrorCode::InDoubt, format!("{what}: {cause}"))
        .with_hint("list the store's tags, and put them right")
}

pub async fn delete_tag(call: Call, payload: web::Payload) -> Reply {
    let (table, Tag { tag }) = Table::with_body(&call, Action::Branch, payload).await?;
    call.change(async move {
        delete(&table, &tag)
            .await
            .and_then(|()| Encoded::json(&json!({})))
    })
    .await
}

pub async fn delete(table: &Table, tag: &str) -> Result<()> {
    let (name, store) = (table.tag_name(tag)?, &table.access.store);
    table.access.require_name(&name)?;
    let commit = store.tag(&name).await?.ok_or_else(|| table.no_tag(tag))?;
    let commit = table.access.require_commit(commit).await?;
    store.delete_tag(name).expected_head(commit).await
}
