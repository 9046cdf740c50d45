//! What handles and actors say to the supervisor.

use std::sync::Arc;

use actix::prelude::*;
use ferryline_protocol::LifeId;

use super::{Caller, Supervisor};
use crate::runtime::actor::{Live, Wake};
use crate::runtime::inbox::Inbox;
use crate::scheduler::{Close, Event, Eviction};

/// Asks for a lease on a branch's actor.
pub struct Find(pub Arc<str>, pub Caller);

impl Message for Find {
    type Result = ();
}

impl Handler<Find> for Supervisor {
    type Result = ();

    fn handle(&mut self, Find(branch, caller): Find, ctx: &mut Context<Self>) {
        self.find(branch, caller, ctx);
    }
}

/// Says that one of a branch's actors is gone. Its successor may be running already.
pub struct Stopped(pub Arc<str>, pub Arc<Inbox>);

impl Message for Stopped {
    type Result = ();
}

impl Handler<Stopped> for Supervisor {
    type Result = ();

    fn handle(&mut self, Stopped(branch, inbox): Stopped, ctx: &mut Context<Self>) {
        self.forget_spent_actor(&branch);
        self.live.retain(|link| !Arc::ptr_eq(&link.inbox, &inbox));
        self.start_ready(ctx);
    }
}

/// Says that this handle has given a name to a new life. An actor of an earlier one may not have
/// met its tombstone yet, and would fail the next write.
pub struct Created(pub Arc<str>, pub LifeId);

impl Message for Created {
    type Result = ();
}

impl Handler<Created> for Supervisor {
    type Result = ();

    fn handle(&mut self, Created(branch, life): Created, _: &mut Context<Self>) {
        if let Some(link) = self.links.get(&branch)
            && (link.inbox.head()).is_none_or(|head| head.projection().life() != life)
        {
            link.inbox.evict(Eviction::Tombstone);
            link.actor.do_send(Wake);
        }
    }
}

/// An event for a branch's actor, which is of no use if there is none.
pub struct Notify(pub Arc<str>, pub Event<Live>);

impl Message for Notify {
    type Result = ();
}

impl Handler<Notify> for Supervisor {
    type Result = ();

    fn handle(&mut self, Notify(branch, event): Notify, _: &mut Context<Self>) {
        if let Some(link) = self.links.get(&branch) {
            link.actor.do_send(event);
        }
    }
}

/// Answered as long as the supervisor takes messages.
pub struct Ping;

impl Message for Ping {
    type Result = ();
}

impl Handler<Ping> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

/// Answered once every actor has drained and stopped.
pub struct Drain;

impl Message for Drain {
    type Result = ();
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.close(Close::AfterUpkeep))
    }
}

/// Sent when the last handle is dropped. Admitted batches finish, and then the threads end.
pub struct Shutdown;

impl Message for Shutdown {
    type Result = ();
}

impl Handler<Shutdown> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Shutdown, ctx: &mut Context<Self>) {
        let drained = self.close(Close::Promptly).into_actor(self);
        ctx.spawn(drained.map(|(), supervisor, _| supervisor.threads.stop()));
    }
}
