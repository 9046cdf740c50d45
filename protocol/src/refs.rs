//! Branch and tag names, which follow git's rules, and what each name refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::text::{quoted, suggest};
use crate::{
    AdoptionId, CleanupPlan, CommitId, ConsumerName, Cursors, Error, ErrorCode, FeedCursor, Floor,
    Floors, LifeId, Result, StateRef,
};

/// The branch that every store starts with. It cannot be deleted.
pub const MAIN: &str = "main";
const MAX_NAME_BYTES: usize = 4096;

/// A branch or a tag, and the commit that it stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Ref {
    /// Its name.
    pub name: String,
    /// A branch's head, or the commit that a tag names.
    pub head: CommitId,
}

impl Ref {
    /// A name, and the commit that it points to.
    pub fn new(name: impl Into<String>, head: CommitId) -> Self {
        let name = name.into();
        Self { name, head }
    }
}

/// Refuses a name that git would refuse for a branch, and says by which rule.
pub fn check_ref_name(name: &str) -> Result<()> {
    let any_part = |breaks: fn(&str) -> bool| name.split('/').any(breaks);
    let is_banned = |c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c);
    let rules = [
        (name.is_empty(), "be empty"),
        (name.len() > MAX_NAME_BYTES, "be longer than 4096 bytes"),
        (
            name.contains(is_banned),
            "hold a space, a control character or any of ~ ^ : ? * [ \\",
        ),
        (name.contains(".."), "hold .."),
        (name.contains("@{"), "hold @{"),
        (name.starts_with('-'), "start with -"),
        (name.ends_with('.'), "end with ."),
        (name == "HEAD", "be HEAD"),
        (any_part(str::is_empty), "start or end with /, or hold //"),
        (
            any_part(|part| part.starts_with('.') || part.ends_with(".lock")),
            "have a part that starts with . or ends with .lock",
        ),
    ];
    let Some((_, rule)) = rules.iter().find(|(is_broken, _)| *is_broken) else {
        return Ok(());
    };
    let message = format!("{} is refused: a name cannot {rule}", quoted(name));
    Err(Error::invalid(message).with_hint("use a name that git accepts, such as team/fix-1"))
}

/// Every name in a store. Branches and tags share one set of names, so none is ambiguous.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Refs {
    pub(crate) branches: BTreeMap<String, Life>,
    pub(crate) tags: BTreeMap<String, CommitId>,
    /// No catalog or registry version that is younger than this is ever deleted.
    #[serde(with = "humantime_serde")]
    pub safety_window: Duration,
    /// What cleanups retain.
    pub floors: Floors,
    /// The feed's named consumers.
    #[serde(default, skip_serializing_if = "Cursors::is_empty")]
    pub consumers: Cursors,
    /// Set while the store is a backup to which nothing else has written.
    pub backup: Option<BackupState>,
    /// Set when a backup becomes a store of its own. The backups of that store have it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adoption: Option<AdoptionId>,
    /// In a backup, the names that its store no longer has, each with when that was noticed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leftovers: BTreeMap<String, DateTime<Utc>>,
    /// How many times a backup has been brought up to date.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub backups: u64,
    /// Set while a cleanup of a backup may still delete what the next backup would count on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sweeping: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// How far the last backup to a store has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackupState {
    /// Its catalog versions are being copied, in no order.
    Copying,
    /// It has ended.
    Whole,
}

/// What a branch name refers to.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Life {
    /// Its id.
    #[serde(rename = "life")]
    pub id: LifeId,
    /// The commit that it forked from, which counts as its own.
    pub from: Option<CommitId>,
}

/// One change to a store's names.
#[derive(Debug, Clone)]
pub enum RefEdit {
    /// Gives a vacant name to a life, whose files were written after this many cleanups had begun.
    AddBranch(String, LifeId, StateRef, u64),
    /// Frees a name, unless it has passed to another life.
    DropBranch(String, LifeId),
    /// Gives a vacant name to a head. Its first tag has it read at this state, if that is of its life.
    AddTag(String, StateRef),
    /// Changes no name, but raises the store to the format that this build writes.
    Upgrade,
    /// Makes a backup a store of its own.
    Adopt(AdoptionId),
    /// From now on every life gets a floor, so that a first cleanup misses none that ends meanwhile.
    TrackLives,
    /// Records a cleanup's floors.
    BeginCleanup(Arc<CleanupPlan>),
    /// The same in a backup, which stays one. It must have been brought up to date this many times.
    BeginBackupCleanup(Arc<CleanupPlan>, u64),
    /// Lets backups go on, unless another cleanup has begun since this many.
    EndBackupCleanup(u64),
    /// Forgets at which versions these commits were read, unless they are still named.
    ForgetMoved(BTreeSet<CommitId>),
    /// Frees a tag's name, if it names the commit or none is given.
    DropTag(String, Option<CommitId>),
    /// Creates a consumer at this cursor, unless it exists.
    AddConsumer(ConsumerName, Box<FeedCursor>),
    /// Moves a consumer to this cursor, or creates it there.
    SetConsumer(ConsumerName, Box<FeedCursor>),
    /// Forgets a consumer.
    DropConsumer(ConsumerName),
}

