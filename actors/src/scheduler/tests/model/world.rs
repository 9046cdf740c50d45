//! The store, the cleanup and the requests of two processes. A file is one bit, and so is a write.

use parking_lot::Mutex;
use stateright::{Model, Property};

use super::process::{Input, Output, Schedulers};

const FIRST_FILE: u16 = 1;
/// The bit of the cleanup's fence among the writes.
const FENCE: u8 = 1 << 2;
/// With one commit from the other process and one fence, the third attempt is the last that is needed.
const ATTEMPTS: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Goal {
    /// Reads a counter and writes one more, in its version alone.
    Increment,
    /// Lands a checkpoint, whose file is stored beforehand like that of a large write.
    Stage,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    ReadSet,
    ReadBack,
    /// A cleanup keeps the versions from the checkpoint before its floor on.
    Tail,
    Tombstone,
    Fence,
    PausedWriterGuard,
}

pub struct World {
    goals: [Goal; 2],
    without: Option<Rule>,
    schedulers: Mutex<Schedulers>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Version {
    pub number: usize,
    /// Who has committed, up to here.
    writes: u8,
    pub counter: u8,
    files: u16,
    /// The first version that it needs.
    checkpoint: usize,
    pub is_fenced: bool,
    pub is_tombstone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    /// The scheduler's last word.
    Told(Output),
    Composing(Version),
    Sent(Version),
    /// The slot was found to hold its own version, or another.
    Heard(Version, bool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Process {
    scheduler: usize,
    stage: Stage,
    prepared_at: Version,
    attempt: u8,
    staged: u16,
    /// Whether it read the head within the safety window.
    is_recent: bool,
    /// A conditional PUT that is on its way.
    create: Option<Version>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Cleanup {
    Idle,
    /// These files are older than its cutoff.
    Planning(u16),
    Fencing(u16),
    Tracing(u16),
    Deleting(u16),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct State {
    slots: [Option<Version>; 5],
    /// The slots that have outlived the safety window.
    aged: u8,
    floor: usize,
    files: u16,
    processes: [Process; 2],
    cleanup: Cleanup,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Step(usize),
    /// A publisher takes a lost answer for a failure. By the rules it reads back, or stays in doubt,
    /// which is to take no further step.
    TimeOut(usize),
    LandVersion(usize),
    /// The cleanup's next step, which may be to make this version the floor.
    Clean(usize),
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

    fn holds_write_of(&self, told: Output) -> impl Iterator<Item = bool> {
        let those = (0..2).filter(move |who| self.processes[*who].stage == Stage::Told(told));
        those.map(|who| self.head().writes & 1 << who != 0)
    }
}

impl Version {
    fn next(self, write: u8) -> Self {
        Self {
            number: self.number + 1,
            writes: self.writes | write,
            is_tombstone: false,
            ..self
        }
    }
}

fn bits(set: u16) -> impl Iterator<Item = u16> {
    (0..16)
        .map(|bit| 1 << bit)
        .filter(move |bit| set & bit != 0)
}

impl World {
    pub fn new(goals: [Goal; 2], without: Option<Rule>) -> Self {
        let schedulers = Mutex::new(Schedulers::new(without));
        Self {
            goals,
            without,
            schedulers,
        }
    }

    fn follows(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn tell(&self, me: &mut Process, input: Input) {
        let (scheduler, output) = self.schedulers.lock().step(me.scheduler, input);
        (me.scheduler, me.stage) = (scheduler, Stage::Told(output));
        if matches!(
            output,
            Output::Acknowledged | Output::Refused | Output::InDoubt
        ) {
            // Forgetting what no longer matters keeps the states few.
            (me.scheduler, me.prepared_at, me.is_recent) = (0, Version::default(), false);
            (me.attempt, me.staged) = (0, 0);
        }
    }

    /// Reads the head, as after a lost race.
    fn catch_up(&self, me: &mut Process, goal: Goal, head: Version) {
        me.is_recent = true;
        self.tell(me, Input::Lost((goal, me.prepared_at), head));
    }

    fn step(&self, state: &mut State, who: usize) -> Option<()> {
        let (newest, mut me, goal) = (state.head(), state.processes[who], self.goals[who]);
        let new_file = FIRST_FILE << (1 + who as u8 * ATTEMPTS + me.attempt.min(ATTEMPTS - 1));
        let prepared = (goal, me.prepared_at);
        match me.stage {
            Stage::Told(Output::Probe) => {
                me.is_recent = true;
                self.tell(&mut me, Input::Probed(newest));
            }
            Stage::Told(Output::Prepare(at)) => {
                if goal == Goal::Stage {
                    (me.staged, me.attempt) = (new_file, me.attempt + 1);
                    state.files |= new_file;
                }
                me.prepared_at = at;
                self.tell(&mut me, Input::Sent((goal, at)));
            }
            // Its earlier PUT can only find its slot taken, or freed and forgotten.
            Stage::Told(Output::Publish(_)) if me.create.is_some() => return None,
            Stage::Told(Output::Publish(head)) if !me.is_recent && head != newest => {
                self.catch_up(&mut me, goal, newest)
            }
            Stage::Told(Output::Publish(head)) => {
                (me.stage, me.is_recent) = (Stage::Composing(head), true)
            }
            Stage::Told(_) => return None,
            Stage::Composing(head) => {
                let version = compose(goal, &me, head.next(1 << who));
                (me.stage, me.create) = (Stage::Sent(version), Some(version));
            }
            Stage::Sent(ours) => me.stage = Stage::Heard(ours, state.slots[ours.number]? == ours),
            Stage::Heard(ours, _)
                if !me.is_recent
                    && ours.number < state.floor
                    && self.follows(Rule::PausedWriterGuard) =>
            {
                self.tell(&mut me, Input::InDoubt(prepared));
            }
            Stage::Heard(ours, true) => self.tell(&mut me, Input::Won(prepared, ours)),
            Stage::Heard(_, false) => self.catch_up(&mut me, goal, newest),
        }
        state.processes[who] = me;
        Some(())
    }

    fn clean(&self, state: &mut State, floor: usize) {
        let head = state.head();
        state.cleanup = match state.cleanup {
            Cleanup::Idle => Cleanup::Planning(state.files),
            Cleanup::Planning(old) => {
                state.floor = floor;
                Cleanup::Fencing(old)
            }
            // A tombstone is as good as a fence.
            Cleanup::Fencing(old) if head.is_tombstone => Cleanup::Tracing(old),
            Cleanup::Fencing(old) => {
                // It may land a checkpoint, which lets more slots go.
                let checkpoint = if floor == head.number {
                    head.number + 1
                } else {
                    head.checkpoint
                };
                state.slots[head.number + 1] = Some(Version {
                    is_fenced: true,
                    checkpoint,
                    ..head.next(FENCE)
                });
                Cleanup::Tracing(old)
            }
            Cleanup::Tracing(old) => Cleanup::Deleting(
                state
                    .retained()
                    .fold(old, |old, version| old & !version.files),
            ),
            // The next cleanup begins, and its floor frees more slots.
            Cleanup::Deleting(_) => {
                state.floor = floor;
                state.cleanup
            }
        };
    }
}

fn compose(goal: Goal, me: &Process, next: Version) -> Version {
    let with = |file| next.files & !FIRST_FILE | file;
    match goal {
        Goal::Increment => Version {
            files: with(0),
            counter: me.prepared_at.counter + 1,
            ..next
        },
        Goal::Stage => Version {
            files: with(me.staged),
            checkpoint: next.number,
            ..next
        },
        Goal::Delete => Version {
            is_tombstone: true,
            ..next
        },
    }
}

impl Model for World {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let (scheduler, output) = self.schedulers.lock().step(0, Input::Start);
        let process = Process {
            scheduler,
            stage: Stage::Told(output),
            prepared_at: Version::default(),
            attempt: 0,
            staged: 0,
            is_recent: false,
            create: None,
        };
        let first = Version {
            files: FIRST_FILE,
            ..Version::default()
        };
        vec![State {
            slots: [Some(first), None, None, None, None],
            aged: 0,
            floor: 0,
            files: FIRST_FILE,
            processes: [process; 2],
            cleanup: Cleanup::Idle,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend((0..2).flat_map(|who| [Action::Step(who), Action::LandVersion(who)]));
        actions.extend(
            (0..2)
                .map(Action::TimeOut)
                .filter(|_| !self.follows(Rule::ReadBack)),
        );

        actions.extend(
            state
                .retained()
                .map(|version| Action::Clean(version.number)),
        );
        if let Cleanup::Deleting(garbage) = state.cleanup {
            actions.extend(bits(garbage & state.files).map(Action::DeleteFile));
            let is_aged = |slot: &usize| state.aged & 1 << slot != 0;
            let oldest = state.retained().next().filter(|_| self.follows(Rule::Tail));
            let needed = oldest.map_or(state.floor, |oldest| oldest.checkpoint);
            actions.extend((0..needed).filter(is_aged).map(Action::FreeSlot));
            // It matters only once slots can be freed, and may as well pass then.
            actions.push(Action::WindowPasses);
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Step(who) => self.step(&mut state, who)?,
            Action::TimeOut(who) => {
                let me = &mut state.processes[who];
                matches!(me.stage, Stage::Sent(_)).then_some(())?;
                self.tell(me, Input::Failed((self.goals[who], me.prepared_at)));
            }
            Action::LandVersion(who) => {
                let version = state.processes[who].create.take()?;
                state.slots[version.number].get_or_insert(version);
            }
            Action::Clean(floor) => self.clean(&mut state, floor),
            Action::DeleteFile(file) => state.files &= !file,
            Action::FreeSlot(slot) => {
                (state.slots[slot], state.aged) = (None, state.aged & !(1 << slot))
            }
            Action::WindowPasses => {
                state.aged = (state.slots.iter().flatten())
                    .map(|version| 1 << version.number)
                    .sum();
                state
                    .processes
                    .iter_mut()
                    .for_each(|process| process.is_recent = false);
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("an acknowledged write is present", |_, state: &State| {
                state.holds_write_of(Output::Acknowledged).all(|held| held)
            }),
            Property::always("a refused write is absent", |_, state: &State| {
                state.holds_write_of(Output::Refused).all(|held| !held)
            }),
            Property::always(
                "each version adds one write to the last",
                |_, state: &State| {
                    state
                        .retained()
                        .all(|version| version.writes.count_ones() as usize == version.number)
                },
            ),
            Property::always("no increment is lost", |world: &Self, state: &State| {
                let counts = |who: &usize| {
                    world.goals[*who] == Goal::Increment && state.head().writes & 1 << who != 0
                };
                (0..2).filter(counts).count() == usize::from(state.head().counter)
            }),
            Property::always("retained versions are whole", |_, state: &State| {
                let is_whole = |version: Version| {
                    let is_its_own = |slot: &Option<Version>| {
                        slot.is_some_and(|tail| tail.writes & !version.writes == 0)
                    };
                    version.files & !state.files == 0
                        && state.slots[version.checkpoint..version.number]
                            .iter()
                            .all(is_its_own)
                };
                state.retained().all(is_whole)
            }),
            Property::always("nothing follows a tombstone", |_, state: &State| {
                state
                    .retained()
                    .all(|version| !version.is_tombstone || version == state.head())
            }),
            Property::sometimes("both commit, and cleanup deletes", |_, state: &State| {
                state.holds_write_of(Output::Acknowledged).count() == 2
                    && state.files & FIRST_FILE == 0
            }),
            Property::sometimes("a paused writer fills a freed slot", |_, state: &State| {
                let is_stray = |version: &Version| version.writes & !state.head().writes != 0;
                state.slots.iter().flatten().any(is_stray)
            }),
        ]
    }
}
