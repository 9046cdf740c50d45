//! The branch actor. It feeds the [`Scheduler`] and carries out its effects, and decides nothing.
//!
//! It never blocks. Whatever touches storage is one of the [`tasks`], which run on the I/O runtime
//! and come back as events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use ferryline_engine::telemetry::*;
use ferryline_engine::{Batch, Engine, Snapshot, Turns, Upkeep, unindexed_rows};
use ferryline_protocol::{Projection, Publisher};
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use super::activity::Activity;
use super::compactions::Compactions;
use super::inbox::Inbox;
use super::supervisor::Stopped;
use super::{ForwardedWrite, QueuedWrite, Reply, forwarded, now, tasks};
use crate::peers::Peers;
use crate::scheduler::{self, Effect, Event, Eviction, Scheduler, TurnStep};

/// The longest that a queued write can outstay its deadline.
const TICK: Duration = Duration::from_secs(1);

/// What the scheduler holds in production.
pub struct Live;

impl scheduler::Types for Live {
    type State = Snapshot;
    type Write = QueuedWrite;
    type Forward = ForwardedWrite;
    type Caller = oneshot::Sender<Reply>;
    type Job = Arc<Upkeep>;
}

impl scheduler::State for Snapshot {
    fn projection(&self) -> &Arc<Projection> {
        self.projection()
    }
}

/// What the supervisor gives an actor.
pub struct Setup {
    pub branch: Arc<str>,
    pub engine: Arc<Engine>,
    pub peers: Arc<Peers>,
    pub inbox: Arc<Inbox>,
    pub activity: Arc<Activity>,
    pub supervisor: Recipient<Stopped>,
    pub _running: TaskTrackerToken,
}

pub struct BranchActor {
    scheduler: Scheduler<Live>,
    compactions: Compactions,
    /// Absent until the life is known.
    turns: Option<Arc<Turns>>,
    alarm: Option<SpawnHandle>,
    /// Puts the branch in every line that its work logs, at any level that is logged by default.
    span: Span,
    counted: Share,
    logged_keys: Share,
    tail_bytes: Share,
    unindexed_rows: Share,
    /// Last, so that the supervisor's wait for this actor ends after its callers are answered.
    setup: Setup,
}

impl BranchActor {
    pub fn new(setup: Setup) -> Self {
        Self {
            scheduler: Scheduler::new(
                setup.engine.settings.clone(),
                setup.peers.own().cloned(),
                now(),
            ),
            compactions: Compactions::default(),
            turns: None,
            alarm: None,
            span: tracing::warn_span!(parent: None, "actor", branch = ?setup.branch),
            counted: Share::of(metrics::gauge!(ACTORS), 1),
            logged_keys: Share::of(metrics::gauge!(HORIZON_KEYS), 0),
            tail_bytes: Share::of(metrics::gauge!(TAIL_BYTES), 0),
            unindexed_rows: Share::of(metrics::gauge!(UNINDEXED_ROWS), 0),
            setup,
        }
    }

    /// Gives the scheduler an event, after whatever else has happened since its last step.
    fn step(&mut self, event: Option<Event<Live>>, ctx: &mut Context<Self>) {
        let _span = self.span.clone().entered();
        if let Some(alarm) = self.alarm.take() {
            ctx.cancel_future(alarm);
        }
        let inbox = &self.setup.inbox;
        let activity = std::iter::once_with(|| Event::Activity {
            has_writers: inbox.has_writers(),
            is_compacting: self.compactions.is_running(),
        });
        let evicted = inbox.is_evicted().then_some(Event::Evicted);
        let events = inbox.drain().map(Event::Arrived).chain(activity);
        for effect in self
            .scheduler
            .step(events.chain(evicted).chain(event), now())
        {
            self.carry_out(effect, ctx);
        }
    }

