//! The rows in a request's body, which is an Arrow stream. A few make a write, and many a load.

use actix_web::web;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use ferryline_engine::{Held, ipc_batches, ipc_schema};
use futures::FutureExt;

use crate::http::body::{Piped, pipe_with_start};
use crate::http::call::Call;
use crate::http::reply::{Encoded, Reply};
use crate::{Format, Load, Result};

/// Up to this size, a body is read whole. A write can be forwarded, and takes one round trip.
const WRITE_BYTES: usize = 1 << 20;

pub struct Upload {
    body: Piped,
    is_whole: bool,
    decoded: Held,
}

impl Upload {
    /// Makes a change with the body of a request, while the rest of that arrives.
    pub async fn change<F>(
        call: &Call,
        payload: web::Payload,
        work: impl FnOnce(Self) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<Encoded>> + Send + 'static,
    {
        let (body, feed, received) =
            pipe_with_start(&call.service, &call.request, payload, WRITE_BYTES).await?;
        let is_whole = body.ahead().len() <= WRITE_BYTES;
        let stream = (!is_whole)
            .then(|| call.service.streams.take())
            .transpose()?;
        let decoded = ferryline_actors::engine_of(&call.service.store)
            .memory
            .work
            .hold();
        let work = work(Self {
            body,
            is_whole,
            decoded,
        })
        .inspect(move |_| drop((stream, received)));
        crate::http::body::fed(call.change(work), feed).await
    }

    pub fn schema(&self) -> Result<Schema> {
        ipc_schema(self.body.ahead())
    }

    /// `None` if there are too many to hold.
    pub fn rows(&self) -> Result<Option<Vec<RecordBatch>>> {
        let reserve = |bytes| self.decoded.try_grow(bytes);
        self.is_whole
            .then(|| ipc_batches(self.body.ahead(), &reserve))
            .transpose()
    }

    pub fn into_load(self, table: &str) -> Load {
        Load::reader(table, self.body)
            .format(Format::Arrow)
            .allow_empty(true)
    }
}
