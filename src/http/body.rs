//! Request bodies, within the limits on their size and on the client's pace.

use std::io::Read;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::{Buf, Bytes};
use ferryline_protocol::text::without_bom;
use ferryline_protocol::{Error, Result};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::connection::Taken;
use super::reply::too_large;
use super::server::Service;

/// A client that sends more slowly than this uses up its `client_timeout`.
const SLOWEST_BYTES_PER_SECOND: f64 = 1024.0;
const PIPED_CHUNKS: usize = 16;

struct Chunks {
    payload: web::Payload,
    setting: &'static str,
    limit: u64,
    received: u64,
    /// How much longer the client may keep the server waiting. Bytes earn some of it back.
    patience: Duration,
    client_timeout: Duration,
}

impl Chunks {
    fn new(
        service: &Service,
        request: &HttpRequest,
        payload: web::Payload,
        (setting, limit): (&'static str, u64),
    ) -> Result<Self> {
        let header = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        if header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Error::invalid("the body is encoded").with_hint("send it uncompressed"));
        }
        if header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()) > Some(limit) {
            return Err(too_large("bytes", setting, limit));
        }
        let client_timeout = service.limits().client_timeout;
        Ok(Self {
            payload,
            setting,
            limit,
            received: 0,
            patience: client_timeout,
            client_timeout,
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let started = Instant::now();
        let chunk = timeout(self.patience, self.payload.next())
            .await
            .map_err(|_| too_slow())?;
        let Some(chunk) = chunk.transpose().map_err(|_| cut_short())? else {
            return Ok(None);
        };
        let earned = Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let left = self.patience.saturating_sub(started.elapsed());
        self.patience = (left + earned).min(self.client_timeout);
        self.received += chunk.len() as u64;
        match self.received <= self.limit {
            true => Ok(Some(chunk)),
            false => Err(too_large("bytes", self.setting, self.limit)),
        }
    }
}

/// A whole body. It counts against `max_held_bytes` for as long as this lives.
pub struct Body {
    bytes: Vec<u8>,
    _held: Taken,
}

impl Body {
    pub async fn read(
        service: &Service,
        request: &HttpRequest,
        payload: web::Payload,
    ) -> Result<Self> {
        let limit = ("max_body_bytes", service.limits().max_body_bytes as u64);
        let mut chunks = Chunks::new(service, request, payload, limit)?;
        let (mut bytes, mut held) = (Vec::new(), service.held_bytes.take(0)?);
        while let Some(chunk) = chunks.next().await? {
            service.held_bytes.take_more(&mut held, chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(Self { bytes, _held: held })
    }

    pub fn text(&self) -> Result<&str> {
        let not_text = |_| Error::invalid("the body is not UTF-8").with_hint("send it as UTF-8");
        str::from_utf8(&self.bytes)
            .map(without_bom)
            .map_err(not_text)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        ferryline_protocol::digits::parse_json(self.text()?).map_err(|fault| {
            Error::invalid(format!("malformed request: {fault}"))
                .with_hint("/openapi.json has its shape")
        })
    }
}

/// A body for a load, which reads it on a blocking thread while the future feeds it.
pub fn pipe(
    service: &Service,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<(Piped, impl Future<Output = ()> + use<>)> {
    let limit = ("max_load_bytes", service.limits().max_load_bytes);
    let mut chunks = Chunks::new(service, request, payload, limit)?;
    let (sender, receiver) = mpsc::channel(PIPED_CHUNKS);
    let feed = async move {
        loop {
            let chunk = chunks.next().await;
            let has_more = matches!(chunk, Ok(Some(_)));
            if sender.send(chunk).await.is_err() || !has_more {
                return;
            }
        }
    };
    Ok((
        Piped {
            receiver,
            current: Some(Bytes::new()),
        },
        feed,
    ))
}

pub struct Piped {
    receiver: mpsc::Receiver<Result<Option<Bytes>>>,
    /// `None` once the body has ended.
    current: Option<Bytes>,
}

impl Read for Piped {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            // Only a body that says so has ended. Half a file must never load as a whole one.
            let next = self
                .receiver
                .blocking_recv()
                .unwrap_or_else(|| Err(cut_short()));
            self.current = next.map_err(std::io::Error::other)?;
        }
        self.current
            .as_mut()
            .map_or(Ok(0), |chunk| chunk.reader().read(buffer))
    }
}

fn too_slow() -> Error {
    Error::invalid("the body arrived too slowly")
        .with_hint("nothing was committed; send it without pauses, or raise http.client_timeout")
}

fn cut_short() -> Error {
    Error::invalid("the body was cut short").with_hint("nothing was committed; send it again")
}
