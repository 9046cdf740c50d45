//! The frames on a connection. The end that connects sends a [`Hello`] and then [`Call`]s, and the
//! end that listens sends [`Response`]s.
//!
//! A frame is its length in four bytes, and a protobuf message with JSON and perhaps a write in it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ferryline_engine::{MAX_PAYLOAD_BYTES, Payload};
use ferryline_protocol::{Hint, LifeId};
use futures::{SinkExt, StreamExt};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{ReadHalf, WriteHalf, copy, sink};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::io::{InspectReader, InspectWriter};

use super::identity::Secured;
use crate::scheduler::Fate;

const MAX_FRAME_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);

#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// Where the sender listens, if it does.
    pub address: Option<String>,
    /// How often it wants to hear that the other end is alive.
    pub heartbeat: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Its answer repeats this.
    pub number: u64,
    pub branch: Arc<str>,
    pub life: LifeId,
    pub hint: Hint,
    pub purpose: Purpose,
}

/// All but `Leave` are the scheduler's requests.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Its frame has the payload, and its ticket is for the version of the call's hint.
    Write(WriteCall),
    /// The write at this place, which has a reservation, will not come back.
    Leave(u64),
    StandBack(Duration),
    Resume,
    WarmUp,
    Ping,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WriteCall {
    pub nonce: u64,
    pub time_left: Duration,
    pub refusals: u32,
    pub preparation: Duration,
    /// The place in the order of arrival that an earlier try got at this publisher.
    pub place: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    /// With the bytes that have arrived so far. The first also says that the caller's key is accepted.
    Heartbeat(u64),
    Answer(u64, Answer),
    /// The calls that have no answer were never read, and never will be.
    Goodbye,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub fate: Fate,
    pub hint: Hint,
    pub place: Option<u64>,
}

impl From<Fate> for Answer {
    fn from(fate: Fate) -> Self {
        Self {
            fate,
            hint: Hint::default(),
            place: None,
        }
    }
}

#[derive(Message)]
struct Frame {
    #[prost(bytes = "bytes", tag = "1")]
    json: Bytes,
    #[prost(message, optional, tag = "2")]
    payload: Option<Payload>,
}

/// What a frame holds, without its length.
pub fn decode<T: DeserializeOwned>(frame: Bytes) -> io::Result<(T, Option<Payload>)> {
    let malformed = |fault: String| io::Error::new(io::ErrorKind::InvalidData, fault);
    let frame = Frame::decode(frame).map_err(|fault| malformed(fault.to_string()))?;
    let message =
        serde_json::from_slice(&frame.json).map_err(|fault| malformed(fault.to_string()))?;
    Ok((message, frame.payload))
}

/// The bytes that have passed one end of a connection, in one direction.
#[derive(Clone, Default)]
pub struct Passed(Arc<AtomicU64>);

impl Passed {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn counter(&self) -> Counter {
        let passed = self.0.clone();
        Box::new(move |bytes| _ = passed.fetch_add(bytes.len() as u64, Ordering::Relaxed))
    }
}

type Counter = Box<dyn FnMut(&[u8]) + Send>;

pub struct Reader(
    FramedRead<InspectReader<ReadHalf<Secured>, Counter>, LengthDelimitedCodec>,
    Passed,
);
pub struct Writer(
    FramedWrite<InspectWriter<WriteHalf<Secured>, Counter>, LengthDelimitedCodec>,
    Passed,
);

pub fn split(stream: Secured) -> (Reader, Writer) {
    let codec = || {
        LengthDelimitedCodec::builder()
            .max_frame_length(MAX_FRAME_BYTES)
            .new_codec()
    };
    let (reading, writing) = tokio::io::split(stream);
    let (read, written) = (Passed::default(), Passed::default());
    let reading = InspectReader::new(reading, read.counter());
    let writing = InspectWriter::new(writing, written.counter());
    (
        Reader(FramedRead::new(reading, codec()), read),
        Writer(FramedWrite::new(writing, codec()), written),
    )
}

/// Reads until the other end has closed too. Closing a socket with unread bytes resets the
/// connection, and the other end may then lose the last frames.
///
/// It reads beneath TLS, where a damaged record after this end's close would trip an assertion.
pub async fn linger(reader: Reader, writer: Writer) {
    let reading = reader.0.into_inner().into_inner();
    let mut stream = reading.unsplit(writer.0.into_inner().into_inner());
    copy(stream.get_mut().0, &mut sink()).await.ok();
}

impl Reader {
    pub fn passed(&self) -> Passed {
        self.1.clone()
    }

    /// A frame that is malformed or too large gives `InvalidData`.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<(T, Option<Payload>)> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        decode(frame.freeze())
    }
}

impl Writer {
    pub fn passed(&self) -> Passed {
        self.1.clone()
    }

    /// It may wait in a buffer until [`flush`](Self::flush).
    pub async fn push(
        &mut self,
        message: &impl Serialize,
        payload: Option<Payload>,
    ) -> io::Result<()> {
        let json = serde_json::to_vec(message)?.into();
        self.0
            .feed(Bytes::from(Frame { json, payload }.encode_to_vec()))
            .await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        SinkExt::<Bytes>::flush(&mut self.0).await
    }

    pub async fn close(&mut self) -> io::Result<()> {
        SinkExt::<Bytes>::close(&mut self.0).await
    }
}

#[cfg(test)]
mod tests {
    use ferryline_protocol::Random;
    use tokio::io::AsyncWriteExt;

    use super::super::identity::Identity;
    use super::*;

    #[tokio::test]
    async fn a_closed_end_reads_past_damaged_bytes_until_the_other_end_closes() {
        let identity = Identity::new(&Random::new(None)).unwrap();
        let (near, far) = tokio::io::duplex(1 << 10);
        let ((near, _), (mut far, _)) = tokio::try_join!(
            identity.connect(Box::new(near)),
            identity.accept(Box::new(far))
        )
        .unwrap();
        let (reader, mut writer) = split(near);
        writer.close().await.unwrap();
        let damaging = async move { far.get_mut().0.write_all(&[0xff; 1 << 14]).await };
        let ((), damaged) = tokio::join!(linger(reader, writer), damaging);
        damaged.expect("every byte is read");
    }
}