    fn carry_out(&mut self, effect: Effect<Live>, ctx: &mut Context<Self>) {
        let Setup {
            branch,
            engine,
            peers,
            inbox,
            activity,
            ..
        } = &self.setup;
        match effect {
            Effect::Answer(write, reply) => write.reply(counted(reply)),
            Effect::Tell(caller, reply) => drop(caller.send(counted(reply))),
            Effect::Return(mut write, reply) => {
                inbox.note_commit();
                write.reply(reply);
            }
            Effect::Send {
                peer,
                life,
                hint,
                request,
            } => forwarded::send(
                peers,
                peer,
                (branch.clone(), life, hint),
                request,
                ctx.address(),
            ),
            Effect::Search(head, writes) => {
                let searching = forwarded::search(head, &writes);
                self.spawn(ctx, searching, |_, found| {
                    Some(forwarded::searched(writes, found))
                });
            }
            Effect::Expose(seen, route) => {
                self.tail_bytes
                    .set(seen.state.projection().backlog().bytes as usize);
                inbox.set_head(Some((seen, route)));
                self.logged_keys.set(self.scheduler.logged_keys());
            }
            Effect::Probe(head, through) => {
                let probing = tasks::probe(engine.clone(), branch.clone(), head, through);
                self.spawn(ctx, probing, |actor, found| {
                    Some(tasks::probed(&actor.setup.activity, found))
                });
            }
            Effect::Publish {
                head,
                writes,
                jobs,
                publisher,
                is_cut_by_author,
            } => {
                if is_cut_by_author {
                    metrics::counter!(AUTHOR_CUTS).increment(1);
                }
                self.publish(head, writes, (jobs, publisher), ctx);
            }
            Effect::Committed(head) => self.note_commit(&head),
            Effect::Compact { before, after } => {
                for job in self.compactions.plan(&before, &after) {
                    let running = job.clone().run();
                    self.spawn(ctx, running, move |actor, done| {
                        actor
                            .compactions
                            .finished(&job, done, &actor.setup.activity)
                            .map(Event::Compacted)
                    });
                }
            }
            Effect::Checkpoint(head) => {
                let cutting = tasks::checkpoint(activity.clone(), head);
                self.spawn(ctx, cutting, |_, cut| {
                    Some(Event::Checkpointed(cut.flatten()))
                });
            }
            Effect::JobsEnded(jobs, outcome) => self.compactions.ended(&jobs, outcome),
            Effect::UpdateIndex(head) => {
                let building = tasks::update_index(activity.clone(), head);
                self.spawn(ctx, building, |_, built| {
                    Some(Event::IndexUpdated(built.flatten()))
                });
            }
            Effect::Turn(step, head) => self.take_turn_step(step, head, ctx),
            Effect::Sleep { arrivals, until } => self.sleep(arrivals, until, ctx),
            Effect::Retire(reason) => inbox.retire(reason),
            Effect::Evict(reason) => drop(inbox.evict(reason)),
            Effect::Stop => ctx.stop(),
        }
    }

    fn publish(
        &mut self,
        head: Snapshot,
        mut writes: Vec<QueuedWrite>,
        (upkeep, publisher): (Vec<Arc<Upkeep>>, Option<Publisher>),
        ctx: &mut Context<Self>,
    ) {
        let (id, started, queue_wait) = (
            head.next_commit_id(),
            now(),
            metrics::histogram!(QUEUE_WAIT),
        );
        for write in &mut writes {
            write.in_commit = Some(id);
            queue_wait.record(started - write.arrived);
        }
        let entries = writes.iter().map(|write| write.entry.clone()).collect();
        let publishing = tasks::publish(
            self.setup.peers.clone(),
            head,
            Batch {
                id,
                entries,
                upkeep,
                publisher,
            },
        );
        self.spawn(ctx, publishing, move |_, outcome| {
            metrics::histogram!(PUBLISH_DURATION).record(now() - started);
            let outcome = outcome.unwrap_or_else(|| tasks::panicked(id));
            // A write keeps `in_commit` while it may be committed, so a crash reports it in doubt.
            if tasks::rules_out_the_commit(&outcome) {
                writes.iter_mut().for_each(|write| write.in_commit = None);
            }
            Some(Event::Published(writes, outcome))
        });
    }

