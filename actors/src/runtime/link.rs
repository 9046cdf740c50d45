//! A caller's way to one actor.

use std::ops::Deref;
use std::sync::Arc;

use actix::Addr;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::actor::{BranchActor, Wake};
use super::inbox::Inbox;
use super::{QueuedWrite, Reply};
use crate::scheduler::{Event, Question};

pub struct Link {
    pub inbox: Arc<Inbox>,
    pub actor: Addr<BranchActor>,
}

impl Link {
    /// `None` if the actor takes no more calls.
    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        Some(Lease {
            _call: self.inbox.begin_call()?,
            link: self.clone(),
        })
    }

    pub async fn ask(&self, question: Question) -> Reply {
        let (caller, reply) = oneshot::channel();
        self.actor.do_send(Event::Asked(question, caller));
        reply.await.unwrap_or(Reply::Evicted)
    }

    /// Queues a write. Only the arrival that the actor is waiting for sends it a message.
    pub fn enqueue(&self, write: QueuedWrite) {
        if self.inbox.push(write) {
            self.actor.do_send(Wake);
        }
    }
}

/// One call's hold on an actor. A fault still evicts it, but neither idleness nor the cap does.
pub struct Lease {
    link: Arc<Link>,
    _call: TaskTrackerToken,
}

impl Deref for Lease {
    type Target = Arc<Link>;

    fn deref(&self) -> &Arc<Link> {
        &self.link
    }
}
