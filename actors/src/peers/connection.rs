//! The one connection from this process to a publisher, which all its branches share.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use ferryline_engine::Payload;
use ferryline_engine::telemetry::{PEER_CONNECTIONS, Share};
use ferryline_protocol::Peer;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::Peers;
use super::wire::{self, Answer, Call, Hello, Passed, Purpose, Reader, Response, Writer};
use crate::scheduler::Fate;

const HEARTBEATS_PER_TIMEOUT: u32 = 5;

/// A call on its way out.
pub struct Outgoing {
    pub call: Call,
    /// For a write, with its deadline.
    pub payload: Option<(Payload, Instant)>,
    pub waiter: Waiter,
}

/// Whoever waits for a call's answer. It gets one however the connection ends.
pub struct Waiter {
    callback: Option<Box<dyn FnOnce(Answer) + Send>>,
    is_sent: bool,
}

impl Waiter {
    pub fn new(callback: impl FnOnce(Answer) + Send + 'static) -> Self {
        Self {
            callback: Some(Box::new(callback)),
            is_sent: false,
        }
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(callback) = self.callback.take() {
            callback(answer);
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.answer(
            if self.is_sent {
                Fate::Lost
            } else {
                Fate::Unsent
            }
            .into(),
        );
    }
}

type Unanswered = Mutex<BTreeMap<u64, Waiter>>;

/// Connects, and carries calls until either end closes. An error is a failure of the peer.
pub async fn run(
    peers: &Peers,
    peer: &Peer,
    queue: &mut UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    let (mut reader, mut writer, trusted_for) = dial(peers, peer).await?;
    let (_counted, unanswered) = (
        Share::of(metrics::gauge!(PEER_CONNECTIONS), 1),
        Unanswered::default(),
    );
    let (silence, written) = (peers.timeout(), writer.passed());
    let ended = tokio::select! {
        biased;
        () = peers.membership.lapse(peer.key, trusted_for) => Err(io::Error::other("its entry in the store has lapsed")),
        ended = read(&mut reader, &unanswered, silence, written) => ended,
        ended = write(&mut writer, &unanswered, queue) => ended,
    };
    // Before the callers hear, so that their next calls get a new connection.
    queue.close();
    drop(unanswered);
    let closing = async {
        writer.close().await.ok();
        wire::linger(reader, writer).await;
    };
    if ended.is_ok() {
        timeout(silence, closing).await.ok();
    }
    ended
}

/// It goes nowhere that only a commit names: a copy of a store must not call the original's servers.
async fn dial(peers: &Peers, peer: &Peer) -> io::Result<(Reader, Writer, Duration)> {
    let trusted_for = peers
        .membership
        .check(peer.key)
        .await
        .map_err(io::Error::other)?;
    let trusted_for =
        trusted_for.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it has left"))?;
    let identity = peers.membership.identity().map_err(io::Error::other)?;
    let securing = async {
        identity
            .connect(peers.network.connect(peer.address.clone()).await?)
            .await
    };
    let (stream, key) = timeout(peers.timeout(), securing).await??;
    // A loopback address, say, leads each host to a process of its own.
    if key != peer.key {
        return Err(io::Error::other("another process answers at its address"));
    }
    let (mut reader, mut writer) = wire::split(stream);
    let address = peers.own().map(|own| own.address.clone());
    let greeting = async {
        let heartbeat = peers.timeout() / HEARTBEATS_PER_TIMEOUT;
        writer.push(&Hello { address, heartbeat }, None).await?;
        writer.flush().await?;
        reader.next::<Response>().await
    };
    // The other end asks the store first.
    timeout(2 * peers.timeout(), greeting).await??;
    Ok((reader, writer, trusted_for))
}

async fn read(
    reader: &mut Reader,
    unanswered: &Unanswered,
    silence: Duration,
    written: Passed,
) -> io::Result<()> {
    let (mut last_heard, mut deaf_beats) = (0, 0);
    loop {
        let next = timeout(silence, reader.next()).await;
        match next
            .map_err(|_| io::Error::other("it has fallen silent"))??
            .0
        {
            // A proxy may fail in one direction alone, and heartbeats would then hold the calls forever.
            Response::Heartbeat(heard) => {
                let is_deaf = heard == last_heard && heard < written.bytes();
                (last_heard, deaf_beats) = (heard, if is_deaf { deaf_beats + 1 } else { 0 });
                if deaf_beats > HEARTBEATS_PER_TIMEOUT {
                    return Err(io::Error::other("the calls do not reach it"));
                }
            }
            Response::Answer(number, answer) => {
                let waiter = unanswered.lock().remove(&number);
                waiter.ok_or(io::ErrorKind::InvalidData)?.answer(answer);
            }
            Response::Goodbye => {
                (unanswered.lock().values_mut()).for_each(|waiter| waiter.is_sent = false);
                return Ok(());
            }
        }
    }
}

/// The calls that are waiting go out together.
async fn write(
    writer: &mut Writer,
    unanswered: &Unanswered,
    queue: &mut UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    for number in 0.. {
        let Some(Outgoing {
            mut call,
            payload,
            mut waiter,
        }) = queue.recv().await
        else {
            break;
        };
        if let (Purpose::Write(write), Some((_, deadline))) = (&mut call.purpose, &payload) {
            write.time_left =
                deadline.saturating_duration_since(tokio::time::Instant::now().into_std());
        }
        (call.number, waiter.is_sent) = (number, true);
        unanswered.lock().insert(number, waiter);
        writer
            .push(&call, payload.map(|(payload, _)| payload))
            .await?;
        if queue.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
