//! Request bodies: whole, within the memory budget, or as a stream for a load.

mod chunks;

use std::io::Read;

use actix_web::{HttpRequest, web};
use bytes::{Buf, Bytes};
use ferryline_engine::Held;
use ferryline_protocol::text::without_bom;
use ferryline_protocol::{Error, Result, parsed_bytes};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::server::Service;
use chunks::{Chunks, Kind, cut_short};

const PIPED_CHUNKS: usize = 16;
/// Going through a larger body would hold up the other requests of its thread.
const INLINE_BYTES: usize = 256 << 10;

/// A whole body. While it lives, the budget counts its bytes and what they take once parsed.
pub struct Body {
    bytes: Vec<u8>,
    _received: Held,
    parsed: Held,
}

impl Body {
    pub async fn read(
        service: &Service,
        request: &HttpRequest,
        payload: web::Payload,
    ) -> Result<Self> {
        let mut chunks = Chunks::new(service, request, payload, Kind::Whole)?;
        let (mut bytes, received) = (Vec::new(), service.bodies.hold());
        while let Some(chunk) = chunks.next().await? {
            received.grow(chunk.len()).await?;
            bytes.extend_from_slice(&chunk);
        }
        let body = Self {
            bytes,
            _received: received,
            parsed: ferryline_actors::engine_of(&service.store)
                .memory
                .work
                .hold(),
        };
        let (weight, body) = body.examine(&service.runtime, parsed_bytes).await?;
        body.parsed.grow(weight).await?;
        Ok(body)
    }

    /// Parses it and frees its bytes. Its share of the memory budget then covers the result.
    pub async fn parse<T: Send + 'static>(self, parse: fn(&str) -> Result<T>) -> Result<(T, Held)> {
        let (value, body) = self.examine(&Handle::current(), parse).await?;
        Ok((value, body.parsed))
    }

    async fn examine<T: Send + 'static>(
        self,
        runtime: &Handle,
        examine: fn(&str) -> Result<T>,
    ) -> Result<(T, Self)> {
        let is_small = self.bytes.len() <= INLINE_BYTES;
        let examine = move || Ok((examine(self.text()?)?, self));
        match is_small {
            true => examine(),
            false => (runtime.spawn_blocking(examine).await).map_err(Error::internal)?,
        }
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
    Ok(pipe_after(
        Bytes::new(),
        Some(Chunks::new(service, request, payload, Kind::Load)?),
    ))
}

/// The same, once all of it or over `bytes` of it have come. Those count for as long as the last value lives.
pub async fn pipe_with_start(
    service: &Service,
    request: &HttpRequest,
    payload: web::Payload,
    bytes: usize,
) -> Result<(Piped, impl Future<Output = ()> + use<>, Held)> {
    let (mut rest, mut start, received) = (
        Some(Chunks::new(service, request, payload, Kind::Load)?),
        Vec::new(),
        service.bodies.hold(),
    );
    while let Some(chunks) = rest.as_mut().filter(|_| start.len() <= bytes) {
        match chunks.next().await? {
            Some(chunk) => {
                received.grow(chunk.len()).await?;
                start.extend_from_slice(&chunk);
            }
            None => rest = None,
        }
    }
    let (piped, feed) = pipe_after(start.into(), rest);
    Ok((piped, feed, received))
}

/// Reads a body to its end, and keeps none of it.
pub async fn discard(
    service: &Service,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<()> {
    let mut chunks = Chunks::new(service, request, payload, Kind::Load)?;
    while chunks.next().await?.is_some() {}
    Ok(())
}

/// Runs a load while its body is fed to it. One that has failed does not wait for the rest.
pub async fn fed<T>(load: impl Future<Output = T>, feed: impl Future<Output = ()>) -> T {
    let feed = async {
        feed.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        done = load => done,
        never = feed => never,
    }
}

fn pipe_after(start: Bytes, mut rest: Option<Chunks>) -> (Piped, impl Future<Output = ()> + use<>) {
    let (sender, receiver) = mpsc::channel(PIPED_CHUNKS);
    let feed = async move {
        loop {
            let chunk = match &mut rest {
                Some(chunks) => chunks.next().await,
                None => Ok(None),
            };
            let has_more = matches!(chunk, Ok(Some(_)));
            if sender.send(chunk).await.is_err() || !has_more {
                return;
            }
        }
    };
    (
        Piped {
            receiver,
            current: Some(start),
        },
        feed,
    )
}

pub struct Piped {
    receiver: mpsc::Receiver<Result<Option<Bytes>>>,
    /// `None` once the body has ended.
    current: Option<Bytes>,
}

impl Piped {
    /// What can be read without waiting.
    pub fn ahead(&self) -> &[u8] {
        self.current.as_deref().unwrap_or_default()
    }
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