impl Refs {
    /// The names of a new store.
    pub fn first(main: LifeId, safety_window: Duration) -> Self {
        Self {
            branches: BTreeMap::from([(
                MAIN.to_owned(),
                Life {
                    id: main,
                    from: None,
                },
            )]),
            safety_window,
            ..Self::default()
        }
    }

    /// Makes one change, or none on an error. Returns whether anything differs.
    pub fn apply(&mut self, edit: &RefEdit) -> Result<bool> {
        match edit {
            RefEdit::AddBranch(name, life, state_ref, cleanups) => {
                self.add_branch(name, *life, *state_ref, *cleanups)?;
            }
            RefEdit::Upgrade => return Ok(false),
            RefEdit::Adopt(_) if self.backup.is_none() => return Ok(false),
            RefEdit::Adopt(id) => {
                (self.backup, self.adoption, self.sweeping) = (None, Some(*id), false);
                self.leftovers.clear();
            }
            RefEdit::TrackLives if !self.floors.lives.is_empty() => return Ok(false),
            RefEdit::TrackLives => self.track_lives(),
            RefEdit::BeginCleanup(plan) => self.begin_cleanup(plan),
            RefEdit::BeginBackupCleanup(plan, backups) => {
                self.begin_backup_cleanup(plan, *backups)?
            }
            RefEdit::EndBackupCleanup(cleanups) => {
                self.sweeping &= *cleanups != self.floors.cleanups
            }
            RefEdit::ForgetMoved(commits) => {
                let named = self.named_commits();
                (self.floors.moved)
                    .retain(|commit, _| named.contains(commit) || !commits.contains(commit));
            }
            RefEdit::DropBranch(name, life) if self.life(name) != Some(*life) => return Ok(false),
            RefEdit::DropBranch(name, _) => drop(self.branches.remove(name)),
            RefEdit::AddTag(name, state_ref) => self.add_tag(name, *state_ref)?,
            RefEdit::DropTag(name, expected) => self.drop_tag(name, *expected)?,
            RefEdit::AddConsumer(..) | RefEdit::SetConsumer(..) | RefEdit::DropConsumer(_)
                if self.backup.is_some() =>
            {
                return Err(Error::invalid(
                    "this store is a backup, and has its source's consumers",
                )
                .with_hint("read it by a cursor; any write makes it a store of its own"));
            }
            RefEdit::AddConsumer(id, cursor) => return self.set_cursor(id, **cursor, true),
            RefEdit::SetConsumer(id, cursor) => return self.set_cursor(id, **cursor, false),
            RefEdit::DropConsumer(id) => self.consumers.remove(id)?,
        }
        Ok(true)
    }

    pub(crate) fn track_lives(&mut self) {
        for life in self.branches.values() {
            self.floors
                .lives
                .entry(life.id)
                .or_insert(Floor::at_start(life.from));
        }
    }

    pub(crate) fn begin_cleanup(&mut self, plan: &CleanupPlan) {
        let mut plan = plan.clone();
        // A consumer may have been created, or moved back, since the plan was made.
        for (life, version) in self.consumed_versions() {
            if plan
                .consumed
                .get(&life)
                .is_none_or(|planned| version < *planned)
            {
                plan.lives.remove(&life);
            }
        }
        self.tags.retain(|name, _| !plan.tags.contains(name));
        let tagged = BTreeSet::from_iter(self.tags.values());
        self.floors.begin(&plan, |commit| tagged.contains(&commit));
        // Only a life that has a tombstone ever goes, or one that only a backup had left.
        (self.branches).retain(|_, life| self.floors.lives.contains_key(&life.id));
        (self.leftovers)
            .retain(|name, _| self.tags.contains_key(name) || self.branches.contains_key(name));
    }