    fn note_commit(&mut self, head: &Snapshot) {
        self.setup.inbox.note_commit();
        self.turns.iter().for_each(|turns| turns.won());
        self.unindexed_rows.set(unindexed_rows(head) as usize);
    }

    fn take_turn_step(&mut self, step: TurnStep, head: Snapshot, ctx: &mut Context<Self>) {
        if let TurnStep::Wait(_) = step {
            self.setup
                .peers
                .note_turn(&self.setup.branch, self.scheduler.publisher_out_of_reach());
        }
        let of_the_life = || Arc::new(self.setup.engine.turns(head.projection().life()));
        let turns = self.turns.get_or_insert_with(of_the_life).clone();
        self.spawn(
            ctx,
            tasks::take_turn_step(turns.clone(), step, head),
            move |_, outcome| {
                let ((is_anothers, found), is_held) =
                    (outcome.unwrap_or_default(), turns.is_held());
                Some(Event::TurnStepEnded {
                    is_held,
                    is_anothers,
                    found,
                })
            },
        );
    }

    fn sleep(&mut self, arrivals: usize, until: Option<Instant>, ctx: &mut Context<Self>) {
        if !self.setup.inbox.wake_after(arrivals) {
            ctx.address().do_send(Wake);
        } else if let Some(until) = until {
            let wait = until.saturating_duration_since(now());
            self.alarm = Some(ctx.run_later(wait, |actor, ctx| {
                actor.alarm = None;
                actor.step(None, ctx);
            }));
        }
    }

    /// Runs `work` on the I/O runtime, and steps with the event that `then` makes of its result.
    /// That is `None` after a panic.
    fn spawn<T: Send + 'static>(
        &self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, Option<T>) -> Option<Event<Live>> + 'static,
    ) {
        let task = self.setup.engine.runtimes.start(work);
        ctx.spawn(task.into_actor(self).map(|result, actor, ctx| {
            let event = actor.span.clone().in_scope(|| then(actor, result.ok()));
            actor.step(event, ctx);
        }));
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let (is_in_use, last_call) = self.setup.inbox.usage();
        if !is_in_use && last_call.elapsed() >= self.setup.engine.settings.idle_timeout {
            self.setup.inbox.retire(Eviction::Idle);
        }
        self.step(Some(Event::Tick), ctx);
    }
}

fn counted(reply: Reply) -> Reply {
    if let Reply::Refused { why, is_reserved } = &reply {
        metrics::counter!(REFUSALS, "reason" => why.as_str()).increment(1);
        metrics::counter!(RESERVATIONS).increment((*is_reserved).into());
    }
    reply
}

impl Actor for BranchActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let settings = &self.setup.engine.settings;
        let shortest = settings.write_timeout.min(settings.idle_timeout);
        ctx.run_interval(TICK.min(shortest / 4), Self::tick);
        let inbox = self.setup.inbox.clone();
        let retired = async move { inbox.retired().await }.into_actor(self);
        ctx.spawn(retired.map(|reason, actor, ctx| actor.step(Some(Event::Retired(reason)), ctx)));
    }
}

/// Unlike `Actor::stopped`, this runs after a panic too.
impl Drop for BranchActor {
    fn drop(&mut self) {
        let Setup {
            branch,
            inbox,
            supervisor,
            ..
        } = &self.setup;
        let reason = inbox.evict(Eviction::Panic).as_str();
        tracing::debug!(?branch, reason, "the actor stops");
        metrics::counter!(EVICTIONS, "reason" => reason).increment(1);
        // Before the supervisor is told, so that the gauge never shows more than the cap.
        self.counted.set(0);
        supervisor.do_send(Stopped(branch.clone(), inbox.clone()));
    }
}

/// Says that there may be something in the inbox.
pub struct Wake;

impl Message for Wake {
    type Result = ();
}

impl Handler<Wake> for BranchActor {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.step(None, ctx);
    }
}

impl Message for Event<Live> {
    type Result = ();
}

impl Handler<Event<Live>> for BranchActor {
    type Result = ();

    fn handle(&mut self, event: Event<Live>, ctx: &mut Context<Self>) {
        self.step(Some(event), ctx);
    }
}
