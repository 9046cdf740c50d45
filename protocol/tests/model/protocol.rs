//! The protocol as a state machine. A file is one bit, and so is a write.

use stateright::{Model, Property};

const COLLECTOR: usize = 2;
const FIRST_FILE: u16 = 1;
/// With one commit from each of the others, the third attempt is the last that is needed.
const ATTEMPTS: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Goal {
    /// A write whose file leaves together with its version.
    Carry,
    /// A write whose file is stored before it is admitted.
    Stage,
    Delete,
    Fence,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    ReadBack,
    Completion,
    Tombstone,
    Fence,
    PausedWriterGuard,
}

pub struct Protocol {
    pub goals: [Goal; 2],
    pub without: Option<Rule>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Version {
    number: usize,
    /// Who has committed, up to here.
    writes: u8,
    files: u16,
    carried: u16,
    is_fenced: bool,
    is_tombstone: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Stage {
    #[default]
    Reading,
    Completing(Version),
    Sent(Version),
    /// The slot was found to hold its own version, or another.
    Heard(Version, bool),
    Acknowledged,
    Refused,
    InDoubt,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Publisher {
    stage: Stage,
    attempt: u8,
    /// Its file, and whether the branch was fenced before that was stored.
    staged: Option<(u16, bool)>,
    /// Whether it read the head within the safety window.
    is_recent: bool,
    /// A conditional PUT that is on its way.
    create: Option<Version>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Cleanup {
    #[default]
    Idle,
    /// These files are older than its cutoff.
    Planning(u16),
    Fencing(u16),
    Deleting(u16),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State {
    slots: [Option<Version>; 5],
    /// The slots that have outlived the safety window.
    aged: u8,
    floor: usize,
    files: u16,
    files_on_their_way: u16,
    publishers: [Publisher; 3],
    cleanup: Cleanup,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Step(usize),
    /// A publisher takes a lost answer for a failure. By the rules it reads back, or stays in doubt,
    /// which is to take no further step.
    TimeOut(usize),
    LandVersion(usize),
    LandFile(u16),
    /// The collector's next step, which may be to make this version the floor.
    Collect(usize),
    DeleteFile(u16),
    FreeSlot(usize),
    WindowPasses,
}

impl State {
    fn retained(&self) -> impl Iterator<Item = Version> {
        self.slots[self.floor..].iter().map_while(|slot| *slot)
    }

    fn head(&self) -> Version {
        self.retained().last().expect("the floor is never freed")
    }

    fn holds_write_of(&self, stage: Stage) -> impl Iterator<Item = bool> {
        (0..COLLECTOR)
            .filter(move |who| self.publishers[*who].stage == stage)
            .map(|who| self.head().writes & 1 << who != 0)
    }
}

fn bits(set: u16) -> impl Iterator<Item = u16> {
    (0..16)
        .map(|bit| 1 << bit)
        .filter(move |bit| set & bit != 0)
}

impl Protocol {
    fn follows(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn goal(&self, who: usize) -> Goal {
        self.goals.get(who).copied().unwrap_or(Goal::Fence)
    }

    fn step(&self, state: &mut State, who: usize) -> Option<()> {
        let (head, mut me) = (state.head(), state.publishers[who]);
        let new_file = FIRST_FILE << (1 + who as u8 * ATTEMPTS + me.attempt.min(ATTEMPTS - 1));
        let is_unstaged = me.staged.is_none_or(|(_, was_fenced)| {
            was_fenced != head.is_fenced && self.follows(Rule::Fence)
        });
        me.stage = match me.stage {
            Stage::Reading if head.is_tombstone && self.follows(Rule::Tombstone) => Stage::Refused,
            Stage::Reading if self.goal(who) == Goal::Stage && is_unstaged => {
                (me.staged, me.attempt) = (Some((new_file, head.is_fenced)), me.attempt + 1);
                state.files |= new_file;
                Stage::Reading
            }
            // Its earlier PUT can only find its slot taken, or freed and forgotten.
            Stage::Reading if me.create.is_some() => return None,
            Stage::Reading => {
                me.is_recent = true;
                Stage::Completing(head)
            }
            Stage::Completing(head) => {
                state.files |= if self.follows(Rule::Completion) {
                    head.carried
                } else {
                    0
                };
                let version = self.compose(who, head, me.staged.map_or(new_file, |(file, _)| file));
                state.files_on_their_way |= version.carried;
                (me.create, me.attempt) =
                    (Some(version), me.attempt + u8::from(version.carried != 0));
                Stage::Sent(version)
            }
            Stage::Sent(ours) => Stage::Heard(ours, state.slots[ours.number]? == ours),
            Stage::Heard(ours, _)
                if !me.is_recent
                    && ours.number < state.floor
                    && self.follows(Rule::PausedWriterGuard) =>
            {
                Stage::InDoubt
            }
            Stage::Heard(_, true) => Stage::Acknowledged,
            Stage::Heard(_, false) => Stage::Reading,
            Stage::Acknowledged | Stage::Refused | Stage::InDoubt => return None,
        };
        // Forgetting what no longer matters keeps the states few.
        me.is_recent &= matches!(
            me.stage,
            Stage::Completing(_) | Stage::Sent(_) | Stage::Heard(..)
        );
        state.publishers[who] = me;
        Some(())
    }

    fn compose(&self, who: usize, head: Version, file: u16) -> Version {
        let next = Version {
            number: head.number + 1,
            writes: head.writes | 1 << who,
            carried: 0,
            is_tombstone: false,
            ..head
        };
        let files = head.files & !FIRST_FILE | file;
        match self.goal(who) {
            Goal::Carry => Version {
                files,
                carried: file,
                ..next
            },
            Goal::Stage => Version { files, ..next },
            Goal::Delete => Version {
                is_tombstone: true,
                ..next
            },
            Goal::Fence => Version {
                is_fenced: true,
                ..next
            },
        }
    }

    fn collect(state: &mut State, floor: usize) -> Option<()> {
        // A tombstone is as good as a fence.
        let is_fenced = matches!(
            state.publishers[COLLECTOR].stage,
            Stage::Acknowledged | Stage::Refused
        );
        state.cleanup = match state.cleanup {
            Cleanup::Idle => Cleanup::Planning(state.files),
            Cleanup::Planning(old) => {
                state.floor = floor;
                Cleanup::Fencing(old)
            }
            Cleanup::Fencing(old) if is_fenced => Cleanup::Deleting(
                state
                    .retained()
                    .fold(old, |old, version| old & !version.files),
            ),
            // The next cleanup begins, and its floor frees more slots.
            Cleanup::Deleting(_) => {
                state.floor = floor;
                state.cleanup
            }
            Cleanup::Fencing(_) => return None,
        };
        Some(())
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut state = State {
            files: FIRST_FILE,
            ..State::default()
        };
        state.slots[0] = Some(Version {
            files: FIRST_FILE,
            ..Version::default()
        });
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let publishers = COLLECTOR + usize::from(matches!(state.cleanup, Cleanup::Fencing(_)));
        actions.extend((0..publishers).flat_map(|who| {
            [
                Action::Step(who),
                Action::TimeOut(who),
                Action::LandVersion(who),
            ]
        }));
        actions.extend(bits(state.files_on_their_way).map(Action::LandFile));
        actions.extend(
            state
                .retained()
                .map(|version| Action::Collect(version.number)),
        );
        if let Cleanup::Deleting(garbage) = state.cleanup {
            actions.extend(bits(garbage & state.files).map(Action::DeleteFile));
            actions.extend(
                (0..state.floor)
                    .filter(|slot| state.aged & 1 << slot != 0)
                    .map(Action::FreeSlot),
            );
        }
        actions.push(Action::WindowPasses);
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Step(who) => self.step(&mut state, who)?,
            Action::TimeOut(who) => {
                let stage = &mut state.publishers[who].stage;
                let misjudges = !self.follows(Rule::ReadBack) && who != COLLECTOR;
                *stage =
                    (misjudges && matches!(stage, Stage::Sent(_))).then_some(Stage::Refused)?;
            }
            Action::LandVersion(who) => {
                let version = state.publishers[who].create.take()?;
                state.slots[version.number].get_or_insert(version);
            }
            Action::LandFile(file) => {
                (state.files, state.files_on_their_way) =
                    (state.files | file, state.files_on_their_way & !file)
            }
            Action::Collect(floor) => Self::collect(&mut state, floor)?,
            Action::DeleteFile(file) => state.files &= !file,
            Action::FreeSlot(slot) => {
                (state.slots[slot], state.aged) = (None, state.aged & !(1 << slot))
            }
            Action::WindowPasses => {
                // It matters only once slots can be freed, and may as well pass then.
                matches!(state.cleanup, Cleanup::Deleting(_)).then_some(())?;
                state.aged = state
                    .slots
                    .iter()
                    .flatten()
                    .map(|version| 1 << version.number)
                    .sum();
                state
                    .publishers
                    .iter_mut()
                    .for_each(|publisher| publisher.is_recent = false);
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("an acknowledged write is present", |_, state: &State| {
                state.holds_write_of(Stage::Acknowledged).all(|held| held)
            }),
            Property::always("a refused write is absent", |_, state: &State| {
                state.holds_write_of(Stage::Refused).all(|held| !held)
            }),
            Property::always(
                "each version adds one write to the last",
                |_, state: &State| {
                    state
                        .retained()
                        .all(|version| version.writes.count_ones() as usize == version.number)
                },
            ),
            Property::always("retained versions are whole", |_, state: &State| {
                let readable = |version: Version| {
                    state.files
                        | if version == state.head() {
                            version.carried
                        } else {
                            0
                        }
                };
                state
                    .retained()
                    .all(|version| version.files & !readable(version) == 0)
            }),
            Property::always("nothing follows a tombstone", |_, state: &State| {
                state
                    .retained()
                    .all(|version| !version.is_tombstone || version == state.head())
            }),
            Property::sometimes("both commit, and cleanup deletes", |_, state: &State| {
                state.holds_write_of(Stage::Acknowledged).count() == 2
                    && state.files & FIRST_FILE == 0
            }),
            Property::sometimes("a paused writer fills a freed slot", |_, state: &State| {
                let is_stray = |version: &Version| version.writes & !state.head().writes != 0;
                state.slots.iter().flatten().any(is_stray)
            }),
        ]
    }
}