    fn add_branch(
        &mut self,
        name: &str,
        id: LifeId,
        state_ref: StateRef,
        cleanups: u64,
    ) -> Result<()> {
        self.require_vacant(name)?;
        self.require_retained(state_ref)?;
        if cleanups != self.floors.cleanups {
            return Err(self.floors.expired(id, "the new branch"));
        }
        let from = Some(state_ref.head);
        self.branches.insert(name.to_owned(), Life { id, from });
        if !self.floors.lives.is_empty() {
            self.floors.lives.insert(id, Floor::at_start(from));
        }
        Ok(())
    }

    fn add_tag(&mut self, name: &str, StateRef { state, head }: StateRef) -> Result<()> {
        self.require_vacant(name)?;
        let expired = || {
            self.floors
                .expired(head.life(), format_args!("commit {head}"))
        };
        self.locate(head).ok_or_else(expired)?;
        let is_first = self.tags.values().all(|tagged| *tagged != head);
        self.tags.insert(name.to_owned(), head);
        if is_first && state.life() == head.life() && self.floors.spans(state) {
            self.floors.read_from(head, state.version());
        }
        Ok(())
    }

    fn drop_tag(&mut self, name: &str, expected: Option<CommitId>) -> Result<()> {
        let commit = self.tag(name).ok_or_else(|| self.no_tag(name))?;
        if expected.is_some_and(|expected| expected != commit) {
            let message = format!("the tag {} names another commit", quoted(name));
            return Err(Error::new(ErrorCode::HeadMoved, message).with_hint("list the tags"));
        }
        self.tags.remove(name);
        Ok(())
    }

    /// The life that a branch name maps to. That life may have a tombstone already.
    pub fn life(&self, branch: &str) -> Option<LifeId> {
        self.branches.get(branch).map(|life| life.id)
    }

    /// The commit that a branch starts at, if its name still maps to this life.
    pub fn fork_point(&self, branch: &str, life: LifeId) -> Option<CommitId> {
        self.branches
            .get(branch)
            .filter(|named| named.id == life)?
            .from
    }

    /// The commit that a tag names.
    pub fn tag(&self, tag: &str) -> Option<CommitId> {
        self.tags.get(tag).copied()
    }

    /// The branches whose names start with `prefix`, by name.
    pub fn branches(&self, prefix: &str) -> Vec<(&str, Life)> {
        starting_with(&self.branches, prefix).collect()
    }

    /// How many branches there are.
    pub fn branch_count(&self) -> usize {
        self.branches.len()
    }

    /// The tags whose names start with `prefix`, by name.
    pub fn tags(&self, prefix: &str) -> Vec<Ref> {
        let tags = starting_with(&self.tags, prefix);
        tags.map(|(name, commit)| Ref::new(name, commit)).collect()
    }

    /// Refuses a name that a branch or a tag has.
    pub fn require_vacant(&self, name: &str) -> Result<()> {
        let kind = match (self.life(name), self.tag(name)) {
            (None, None) => return Ok(()),
            (Some(_), _) => "branch",
            (None, Some(_)) => "tag",
        };
        let message = format!("there is already a {kind} {}", quoted(name));
        Err(Error::new(ErrorCode::AlreadyExists, message)
            .with_hint(format!("choose another name, or delete that {kind} first"))
            .with(kind, name))
    }

    /// The error for a tag that does not exist.
    pub fn no_tag(&self, name: &str) -> Error {
        not_found("tag", name, self.tags.keys())
    }

    /// The error for a branch that does not exist.
    pub fn no_branch(&self, name: &str) -> Error {
        let others = self.branches.keys().filter(|other| *other != name);
        let error = not_found("branch", name, others);
        match self.tag(name) {
            Some(_) => error.with_hint("that is a tag: read it with `snapshot`, or branch from it"),
            None => error,
        }
    }
}

fn starting_with<'a, T: Copy>(
    names: &'a BTreeMap<String, T>,
    prefix: &str,
) -> impl Iterator<Item = (&'a str, T)> {
    let from = names.range(prefix.to_owned()..);
    from.take_while(move |(name, _)| name.starts_with(prefix))
        .map(|(name, target)| (name.as_str(), *target))
}

fn not_found<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    /// Comparing a name with each of a store's many would cost more than the hint is worth.
    const COMPARED: usize = 256;
    let message = format!("there is no {kind} {}", quoted(name));
    Error::new(ErrorCode::NotFound, message)
        .with_hint(suggest(name, known.take(COMPARED).map(String::as_str)))
        .with(kind, name)
}
