//! Changing the registry. It uses group commit like a branch: all waiting edits become one version.

use std::sync::Arc;
use std::time::Duration;

use ferryline_protocol::{Contention, ErrorCode, RefEdit};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{FORMAT, Registry, RegistryVersion, slots};
use crate::error::{Error, Result};
use crate::resources::clock::Moment;
use crate::store::storage::Outcome;
use crate::store::turns::Turns;
use crate::telemetry::{LOST_RACES, QUEUE_ENTRIES, Share};

/// Every version lists every name.
const MAX_BYTES: usize = 32 << 20;

type Waiting = (RefEdit, oneshot::Sender<Result<()>>);

pub(super) struct Editor {
    waiting: Mutex<Vec<Waiting>>,
    /// Held by whoever is publishing.
    turns: tokio::sync::Mutex<(Turns, Contention)>,
    io: Handle,
}

impl Editor {
    pub fn new(turns: Turns, io: Handle) -> Self {
        Self {
            waiting: Mutex::default(),
            turns: (turns, Contention::new(Instant::now().into_std())).into(),
            io,
        }
    }

    /// Returns whether the edit is the first of its batch, which then needs a publisher.
    fn join(&self, edit: Waiting, limit: usize) -> Result<bool> {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= limit {
            let message = format!("{limit} changes to branches and tags are waiting already");
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        waiting.push(edit);
        Ok(waiting.len() == 1)
    }
}

impl Registry {
    /// Makes one change to the names. Once its publication has begun, it goes on without this future.
    pub async fn edit(self: &Arc<Self>, edit: RefEdit) -> Result<()> {
        let (caller, answer) = oneshot::channel();
        let _counted = Share::of(metrics::gauge!(QUEUE_ENTRIES), 1);
        if self
            .editor
            .join((edit, caller), self.settings.max_queue_entries)?
        {
            self.editor.io.spawn(self.clone().publish_waiting_edits());
        }
        (answer.await).unwrap_or_else(|_| Err(in_doubt("its publisher stopped")))
    }

    async fn publish_waiting_edits(self: Arc<Self>) {
        let editor = &self.editor;
        let (turns, contention) = &mut *editor.turns.lock().await;
        let mut waiting = std::mem::take(&mut *editor.waiting.lock());
        waiting.retain(|(_, caller)| !caller.is_closed());
        let (edits, callers): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        if edits.is_empty() {
            return;
        }
        let answers = self.publish_edits(&edits, turns, contention).await;
        let answers = answers.unwrap_or_else(|error| vec![Err(error); edits.len()]);
        if editor.waiting.lock().is_empty() {
            turns.give_up().await;
        }
        for (caller, answer) in callers.into_iter().zip(answers) {
            drop(caller.send(answer));
        }
    }

    async fn publish_edits(
        &self,
        edits: &[RefEdit],
        turns: &Turns,
        contention: &mut Contention,
    ) -> Result<Vec<Result<()>>> {
        self.storage.require_create_if_absent().await?;
        let deadline = Instant::now() + self.settings.write_timeout;
        let (interval, now) = (self.settings.turn_look_interval, || {
            Instant::now().into_std()
        });
        let mut must_wait = contention.take_look(interval, now()) && turns.look().await;
        while Instant::now() < deadline {
            if must_wait {
                contention.waited();
                turns.wait(Duration::ZERO).await;
            }
            if let Some(answers) = self.try_edits(edits).await? {
                turns.won();
                contention.won(now());
                return Ok(answers);
            }
            metrics::counter!(LOST_RACES).increment(1);
            must_wait = contention.lost();
        }
        let message = "other processes kept changing the branches and tags until the deadline";
        Err(Error::new(ErrorCode::Overloaded, message))
    }

    /// Each edit's answer, or `None` after a lost race.
    async fn try_edits(&self, edits: &[RefEdit]) -> Result<Option<Vec<Result<()>>>> {
        let asked = self.clock.moment();
        let current = self.current().await?;
        let mut next = RegistryVersion {
            number: current.number + 1,
            format: FORMAT,
            refs: current.refs.clone(),
        };
        let changed: Vec<_> = edits.iter().map(|edit| next.refs.apply(edit)).collect();
        let upgrades =
            current.format < FORMAT && edits.iter().any(|edit| matches!(edit, RefEdit::Upgrade));
        if (upgrades || changed.contains(&Ok(true)))
            && !self.create_version(next, edits, asked).await?
        {
            return Ok(None);
        }
        Ok(Some(
            changed.into_iter().map(|c| Ok(c.map(drop)?)).collect(),
        ))
    }

    async fn create_version(
        &self,
        next: RegistryVersion,
        edits: &[RefEdit],
        was_empty: Moment,
    ) -> Result<bool> {
        let bytes = next.encode(self.random.next())?;
        let adds = |edit: &RefEdit| matches!(edit, RefEdit::AddBranch(..) | RefEdit::AddTag(..));
        if bytes.len() > MAX_BYTES && edits.iter().any(adds) {
            let message = format!(
                "the names of branches and tags fill {} MiB",
                MAX_BYTES >> 20
            );
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("delete some"));
        }
        let (slots, patience) = (slots(&self.storage), self.settings.publish_timeout);
        match slots.create(next.number, bytes, patience).await? {
            Outcome::Won => {}
            Outcome::Lost(_) => return Ok(false),
            Outcome::Unknown(cause) => return Err(in_doubt(cause)),
        }
        if !self.is_recent(was_empty) {
            let newest = RegistryVersion::newest(&self.storage)
                .await
                .map_err(in_doubt)?;
            if newest.is_none_or(|newest| newest.refs.floors.oldest_registry > next.number) {
                return Err(in_doubt(
                    "this process was paused while cleanup passed its place",
                ));
            }
        }
        self.learn(Arc::new(next), was_empty);
        Ok(true)
    }
}

fn in_doubt(cause: impl std::fmt::Display) -> Error {
    let message = format!("the name may or may not have been changed: {cause}");
    Error::new(ErrorCode::InDoubt, message)
        .with_hint("try again: `already_exists` or `not_found` then means that it was")
}
