//! A body's bytes as they arrive, within the limits on its size and on the client's pace.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::Bytes;
use ferryline_engine::Pool;
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, ErrorCode, Result};
use flate2::write::MultiGzDecoder;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use crate::http::reply::too_large;
use crate::http::server::Service;

/// A client that sends more slowly than this uses up its `client_timeout`.
const SLOWEST_BYTES_PER_SECOND: f64 = 1024.0;
/// One that falls a second behind this pace gives way to a request that waits for memory.
const FAIR_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;
const GRACE: Duration = Duration::from_secs(1);
/// Gzip can make a thousand bytes of one, so it gets only this many at a time.
const GZIP_STEP: usize = 1024;
const INFLATED_BYTES: usize = 64 << 10;

/// A load holds next to no memory until it has had this much.
const SMALL_LOAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Kind {
    Whole,
    Load,
}

pub struct Chunks {
    wire: Wire,
    gzip: Option<Gzip>,
    /// Counts what gzip makes too.
    size: Size,
}

struct Wire {
    payload: web::Payload,
    size: Size,
    patience: Allowance,
    grace: Allowance,
    /// The pool that it takes from, once it is past this many bytes.
    memory: (Arc<Pool>, u64),
}

struct Gzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    unread: Bytes,
}

#[derive(Clone)]
struct Size {
    bytes: u64,
    /// A setting, and the bytes that it allows.
    limit: (&'static str, u64),
}

/// How much longer a client may keep the server waiting. Bytes earn some of it back.
struct Allowance {
    left: Duration,
    most: Duration,
    bytes_per_second: f64,
}

impl Chunks {
    pub fn new(
        service: &Service,
        request: &HttpRequest,
        payload: web::Payload,
        kind: Kind,
    ) -> Result<Self> {
        let (limits, work) = (
            service.limits(),
            &ferryline_actors::engine_of(&service.store).memory.work,
        );
        let (limit, memory) = match kind {
            Kind::Whole => (
                ("max_body_bytes", limits.max_body_bytes as u64),
                (service.bodies.clone(), 0),
            ),
            Kind::Load => (
                ("max_load_bytes", limits.max_load_bytes),
                (work.clone(), SMALL_LOAD_BYTES),
            ),
        };
        let size = Size { bytes: 0, limit };
        let announced = request.headers().get(header::CONTENT_LENGTH);
        let announced = announced.and_then(|length| length.to_str().ok()?.parse().ok());
        size.clone().add(announced.unwrap_or(0))?;
        let wire = Wire {
            payload,
            size: size.clone(),
            patience: Allowance::new(limits.client_timeout, SLOWEST_BYTES_PER_SECOND),
            grace: Allowance::new(GRACE, FAIR_BYTES_PER_SECOND),
            memory,
        };
        let gzip = is_gzipped(request)?.then(|| Gzip {
            decoder: MultiGzDecoder::new(Vec::new()),
            unread: Bytes::new(),
        });
        Ok(Self { wire, gzip, size })
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let chunk = match &mut self.gzip {
            Some(gzip) => gzip.next(&mut self.wire).await?,
            None => self.wire.next().await?,
        };
        self.size
            .add(chunk.as_ref().map_or(0, |chunk| chunk.len() as u64))?;
        Ok(chunk)
    }
}

fn is_gzipped(request: &HttpRequest) -> Result<bool> {
    let values = request.headers().get_all(header::CONTENT_ENCODING);
    let values = Vec::from_iter(values.map(|value| String::from_utf8_lossy(value.as_bytes())));
    match &*values.join(", ").to_ascii_lowercase() {
        "" | "identity" => Ok(false),
        "gzip" | "x-gzip" => Ok(true),
        other => Err(
            Error::invalid(format!("the body is encoded as {}", quoted(other)))
                .with_hint("send it with gzip, or uncompressed"),
        ),
    }
}

impl Wire {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let started = Instant::now();
        let is_in_the_way = async {
            sleep(self.grace.left).await;
            self.memory.0.crowded().await;
        };
        let chunk = tokio::select! {
            biased;
            chunk = self.payload.next() => chunk.transpose().map_err(|_| cut_short())?,
            () = sleep(self.patience.left) => return Err(too_slow()),
            () = is_in_the_way, if self.size.bytes > self.memory.1 => return Err(in_the_way()),
        };
        let bytes = chunk.as_ref().map_or(0, Bytes::len);
        self.patience.settle(started.elapsed(), bytes);
        self.grace.settle(started.elapsed(), bytes);
        self.size.add(bytes as u64)?;
        Ok(chunk)
    }
}

impl Gzip {
    async fn next(&mut self, wire: &mut Wire) -> Result<Option<Bytes>> {
        let damaged = |fault| {
            Error::invalid(format!("the body is not whole gzip: {fault}"))
                .with_hint("nothing was committed; compress it, or leave Content-Encoding out")
        };
        while self.decoder.get_ref().len() < INFLATED_BYTES {
            if self.unread.is_empty() {
                let Some(chunk) = wire.next().await? else {
                    self.decoder.try_finish().map_err(damaged)?;
                    break;
                };
                self.unread = chunk;
            }
            let step = self.unread.split_to(self.unread.len().min(GZIP_STEP));
            self.decoder.write_all(&step).map_err(damaged)?;
        }
        // This thread has other connections.
        tokio::task::yield_now().await;
        let inflated = std::mem::take(self.decoder.get_mut());
        Ok((!inflated.is_empty()).then(|| inflated.into()))
    }
}

impl Size {
    fn add(&mut self, bytes: u64) -> Result<()> {
        let (setting, limit) = self.limit;
        self.bytes += bytes;
        match self.bytes <= limit {
            true => Ok(()),
            false => Err(too_large("bytes", setting, limit)),
        }
    }
}

impl Allowance {
    fn new(most: Duration, bytes_per_second: f64) -> Self {
        Self {
            left: most,
            most,
            bytes_per_second,
        }
    }

    fn settle(&mut self, waited: Duration, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        self.left = (self.left.saturating_sub(waited) + earned).min(self.most);
    }
}

fn too_slow() -> Error {
    Error::invalid("the body arrived too slowly")
        .with_hint("nothing was committed; send it without pauses, or raise http.client_timeout")
}

fn in_the_way() -> Error {
    let message = "the body stalled while other requests waited for memory";
    Error::new(ErrorCode::Overloaded, message)
}

pub fn cut_short() -> Error {
    Error::invalid("the body was cut short").with_hint("nothing was committed; send it again")
}
