//! A backup's registry: its store's names and floors, and all that the backup held before.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use crate::{BackupState, CleanupPlan, Error, ErrorCode, Floor, LifeId, Refs, Result, Stretch};

impl Refs {
    /// What of this store a backup is to copy: nothing that a cleanup of `copy` has let go.
    /// `lives` are the store's.
    pub fn wanted_by(mut self, copy: &Self, lives: impl Iterator<Item = LifeId>) -> Self {
        if copy.floors.cleanups == 0 {
            return self;
        }
        self.list_lives(lives);
        for (life, floor) in &mut self.floors.lives {
            let theirs = copy.floors.of(*life);
            *floor = theirs
                .filter(|theirs| theirs.version > floor.version)
                .unwrap_or(*floor);
        }
        self.floors.cleanups = self.floors.cleanups.max(1);
        self
    }

    /// These names and floors as those of a backup that was `copy` until now. `held` has, for each
    /// life, the last version up to which the backup had them all from its floor on.
    pub fn into_backup(
        mut self,
        copy: Option<Self>,
        held: &BTreeMap<LifeId, u64>,
        now: DateTime<Utc>,
    ) -> Self {
        (self.backup, self.sweeping) = (Some(BackupState::Whole), false);
        if let Some(mut copy) = copy {
            self.backups = copy.backups + 1;
            self.keep_names(&copy, now);
            copy.list_lives(held.keys().copied());
            self.keep_history(copy, held);
        }
        self
    }

    /// Before its first cleanup a store retains every life without listing it.
    fn list_lives(&mut self, lives: impl Iterator<Item = LifeId>) {
        if self.floors.cleanups == 0 {
            self.track_lives();
            lives.for_each(|life| {
                _ = self
                    .floors
                    .lives
                    .entry(life)
                    .or_insert(Floor::at_start(None))
            });
        }
    }

    /// One whose name has passed to something else gets its id after an `@`.
    fn keep_names(&mut self, copy: &Self, now: DateTime<Utc>) {
        let free_name = |refs: &mut Self, name: &String, id: String| {
            let since = copy.leftovers.get(name).copied().unwrap_or(now);
            let name = refs
                .require_vacant(name)
                .map_or_else(|_| format!("{name}@{id}"), |()| name.clone());
            refs.leftovers.insert(name.clone(), since);
            name
        };
        for (name, life) in &copy.branches {
            if self.life(name) != Some(life.id) {
                let name = free_name(self, name, life.id.to_string());
                self.branches.insert(name, *life);
            }
        }
        for (name, commit) in &copy.tags {
            if self.tag(name) != Some(*commit) {
                let name = free_name(self, name, commit.to_string());
                self.tags.insert(name, *commit);
            }
        }
    }

    fn keep_history(&mut self, copy: Self, held: &BTreeMap<LifeId, u64>) {
        let floors = &mut self.floors;
        for (commit, version) in copy.floors.moved {
            floors.read_from(commit, version);
        }
        if floors.cleanups == 0 {
            return;
        }
        floors.cleanups = floors.cleanups.max(copy.floors.cleanups);
        let own = copy.floors.lives.into_iter().filter_map(|(life, floor)| {
            let last = *held.get(&life)?;
            Some(Stretch { life, floor, last })
        });
        let mut stretches = Vec::from_iter(own.chain(copy.floors.stretches));
        stretches.append(&mut floors.stretches);
        stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.last));
        for stretch in stretches {
            // The lowest start of this life so far, since the later stretches have come first.
            let above = (floors
                .stretches
                .iter_mut()
                .rfind(|other| other.life == stretch.life))
            .map(|other| &mut other.floor)
            .unwrap_or_else(|| floors.lives.entry(stretch.life).or_insert(stretch.floor));
            if stretch.last + 1 < above.version {
                floors.stretches.push(stretch);
            } else if stretch.floor.version < above.version {
                *above = stretch.floor;
            }
        }
    }

    /// With no writer to fence, it is enough that no backup runs beside it.
    pub(crate) fn begin_backup_cleanup(&mut self, plan: &CleanupPlan, backups: u64) -> Result<()> {
        if self.backup != Some(BackupState::Whole) || self.backups != backups {
            let message =
                "a backup to this store is under way or was interrupted, or it has just changed";
            return Err(Error::new(ErrorCode::Conflict, message).with_hint(
                "nothing was removed; let the backup finish, or run it again, and then clean up",
            ));
        }
        self.list_lives(std::iter::empty());
        self.begin_cleanup(plan);
        self.sweeping = true;
        Ok(())
    }
}
