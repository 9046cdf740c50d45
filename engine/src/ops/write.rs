//! A [`Write`] as a [`Change`]: its operations are converted to steps and applied to a draft.

use ferryline_protocol::{Request, Schema, SchemaId, Terms, Write};
use futures::future::FutureExt;

use crate::error::Result;
use crate::state::commits::{not_there_yet, state_at};
use crate::state::snapshot::Snapshot;
use crate::write::change::Change;
use crate::write::idempotency::{Digest, Record};
use crate::write::prepare::{Draft, Payload, Step};

/// A write that can be prepared at one snapshot after another. Its rows are converted and staged
/// again only after a schema change or a fence.
pub struct WritePlan {
    request: Request,
    digest: Option<Digest>,
    converted: Option<((SchemaId, u64), Vec<Step>)>,
    /// The state that the request's earlier reads were made at.
    earlier: Option<Snapshot>,
}

impl From<Request> for WritePlan {
    fn from(request: Request) -> Self {
        Self {
            request,
            digest: None,
            converted: None,
            earlier: None,
        }
    }
}

impl WritePlan {
    /// Refuses a write that no snapshot could accept.
    pub fn new(write: Write) -> Result<Self> {
        Ok(Request::try_from(write)?.into())
    }

    async fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let snapshot = &draft.snapshot.clone();
        if let Some(read) = &self.request.read {
            let earlier = match &self.earlier {
                Some(earlier) => earlier,
                None => self.earlier.insert(
                    Box::pin(state_at(snapshot, read.at))
                        .await
                        .map_err(not_there_yet)?,
                ),
            };
            let checked = Box::pin(draft.check_reads(read, earlier)).await;
            Box::pin(earlier.explain(checked)).await?;
        }
        let has_only_steps = self.request.read.is_none();
        let steps = self.steps(snapshot).await?;
        draft.apply(steps).await?;
        if has_only_steps && steps.iter().any(|step| step.as_redoable().is_some()) {
            Box::pin(draft.allow_redos(steps)).await?;
        }
        draft.check_constraints().await
    }

    async fn steps(&mut self, snapshot: &Snapshot) -> Result<&[Step]> {
        let now = (
            snapshot.projection().tables().revision(),
            snapshot.projection().fence(),
        );
        let converted = match self.converted.take().filter(|(of, _)| *of == now) {
            Some(converted) => converted,
            None => {
                let mut steps = Vec::with_capacity(self.request.operations.len());
                for (number, operation) in (1..).zip(&self.request.operations) {
                    steps.push(Step::new(operation, number, snapshot).await?);
                }
                (now, steps)
            }
        };
        Ok(&self.converted.insert(converted).1)
    }
}

impl Change for WritePlan {
    type Output = ();

    fn terms(&self) -> &Terms {
        &self.request.terms
    }

    async fn prepare(&mut self, draft: &mut Draft) -> Result<()> {
        self.apply(draft).boxed().await
    }

    fn as_request(&self) -> Option<(Payload, ())> {
        Some((Payload::of_request(&self.request)?, ()))
    }

    async fn digest(&mut self, schema: &Schema) -> Result<Digest> {
        if let Some(digest) = self.digest {
            return Ok(digest);
        }
        let digest = Digest::of_operations(&self.request.operations, schema)
            .boxed()
            .await?;
        Ok(*self.digest.insert(digest))
    }

    fn replay(&self, _: &Record) -> Result<()> {
        Ok(())
    }
}
