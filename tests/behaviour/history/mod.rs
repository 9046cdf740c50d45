//! Diffs, the change feed, merges and restores.

mod commands;
mod consumers;
mod diffs;
mod feed;
mod merge_columns;
mod merge_races;
mod merge_schemas;
mod merges;
mod model;
mod reverts;
mod rows;
mod times;

use ferryline::{Conflict, ConflictReason, Error, ErrorCode, Merged, RowChange, TypeChange, Write};
use serde_json::{Value, json};

use crate::support::*;

/// Each as `Person ada update`.
fn ops(changes: &[RowChange]) -> Vec<String> {
    let text = |value: Value| value.to_string().replace('"', "");
    let op = |c: &RowChange| {
        format!(
            "{} {} {}",
            c.type_name,
            text(c.key.clone()),
            text(json!(c.op))
        )
    };
    changes.iter().map(op).collect()
}

fn names(types: &[TypeChange]) -> Vec<&str> {
    types.iter().map(|change| &*change.name).collect()
}

fn set(id: &str, column: &str, value: impl serde::Serialize) -> Write {
    Write::new().update("Person", [id], ferryline::Set::new().value(column, value))
}

fn note(id: &str) -> Write {
    Write::new().upsert("Note", json!({"id": id}))
}

fn conflicts(error: &Error) -> Vec<Conflict> {
    assert_eq!(error.code(), ErrorCode::MergeConflict, "{error}");
    error.conflicts()
}

/// `main` and its fork `side`, which both have ada, bo and cy.
async fn forked(site: &Site) -> (Handle, Handle) {
    let main = site.create().await;
    main.add_people(&["ada", "bo", "cy"]).await;
    let side = main.fork("side").await;
    (main, side)
}

impl Handle {
    async fn merge(&self, source: &Self) -> Merged {
        self.main.merge(source.main.name()).await.unwrap()
    }

    async fn merge_conflicts(&self, source: &Self) -> Vec<Conflict> {
        conflicts(&self.main.merge(source.main.name()).await.unwrap_err())
    }

    async fn reasons(&self, source: &Self) -> Vec<ConflictReason> {
        self.merge_conflicts(source)
            .await
            .iter()
            .map(|conflict| conflict.reason)
            .collect()
    }
}
