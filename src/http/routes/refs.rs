//! Branches and tags.

use actix_web::web;
use ferryline_protocol::{CommitId, Error, ErrorCode, Ref, Refs};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::access::not_covered;
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{BranchPage, DeleteBranch};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRef {
    name: String,
    /// A REF: a branch, a tag, a commit id, or a time such as `main@{2h}`. The default is `branch`.
    from: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct CreateOptions {
    /// The default is `main`.
    branch: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Prefix {
    /// Only the names that start with this.
    prefix: Option<String>,
}

/// Starts a branch at a commit, without copying a row.
#[utoipa::path(
    post,
    path = "/v1/branches",
    params(CreateOptions),
    request_body = NewRef,
    responses((status = 200, description = "The branch", body = Ref)),
)]
pub async fn create_branch(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Branch)?, call.options::<CreateOptions>()?);
    let NewRef { name, from } = call.body(payload).await?.json()?;
    access.require_name(&name)?;
    call.change(async move {
        let source = access
            .source(from.as_deref(), options.branch.as_deref())
            .await?;
        Encoded::json(&access.store.create_branch(name, source).await?)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct DeleteOptions {
    name: String,
    #[param(value_type = Option<String>)]
    expected_head: Option<CommitId>,
    /// Who the log credits. With a token, it can only be the token's author.
    author: Option<String>,
}

/// Deletes a branch. Its commits stay readable until a cleanup.
#[utoipa::path(
    delete,
    path = "/v1/branches",
    params(DeleteOptions),
    responses((status = 200, description = "The branch, with its last head", body = Ref)),
)]
pub async fn delete_branch(call: Call) -> Reply {
    let (access, options) = (call.may(Action::Branch)?, call.options::<DeleteOptions>()?);
    let delete = access
        .branch(Some(&options.name))?
        .delete()
        .maybe(access.author(options.author)?, DeleteBranch::author)
        .maybe(options.expected_head, DeleteBranch::expected_head);
    call.change(async move { Encoded::json(&Ref::new(options.name, delete.await?)) })
        .await
}

#[derive(Serialize, ToSchema)]
struct BranchList {
    branches: Vec<Ref>,
    /// The `after` of the next page. It is absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ListOptions {
    /// Only the names that start with this.
    prefix: Option<String>,
    /// Only the names after this one.
    after: Option<String>,
    /// No more than this many. By default all are listed.
    limit: Option<usize>,
}

/// Lists the branches that the token covers.
#[utoipa::path(
    get,
    path = "/v1/branches",
    params(ListOptions),
    responses((status = 200, description = "The branches", body = BranchList)),
)]
pub async fn list_branches(call: Call) -> Reply {
    let (
        access,
        ListOptions {
            prefix,
            after,
            limit,
        },
    ) = (call.may(Action::Read)?, call.options()?);
    let listing = access
        .store
        .list_branches()
        .prefix(prefix.unwrap_or_default())
        .after(after.unwrap_or_default());
    let listing = listing
        .limit(limit.unwrap_or(usize::MAX))
        .only(move |name| access.covers(name));
    call.answer(async move {
        let BranchPage { branches, next, .. } = listing.await?;
        Encoded::json(&BranchList { branches, next })
    })
    .await
}

/// Names a commit for good.
#[utoipa::path(
    post,
    path = "/v1/tags",
    params(CreateOptions),
    request_body = NewRef,
    responses((status = 200, description = "The tag", body = Ref)),
)]
pub async fn create_tag(call: Call, payload: web::Payload) -> Reply {
    let (access, options) = (call.may(Action::Branch)?, call.options::<CreateOptions>()?);
    let NewRef { name, from } = call.body(payload).await?.json()?;
    access.require_name(&name)?;
    call.change(async move {
        let source = access
            .source(from.as_deref(), options.branch.as_deref())
            .await?;
        Encoded::json(&access.store.create_tag(name, source).await?)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct DeleteTagOptions {
    name: String,
    /// Deletes it only if it names this commit.
    expected_head: Option<CommitId>,
}

#[derive(Serialize, ToSchema)]
struct TagName {
    name: String,
}

/// Frees a tag's name.
#[utoipa::path(
    delete,
    path = "/v1/tags",
    params(DeleteTagOptions),
    responses((status = 200, description = "The name is free", body = TagName)),
)]
pub async fn delete_tag(call: Call) -> Reply {
    let (access, tag) = (
        call.may(Action::Branch)?,
        call.options::<DeleteTagOptions>()?,
    );
    access.require_name(&tag.name)?;
    call.change(async move {
        let absent = || Refs::default().no_tag(&tag.name);
        let commit = access.store.tag(&tag.name).await?.ok_or_else(absent)?;
        if access.commits(&[commit]).await?.is_empty() {
            return Err(not_covered(&tag.name));
        }
        if let Some(expected) = tag.expected_head.filter(|expected| *expected != commit) {
            let message = format!("the tag names {commit}, and not {expected}");
            return Err(Error::new(ErrorCode::HeadMoved, message).with_hint("list the tags"));
        }
        // The name may have passed to a commit that the token does not cover.
        access
            .store
            .delete_tag(&tag.name)
            .expected_head(commit)
            .await?;
        Encoded::json(&TagName { name: tag.name })
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct TagList {
    tags: Vec<Ref>,
}

/// Lists the tags whose commits the token covers.
#[utoipa::path(
    get,
    path = "/v1/tags",
    params(Prefix),
    responses((status = 200, description = "The tags", body = TagList)),
)]
pub async fn list_tags(call: Call) -> Reply {
    let (access, Prefix { prefix }) = (call.may(Action::Read)?, call.options()?);
    call.answer(async move {
        let mut tags = access.store.tags(prefix.unwrap_or_default()).await?;
        let covered = access
            .commits(&Vec::from_iter(tags.iter().map(|tag| tag.head)))
            .await?;
        tags.retain(|tag| covered.contains(&tag.head));
        Encoded::json(&TagList { tags })
    })
    .await
}
