//! A [`Write`] on its way to being an entry.

use ferryline_protocol::{Request, RequestKey, Result, SchemaId, Terms, Write};
use futures::future::{BoxFuture, FutureExt};
use tracing::Instrument;

use super::step::Step;
use super::{Draft, Intent, Prepared};
use crate::{Digest, Memo, Snapshot};

/// A write that can be prepared at one snapshot after another. Its rows are converted and staged
/// again only after a schema change or a fence.
pub struct Plan {
    request: Request,
    key: Option<RequestKey>,
    digest: Option<Digest>,
    converted: Option<((SchemaId, u64), Vec<Step>)>,
    /// The state that the request's earlier reads were made at.
    earlier: Option<Snapshot>,
}

impl Plan {
    /// Refuses a write that no snapshot could accept.
    pub fn new(write: Write) -> Result<Self> {
        let request = write.into_request()?;
        Ok(Self {
            key: request.terms.request_key(),
            request,
            digest: None,
            converted: None,
            earlier: None,
        })
    }

    /// Its idempotency key.
    pub fn request_key(&self) -> Option<&RequestKey> {
        self.key.as_ref()
    }

    /// Plays the write on `snapshot`.
    pub fn prepare<'a>(&'a mut self, snapshot: &'a Snapshot) -> BoxFuture<'a, Result<Prepared>> {
        // The attribute would hold the future twice, and this one is allocated for every write.
        let span = tracing::debug_span!("prepare");
        self.prepare_at(snapshot).instrument(span).boxed()
    }

    async fn prepare_at(&mut self, snapshot: &Snapshot) -> Result<Prepared> {
        if self.key.is_some()
            && let Some(answer) = Box::pin(self.first_answer(snapshot)).await?
        {
            return Ok(answer);
        }
        let mut draft = Draft::new(snapshot.clone(), self.request.terms.clone());
        match self.play(snapshot, &mut draft).await {
            Ok(()) => draft.into_prepared(self.digest.map(Memo::from)),
            Err(error) => draft.fail(error),
        }
    }

    /// What to answer if its idempotency key is used.
    async fn first_answer(&mut self, snapshot: &Snapshot) -> Result<Option<Prepared>> {
        let digest = match self.digest {
            Some(digest) => digest,
            None => *(self.digest).insert(Digest::of_operations(&self.request.operations).await?),
        };
        let record = snapshot.recall(self.key.as_ref()).await?;
        Ok(record.map(|record| Prepared::repeat(&record, snapshot, digest)))
    }

    async fn play(&mut self, snapshot: &Snapshot, draft: &mut Draft) -> Result<()> {
        draft.check_head()?;
        if let Some(read) = &self.request.read {
            let earlier = match &self.earlier {
                Some(earlier) => earlier,
                None => self.earlier.insert(
                    Box::pin(snapshot.at(read.at))
                        .await
                        .map_err(crate::not_there_yet)?,
                ),
            };
            let checked = Box::pin(draft.check_reads(read, earlier)).await;
            Box::pin(earlier.explain(checked)).await?;
        }
        let has_only_steps = self.request.read.is_none();
        let steps = self.steps(snapshot).await?;
        for step in steps {
            step.play(draft).await?;
        }
        if has_only_steps && steps.iter().any(|step| step.as_update_by_key().is_some()) {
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

impl Snapshot {
    /// Prepares the tombstone that deletes this branch.
    pub fn prepare_delete(&self, terms: Terms) -> Result<Prepared> {
        let draft = Draft::new(self.clone(), terms).with_intent(Intent::Delete);
        match draft.check_head() {
            Ok(()) => draft.into_prepared(None),
            Err(error) => draft.fail(error),
        }
    }
}
