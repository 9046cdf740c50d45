//! What this process does for each call of a peer.

use std::sync::Arc;
use std::time::Duration;

use ferryline_engine::telemetry::STAND_BACKS;
use ferryline_engine::{Error, Payload, Result, warm_up};
use ferryline_protocol::{Fingerprint, Hint, LifeId, Peer};
use futures::FutureExt;
use tokio::time::timeout;

use crate::peers::wire::{self, Answer, Call, Hello, Purpose, Response};
use crate::runtime::{BranchClient, Notify, Reply, Runtime};
use crate::scheduler::{Event, Fate, Question};
use crate::submit::{ForwardedCall, host_write, lease_after};

/// A closing publisher waits no longer for its successor, in units of `peers.timeout`.
const WARM_UP_TIMEOUTS: u32 = 3;

/// Deals with a call that takes no waiting, even if its connection ends at once. Returns whether it is one.
pub fn handle_at_once(runtime: &Runtime, peer: Fingerprint, call: &Call) -> bool {
    let notify = |event| {
        runtime
            .supervisor
            .do_send(Notify(call.branch.clone(), event))
    };
    match call.purpose {
        Purpose::Leave(place) => notify(Event::Left(place)),
        Purpose::Resume => {
            notify(Event::Learned(call.life, call.hint.clone()));
            notify(Event::Resumed(peer));
        }
        Purpose::Ping => {}
        _ => return false,
    }
    true
}

pub async fn answer(
    branch: Arc<BranchClient>,
    (key, sender): (Fingerprint, Option<Arc<Peer>>),
    call: Call,
    payload: Option<Payload>,
) -> Answer {
    let Call { life, hint, .. } = call;
    let answered = match (call.purpose, payload) {
        (Purpose::Write(call), Some(payload)) => {
            return host_write(
                &branch,
                ForwardedCall {
                    sender,
                    life,
                    hint,
                    call,
                },
                payload,
            )
            .await;
        }
        (Purpose::StandBack(length), _) => {
            stand_back(&branch, (life, hint), key, length).boxed().await
        }
        (Purpose::WarmUp, _) => prepare_to_publish(&branch, life, hint).boxed().await,
        _ => Err(Error::invalid("the forwarded write is missing")),
    };
    answered.unwrap_or_else(|error| Fate::Answered(Err(error.into_public())).into())
}

async fn stand_back(
    branch: &BranchClient,
    (life, hint): (LifeId, Hint),
    peer: Fingerprint,
    length: Duration,
) -> Result<Answer> {
    let lease = lease_after(branch, life, hint).await?;
    let fate = match lease.ask(Question::StandBack(peer, length)).await {
        Reply::State(_) => Fate::Done,
        Reply::Failed(error) => return Err(error.into()),
        _ => Fate::Returned,
    };
    metrics::counter!(STAND_BACKS).increment(matches!(fate, Fate::Done).into());
    Ok(Answer {
        hint: lease.inbox.route().hint,
        ..fate.into()
    })
}

async fn prepare_to_publish(branch: &BranchClient, life: LifeId, hint: Hint) -> Result<Answer> {
    // A new client has to ask the supervisor, which refuses if this process is closing too.
    let branch = BranchClient::new(branch.runtime.clone(), branch.name.clone());
    let warming = async {
        let _lease = lease_after(&branch, life, hint).await?;
        warm_up(&branch.read(Duration::ZERO).await?).await
    };
    let patience = WARM_UP_TIMEOUTS * branch.runtime.peers.timeout();
    // One that is slow to warm up still beats a race.
    timeout(patience, warming)
        .await
        .unwrap_or(Ok(()))
        .map(|()| Fate::Done.into())
}

/// What a session does with one frame, after reading it as each other kind too.
pub async fn answer_frame(
    runtime: &Arc<Runtime>,
    frame: bytes::Bytes,
) -> Option<ferryline_protocol::Result<()>> {
    drop((
        wire::decode::<Hello>(frame.clone()),
        wire::decode::<Response>(frame.clone()),
    ));
    let ((call, payload), peer) = (wire::decode::<Call>(frame).ok()?, Fingerprint([0; 32]));
    if handle_at_once(runtime, peer, &call) {
        return Some(Ok(()));
    }
    let branch = Arc::new(BranchClient::new(runtime.clone(), call.branch.clone()));
    Some(
        match answer(branch, (peer, None), call, payload).await.fate {
            Fate::Answered(outcome) => outcome.map(drop),
            _ => Ok(()),
        },
    )
}
