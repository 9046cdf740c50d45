//! A write that another process has forwarded. It is admitted like any other, and never sent on.

use std::sync::Arc;

use ferryline_engine::{Change, Payload, Result, WritePlan};
use ferryline_protocol::{Hint, LifeId, Peer, Receipt, Refusal, Ticket};

use super::{Submission, Try, require_life};
use crate::peers::wire::{Answer, WriteCall};
use crate::runtime::{BranchClient, Lease, Link, Origin, Reply, now};
use crate::scheduler::{Event, Fate, Question};

/// What comes with a forwarded write.
pub struct ForwardedCall {
    pub sender: Option<Arc<Peer>>,
    pub life: LifeId,
    pub hint: Hint,
    pub call: WriteCall,
}

pub async fn host_write(
    branch: &BranchClient,
    forwarded: ForwardedCall,
    payload: Payload,
) -> Answer {
    let ForwardedCall {
        sender,
        life,
        hint,
        call,
    } = forwarded;
    let ticket = Ticket {
        life,
        after: hint.version,
        nonce: call.nonce,
    };
    let (engine, mut submission) = (
        &branch.runtime.engine,
        Submission::new(branch, None, Some(life)),
    );
    let attempt = &mut submission.attempt;
    attempt.sequence = call.place.unwrap_or(attempt.sequence);
    attempt.deadline = now()
        .checked_add(call.time_left)
        .unwrap_or(attempt.deadline);
    (attempt.refusals, submission.origin) =
        (call.refusals.min(u16::MAX.into()), Origin::Peer(sender));
    // An entry was prepared by its sender, which has timed that and moved the deadline.
    if payload.is_an_entry {
        (attempt.preparation, submission.extends_deadline) =
            (call.preparation.min(engine.settings.write_timeout), false);
    }
    let mut retries = engine.cleanup_retries();
    let fate = match submission.host(ticket, hint, &payload).await {
        Ok(fate) => fate,
        Err(error) => match retries.allow(error).await {
            Ok(()) => Fate::Returned,
            Err(error) => Fate::Answered(Err(error.into_public())),
        },
    };
    if let Fate::Answered(outcome) = &fate {
        branch.activity().note_outcome(outcome.as_ref().map(drop));
    }
    let permit = submission.permit.as_ref();
    permit
        .filter(|_| matches!(fate, Fate::Refused { .. }))
        .into_iter()
        .for_each(|permit| permit.leave_reserved());
    let mut hint = permit
        .map(|permit| hint_for(permit.link(), life))
        .unwrap_or_default();
    // The actor may have stopped by now, and the sender must still learn that its head lacks the write.
    if let Fate::Answered(Ok(receipt)) = &fate
        && receipt.commit.life() == life
    {
        hint.version = hint.version.max(receipt.commit.version());
    }
    Answer {
        hint,
        place: Some(submission.attempt.sequence),
        fate,
    }
}

fn hint_for(link: &Link, life: LifeId) -> Hint {
    let is_of_the_life = (link.inbox.head()).is_some_and(|head| head.projection().life() == life);
    if is_of_the_life {
        link.inbox.route().hint
    } else {
        Hint::default()
    }
}

/// A branch's actor, once it knows what a peer has told it.
pub async fn lease_after(branch: &BranchClient, life: LifeId, hint: Hint) -> Result<Lease> {
    let lease = branch.lease().await?;
    lease.ask(Question::AnyState).await;
    match learn(&lease, life, hint).await {
        Reply::State(head) => require_life(head, life).map(|_| lease),
        Reply::Failed(error) => Err(error.into()),
        _ => Err(branch.keeps_stopping()),
    }
}

async fn learn(link: &Link, life: LifeId, hint: Hint) -> Reply {
    link.actor.do_send(Event::Learned(life, hint));
    link.ask(Question::AnyState).await
}

impl Submission<'_> {
    async fn host(&mut self, ticket: Ticket, hint: Hint, payload: &Payload) -> Result<Fate> {
        let request = (!payload.is_an_entry)
            .then(|| payload.to_request(ticket))
            .transpose()?;
        let mut plan = request.map(WritePlan::from);
        if let Some(plan) = &plan {
            plan.terms().check()?;
            self.key = plan.terms().request_key();
        }
        loop {
            let tried = self
                .try_for_peer(ticket, &hint, plan.as_mut(), payload)
                .await?;
            match (tried, self.last_failure.take()) {
                (Try::Done(receipt), _) => return Ok(Fate::Answered(Ok(receipt))),
                (_, Some(Fate::Returned)) => return Ok(Fate::Returned),
                (_, Some(refused)) if plan.is_none() => return Ok(refused),
                _ => {}
            }
        }
    }

    async fn try_for_peer(
        &mut self,
        ticket: Ticket,
        hint: &Hint,
        plan: Option<&mut WritePlan>,
        payload: &Payload,
    ) -> Result<Try<Receipt>> {
        let mut head = self.capture().await?;
        let permit = self.permit()?.clone();
        let link = permit.link();
        if link.inbox.forwards_and_lags().0 || head.projection().version() < hint.version {
            learn(link, ticket.life, hint.clone()).await;
        }
        match link.inbox.forwards_and_lags() {
            (true, _) => return self.retry_after(Reply::Rerouted),
            (_, true) => match self.catch_up().await? {
                Try::Done(newer) => head = newer,
                Try::Again => return Ok(Try::Again),
            },
            _ => head = link.inbox.head().unwrap_or(head),
        }
        if let Some(plan) = plan {
            return self
                .try_at(head, plan, false)
                .await?
                .and_then(|(receipt, ())| Ok(receipt));
        }
        match Box::pin(payload.to_entry(ticket, head)).await? {
            Some(entry) => self.enqueue(entry, true).await,
            None => self.retry_after(Reply::Refused {
                why: Refusal::Schema,
                is_reserved: false,
            }),
        }
    }
}
