//! What a request is about: a database, which is a branch, and a table, which is a type.

use actix_web::web;
use ferryline_protocol::text::quoted;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::http::access::Access;
use crate::http::call::Call;
use crate::http::reply::Encoded;
use crate::http::tokens::Action;
use crate::lancedb::unsupported;
use crate::maybe::Maybe;
use crate::{
    ApplySchema, Branch, CommitId, Error, ErrorCode, Ref, Result, Schema, Snapshot, TypeDef,
};

pub struct Table {
    pub access: Access,
    pub branch: Branch,
    pub name: String,
    pub author: Option<String>,
}

impl Table {
    pub fn of(call: &Call, action: Action) -> Result<Self> {
        let (access, path) = (call.may(action)?, call.request.match_info());
        let name = path.get("table").unwrap_or_default().to_owned();
        if name.contains('$')
            || path
                .get("namespace")
                .is_some_and(|namespace| namespace != "$")
        {
            return Err(unsupported(
                "namespaces",
                "give each its own branch, or put it in the table's name",
            ));
        }
        // Of db://team/fix, a client sends the two parts apart.
        let parts = [
            call.header("x-lancedb-database")?,
            call.header("x-lancedb-database-prefix")?,
        ];
        let database = Vec::from_iter(parts.into_iter().flatten()).join("/");
        let branch = access.branch(Some(&*database).filter(|name| !name.is_empty()))?;
        Ok(Self {
            author: access.author(None)?,
            access,
            branch,
            name,
        })
    }

    /// For a request that has no options.
    pub async fn with_body<T: DeserializeOwned>(
        call: &Call,
        action: Action,
        payload: web::Payload,
    ) -> Result<(Self, T)> {
        let table = Self::of(call, action)?;
        options::<Nothing>(call)?;
        Ok((table, json_body(call, payload).await?))
    }

    /// The branch at a version, or else as it is now. It has the table.
    pub async fn at(&self, version: Option<u64>) -> Result<Snapshot> {
        let head = self.branch.snapshot().await?;
        let snapshot = match version {
            None => head,
            Some(version) => match head.at_version(version).await {
                // A tag keeps its commit through a cleanup.
                Err(expired) if expired.code() == ErrorCode::Expired => {
                    let tag = self
                        .tags()
                        .await?
                        .into_iter()
                        .find(|tag| head.version_of(tag.head) == version);
                    self.access.store.snapshot(tag.ok_or(expired)?.head).await?
                }
                found => found?,
            },
        };
        snapshot.schema().require(&self.name)?;
        Ok(snapshot)
    }

    /// Its definition as it is now.
    pub async fn def(&self) -> Result<TypeDef> {
        self.at(None).await?.schema().require(&self.name).cloned()
    }

    /// The store's name for one of its tags.
    pub fn tag_name(&self, tag: &str) -> Result<String> {
        match tag.contains('/') {
            true => Err(Error::invalid(format!("the tag {} has a /", quoted(tag)))
                .with_hint("use letters, digits, ., - and _")),
            false => Ok(format!("{}/{}/{tag}", self.branch.name(), self.name)),
        }
    }

    pub fn no_tag(&self, tag: &str) -> Error {
        let message = format!("{} has no tag {tag}", self.name);
        Error::new(ErrorCode::NotFound, message)
            .with_hint("list its tags")
            .with("tag", tag)
    }

    /// Its tags that are in the branch's history, by their own names.
    pub async fn tags(&self) -> Result<Vec<Ref>> {
        let prefix = self.tag_name("")?;
        let mut tags = self.access.store.tags(&prefix).await?;
        tags.iter_mut()
            .for_each(|tag| drop(tag.name.drain(..prefix.len())));
        let commits = Vec::from_iter(tags.iter().map(|tag| tag.head));
        let reached = self.access.commits(&commits).await?;
        let are_own = futures::future::try_join_all(
            commits.iter().map(|commit| self.branch.contains(*commit)),
        )
        .await?;
        let own = tags.into_iter().zip(are_own).filter(|(tag, is_own)| {
            *is_own && reached.contains(&tag.head) && !tag.name.contains('/')
        });
        Ok(own.map(|(tag, _)| tag).collect())
    }

    /// Starts on a schema change. `edit` also gets the table's name.
    pub fn alter(
        &self,
        edit: impl Fn(Schema, &str) -> Result<Schema> + Send + Sync + 'static,
    ) -> ApplySchema {
        let name = self.name.clone();
        let change = self.branch.alter_schema(move |schema| edit(schema, &name));
        change
            .allow_drop(true)
            .maybe(&self.author, ApplySchema::author)
    }

    /// Makes a schema change, and answers with its version.
    pub async fn apply(&self, change: ApplySchema) -> Result<Encoded> {
        let applied = change
            .await
            .map_err(|error| self.access.withhold_rows(error))?;
        Encoded::json(
            &json!({"version": self.version_after(applied.commit, applied.applied).await?}),
        )
    }

    /// It cannot fail after a change, which the client would then send again.
    pub async fn version_after(&self, commit: CommitId, has_changed: bool) -> Result<u64> {
        match has_changed {
            true => Ok(commit.version()),
            false => Ok(self.branch.snapshot().await?.version_of(commit)),
        }
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct At {
    pub version: Option<u64>,
}

pub fn options<T: DeserializeOwned>(call: &Call) -> Result<T> {
    web::Query::from_query(call.request.query_string())
        .map(web::Query::into_inner)
        .map_err(not_understood)
}

/// An empty body counts as `{}`.
pub async fn json_body<T: DeserializeOwned>(call: &Call, payload: web::Payload) -> Result<T> {
    let body = call.body(payload).await?;
    let text = Some(body.text()?).filter(|text| !text.is_empty());
    serde_json::from_str(text.unwrap_or("{}")).map_err(not_understood)
}

pub fn not_understood(fault: impl std::fmt::Display) -> Error {
    unsupported(
        format!("this request: {fault}"),
        "leave that option out; for another branch, connect to db://BRANCH",
    )
}
