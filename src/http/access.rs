//! A view of the store that is limited to what one token may do.

use std::collections::HashSet;
use std::sync::Arc;

use ferryline_protocol::text::quoted;
use ferryline_protocol::{CommitId, Error, ErrorCode, MAIN, Result, RowDiff, When};

use super::call::one_of;
use super::reply::too_large;
use super::tokens::{Action, Grant};
use crate::{Branch, Snapshot, Store};

#[derive(Clone)]
pub struct Access {
    /// For what has been checked here.
    pub store: Store,
    /// Absent on a server without tokens.
    grant: Option<Arc<Grant>>,
}

impl Access {
    pub fn new(store: Store, grant: Option<Arc<Grant>>, action: Action) -> Result<Self> {
        let access = Self { store, grant };
        access.require(action).map(|()| access)
    }

    pub fn allows(&self, action: Action) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.allows(action))
    }

    pub fn require(&self, action: Action) -> Result<()> {
        match self.allows(action) {
            true => Ok(()),
            false => Err(forbidden(
                format!("have the action {action:?}").to_lowercase(),
            )),
        }
    }

    /// Refuses a request for more than `http.max_rows` of `what`.
    pub fn check_max_rows(&self, what: &str, count: usize) -> Result<()> {
        let most = self.store.settings().http.max_rows;
        match count <= most {
            true => Ok(()),
            false => Err(too_large(what, "max_rows", most)),
        }
    }

    /// A broken constraint or a conflict quotes stored rows, which only a reader may see.
    pub fn withhold_rows(&self, error: Error) -> Error {
        let what = match error.code() {
            _ if self.allows(Action::Read) => return error,
            ErrorCode::Constraint => "a row would break a constraint",
            ErrorCode::MergeConflict => "the merge has conflicts",
            _ => return error,
        };
        let bare = Error::new(error.code(), what)
            .with_hint("a token that has the action read is shown the rows");
        let kept = ["operation", "type", "column", "constraint", "check"].into_iter();
        let kept = kept.filter_map(|name| Some((name, error.detail(name)?.clone())));
        kept.fold(bare, |bare, (name, value)| bare.with(name, value))
    }

    /// A merge's base may be a commit of a third branch.
    pub async fn withhold_base(&self, error: Error) -> Error {
        let base = error
            .detail("base_commit")
            .and_then(|id| id.as_str()?.parse().ok());
        match base {
            Some(base) if self.require_commit(base).await.is_err() => error.without_base_rows(),
            _ => error,
        }
    }

    /// Where a branch starts is the token's to read, but not who wrote what before that.
    pub async fn withhold_credits(&self, mut diff: RowDiff) -> Result<RowDiff> {
        if !self.was_made_on_own_branch(diff.to_commit_id).await? {
            for change in &mut diff.changes {
                (change.author, change.message) = (None, None);
            }
        }
        Ok(diff)
    }

    /// Unlike [`commits`](Self::commits), this leaves out the commit that a branch starts at.
    pub async fn was_made_on_own_branch(&self, commit: CommitId) -> Result<bool> {
        Ok(!self.is_limited()
            || self
                .store
                .branch_of(commit)
                .await?
                .is_some_and(|name| self.covers(&name)))
    }

    /// The token's author. Only without tokens is a client free to name one.
    pub fn author(&self, named: Option<String>) -> Result<Option<String>> {
        match &self.grant {
            None => Ok(named),
            Some(grant) => match named.filter(|named| *named != grant.author) {
                None => Ok(Some(grant.author.clone())),
                Some(other) => Err(forbidden(format!("belong to {}", quoted(&other)))),
            },
        }
    }

    pub fn covers(&self, branch: &str) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.covers(branch))
    }

    /// The named branch, or `main`. A token learns nothing about one that it does not cover.
    pub fn branch(&self, name: Option<&str>) -> Result<Branch> {
        let name = name.unwrap_or(MAIN);
        self.require_name(name).map(|()| self.store.branch(name))
    }

    /// Branches and tags share their names, so the globs bound which of either a token may take.
    pub fn require_name(&self, name: &str) -> Result<()> {
        self.covers(name)
            .then_some(())
            .ok_or_else(|| not_covered(name))
    }

    /// Those of `commits` that belong to the token's branches.
    pub async fn commits(&self, commits: &[CommitId]) -> Result<HashSet<CommitId>> {
        match self.limited() {
            Some(grant) => {
                self.store
                    .commits_of(|name| grant.covers(name), commits)
                    .await
            }
            None => Ok(commits.iter().copied().collect()),
        }
    }

    pub async fn require_commit(&self, commit: CommitId) -> Result<CommitId> {
        match self.commits(&[commit]).await?.contains(&commit) {
            true => Ok(commit),
            false => Err(not_covered(&commit.to_string())),
        }
    }

    /// The state at a REF, or else at a branch. With both, the REF must be in the branch's history.
    pub async fn snapshot(&self, at: Option<&str>, branch: Option<&str>) -> Result<Snapshot> {
        let snapshot = match at {
            None => return self.branch(branch)?.snapshot().await,
            Some(at) if self.limited().is_none() => self.store.snapshot(at).await?,
            Some(at) => match self.commit_named(at).await? {
                Some(commit) => self.store.snapshot(commit).await?,
                None => self.of_own_branch(at).await?,
            },
        };
        if branch.is_some() && !self.branch(branch)?.contains(snapshot.commit()).await? {
            return Err(
                Error::invalid("at is not in the history of branch").with_hint("give one of them")
            );
        }
        Ok(snapshot)
    }

    /// [`checked`](Self::checked) for `from`, or else `branch`, or else `main`.
    pub async fn source(&self, from: Option<&str>, branch: Option<&str>) -> Result<String> {
        self.checked(one_of("the branch", from, branch)?.unwrap_or(MAIN))
            .await
    }

    /// A REF for the same commit that, whatever happens to the names meanwhile, was checked.
    pub async fn checked(&self, from: &str) -> Result<String> {
        if !self.is_limited() {
            return Ok(from.to_owned());
        }
        let commit = match self.commit_named(from).await? {
            Some(commit) => commit,
            None => self.of_own_branch(from).await?.commit(),
        };
        Ok(commit.to_string())
    }

    /// The current state of a branch, or that at the time which follows its name. It is never a tag's.
    async fn of_own_branch(&self, reference: &str) -> Result<Snapshot> {
        match When::of_ref(reference)? {
            Some((name, _)) => {
                self.require_name(name)?;
                self.store.snapshot(reference).await
            }
            None => {
                self.branch(Some(reference))?
                    .max_staleness(std::time::Duration::ZERO)
                    .snapshot()
                    .await
            }
        }
    }

    /// The commit that an id or a tag names, if the token reaches it. Any other name is a branch's.
    async fn commit_named(&self, reference: &str) -> Result<Option<CommitId>> {
        let commit = match reference.parse() {
            Ok(commit) => Some(commit),
            Err(_) => self.store.tag(reference).await?,
        };
        match commit {
            Some(commit) if self.commits(&[commit]).await?.is_empty() => {
                Err(not_covered(reference))
            }
            commit => Ok(commit),
        }
    }

    /// Whether a REF is the name of a branch that a limited token covers. It need not exist.
    pub async fn names_own_branch(&self, reference: &str) -> Result<bool> {
        Ok(self.is_limited()
            && When::of_ref(reference)?.is_none()
            && self.covers(reference)
            && self.commit_named(reference).await?.is_none())
    }

    pub fn is_limited(&self) -> bool {
        self.limited().is_some()
    }

    fn limited(&self) -> Option<&Grant> {
        self.grant.as_deref().filter(|grant| !grant.covers_all())
    }
}

pub fn not_covered(reference: &str) -> Error {
    forbidden(format!("cover {}", quoted(reference)))
}

fn forbidden(lack: String) -> Error {
    Error::new(ErrorCode::Forbidden, format!("the token does not {lack}"))
}
