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
    let mut chunks = Chunks::new(service, request, payload, Kind::Load)?;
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
