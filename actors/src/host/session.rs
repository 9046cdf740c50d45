//! One peer's connection: its calls come in, and their answers and the heartbeats go out.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use ferryline_engine::Payload;
use ferryline_engine::telemetry::{PEER_CONNECTIONS, Share};
use ferryline_protocol::{Fingerprint, Peer};
use futures::FutureExt;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Admitted, Host, calls};
use crate::peers::wire::{self, Call, Hello, Passed, Purpose, Reader, Response, Writer};
use crate::runtime::{BranchClient, Notify};
use crate::scheduler::{Event, Fate};

/// About what a call takes in memory besides its payload.
const CALL_BYTES: usize = 4096;
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(50);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(2);

/// An error is the reason why this end cut the connection.
pub async fn run(host: &Host, peer: Admitted) -> Result<(), &'static str> {
    let Admitted {
        key,
        trusted_for,
        mut reader,
        mut writer,
    } = peer;
    let (peers, _counted) = (
        &host.runtime.peers,
        Share::of(metrics::gauge!(PEER_CONNECTIONS), 1),
    );
    let serving = async {
        let (Hello { address, heartbeat }, _) = timeout(peers.timeout(), reader.next()).await??;
        let (answers, queue) = mpsc::unbounded_channel();
        let session = Session {
            host,
            key,
            sender: address.map(|address| Arc::new(Peer { address, key })),
            branches: HashMap::new(),
            calls: JoinSet::new(),
            paused: BTreeSet::new(),
            answers,
        };
        let writing = write(
            &mut writer,
            queue,
            heartbeat.max(SHORTEST_HEARTBEAT),
            reader.passed(),
        );
        futures::try_join!(session.read(&mut reader), writing)?;
        timeout(peers.timeout(), wire::linger(reader, writer))
            .await
            .ok();
        io::Result::Ok(())
    };
    tokio::select! {
        biased;
        () = peers.membership.lapse(key, trusted_for) => Err("lapsed"),
        ended = serving => match ended {
            Err(fault) if fault.kind() == io::ErrorKind::InvalidData => Err("malformed"),
            _ => Ok(()),
        },
    }
}

struct Session<'a> {
    host: &'a Host,
    key: Fingerprint,
    sender: Option<Arc<Peer>>,
    branches: HashMap<Arc<str>, Arc<BranchClient>>,
    /// When the connection ends, the writes that have not been admitted are dropped with it.
    calls: JoinSet<()>,
    /// The branches that it has asked this process to stand back on.
    paused: BTreeSet<Arc<str>>,
    answers: UnboundedSender<Response>,
}

impl Session<'_> {
    /// Succeeds once this process is leaving, and every call that was read has its answer.
    async fn read(mut self, reader: &mut Reader) -> io::Result<()> {
        let leaving = &self.host.runtime.peers.leaving;
        while let Some(taken) = leaving.run_until_cancelled(self.take_call(reader)).await {
            taken?;
            while self.calls.try_join_next().is_some() {}
        }
        while self.calls.join_next().await.is_some() {}
        Ok(())
    }

    async fn take_call(&mut self, reader: &mut Reader) -> io::Result<()> {
        let (call, payload): (Call, Option<Payload>) = reader.next().await?;
        let (runtime, number) = (&self.host.runtime, call.number);
        if let Purpose::Resume = call.purpose {
            self.paused.remove(&call.branch);
        }
        if calls::handle_at_once(runtime, self.key, &call) {
            self.answers
                .send(Response::Answer(number, Fate::Done.into()))
                .ok();
            return Ok(());
        }
        let bytes = (CALL_BYTES + payload.as_ref().map_or(0, Payload::bytes))
            .min(runtime.engine.settings.max_queue_bytes);
        // Waiting for room here would hold up the calls behind this one, and stop its sender's clock.
        let Ok(room) = self.host.bytes.clone().try_acquire_many_owned(bytes as u32) else {
            let answers = self.answers.clone();
            let hand_back =
                move |()| drop(answers.send(Response::Answer(number, Fate::Returned.into())));
            self.calls.spawn(sleep(PAUSE_WHEN_FULL).map(hand_back));
            return Ok(());
        };
        self.paused
            .extend(matches!(call.purpose, Purpose::StandBack(_)).then(|| call.branch.clone()));
        let answering = calls::answer(
            self.branch(&call.branch),
            (self.key, self.sender.clone()),
            call,
            payload,
        );
        let answers = self.answers.clone();
        self.calls.spawn(async move {
            let answer = AssertUnwindSafe(answering).catch_unwind().await;
            answers
                .send(Response::Answer(
                    number,
                    answer.unwrap_or_else(|_| Fate::Lost.into()),
                ))
                .ok();
            drop(room);
        });
        Ok(())
    }

    fn branch(&mut self, name: &Arc<str>) -> Arc<BranchClient> {
        let runtime = &self.host.runtime;
        if self.branches.len() > runtime.engine.settings.max_actors {
            self.branches.clear();
        }
        let new = || Arc::new(BranchClient::new(runtime.clone(), name.clone()));
        self.branches
            .entry(name.clone())
            .or_insert_with(new)
            .clone()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        for branch in std::mem::take(&mut self.paused) {
            self.host
                .runtime
                .supervisor
                .do_send(Notify(branch, Event::Resumed(self.key)));
        }
    }
}

async fn write(
    writer: &mut Writer,
    mut queue: UnboundedReceiver<Response>,
    heartbeat: Duration,
    heard: Passed,
) -> io::Result<()> {
    let mut next = Some(Response::Heartbeat(heard.bytes()));
    while let Some(response) = next {
        writer.push(&response, None).await?;
        if queue.is_empty() {
            writer.flush().await?;
        }
        next = (timeout(heartbeat, queue.recv()).await)
            .unwrap_or(Some(Response::Heartbeat(heard.bytes())));
    }
    writer.push(&Response::Goodbye, None).await?;
    writer.close().await
}
