//! Loading a file as one write. Parsing runs on a blocking thread, and rows stream to storage.

mod batches;
mod builder;
mod columns;
mod csv;
mod dataset;
mod decoding;
mod filter;
mod infer;
mod ipc;
mod json;
mod options;
mod parquet;
mod parse;
mod refit;
mod rejects;
mod source;
mod spelling;
mod unpack;

use std::collections::BTreeMap;
use std::sync::Arc;

use ferryline_protocol::{Error, ErrorCode, Mode, Receipt, RequestKey, Result, Tables};
use parking_lot::Mutex;

pub use builder::Load;
use options::{Options, needs_option};
use parse::Findings;
pub use rejects::Reject;
use rejects::Rejects;
use source::Source;
pub use spelling::Decimal;

use crate::values::Layout;
use crate::write::{Broken, Draft, Origin, Prepared, Run, RunBuilder, Violation};
use crate::{Digest, Memo, Snapshot};

/// Setting a row aside can make another break a unique group. This bounds such a chain.
const MAX_PASSES: usize = 32;

/// What a load did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Loaded {
    /// The commit and the counts.
    pub receipt: Receipt,
    /// The rows that were set aside, in the file's order.
    pub rejects: Vec<Reject>,
}

/// A load that can be prepared at one snapshot after another. Its source is read once.
pub struct LoadPlan {
    options: Arc<Options>,
    /// In a mutex only so that the plan is `Sync` whatever the reader is.
    source: Mutex<Option<Source>>,
    key: Option<RequestKey>,
    digest: Option<Digest>,
    parsed: Option<(Arc<Tables>, Result<Parsed>)>,
    /// The rows that broke a constraint in the latest preparation.
    violators: Vec<Reject>,
}

#[derive(Clone)]
struct Parsed {
    run: Arc<Run>,
    findings: Arc<Findings>,
    /// The fence that the run was staged after.
    fence: u64,
}

impl LoadPlan {
    /// Refuses a load that no snapshot could accept.
    pub fn new(load: Load) -> Result<Self> {
        let (options, source) = load.open()?;
        Ok(Self {
            key: options.terms.request_key(),
            digest: None,
            options: Arc::new(options),
            source: Mutex::new(Some(source)),
            parsed: None,
            violators: Vec::new(),
        })
    }

    /// Its idempotency key.
    pub fn request_key(&self) -> Option<&RequestKey> {
        self.key.as_ref()
    }

    /// Plays the load on `snapshot`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(&mut self, snapshot: &Snapshot) -> Result<Prepared> {
        if let Some(record) = snapshot.recall(self.key.as_ref()).await?
            && let Some(digest) = self.digest().await?
        {
            return Ok(Prepared::repeat(&record, snapshot, digest));
        }
        let mut draft = Draft::new(snapshot.clone(), self.options.terms.clone());
        match self.fill(&mut draft, snapshot).await {
            Ok(()) => draft.into_prepared(self.digest().await?.map(Memo::from)),
            Err(error) => draft.fail(error),
        }
    }

    /// The result, once the latest preparation has its receipt.
    pub fn finish(self, receipt: Receipt) -> Loaded {
        let mut rejects = self.violators;
        if let Some((_, Ok(parsed))) = self.parsed {
            rejects.extend(Arc::unwrap_or_clone(parsed.findings).malformed.rows);
        }
        rejects.retain(|_| !receipt.replayed);
        rejects.sort_by_key(|reject| reject.line);
        Loaded { receipt, rejects }
    }

    async fn fill(&mut self, draft: &mut Draft, snapshot: &Snapshot) -> Result<()> {
        draft.check_head()?;
        let parsed = self.parse_once(snapshot).await?;
        let limit = snapshot.engine().settings.max_rejects;
        let violations = self.play(&parsed, draft, limit).await;
        let violations = violations.map_err(|error| self.options.advise(error))?;
        let violators = Rejects::after(
            &parsed.findings.malformed,
            violations,
            &parsed.run,
            snapshot,
        );
        self.violators = violators.await?.rows;
        self.check_outcome(&parsed)?;
        draft.count_rejected(parsed.findings.malformed.rows.len() + self.violators.len());
        Ok(())
    }

    /// Refuses a load that has too little left once its bad rows are set aside.
    fn check_outcome(&self, parsed: &Parsed) -> Result<()> {
        let is_set_aside = |line: &u64| {
            self.violators
                .binary_search_by_key(line, |r| r.line)
                .is_ok()
        };
        let mut reliances = parsed.findings.reliances.iter();
        if let Some(unproven) = reliances.find(|reliance| reliance.lines.iter().all(is_set_aside)) {
            return Err(unproven.otherwise.clone());
        }
        let is_empty = parsed.run.len() as usize == self.violators.len();
        if is_empty && self.options.mode == Mode::Overwrite && !self.options.allow_empty {
            let message = format!(
                "the overwrite has no rows, and would empty {}",
                self.options.type_name
            );
            let hint = "check the file, or pass --allow-empty if that is meant";
            return Err(self
                .options
                .in_file(needs_option("allow_empty", message, hint)));
        }
        Ok(())
    }

    /// Reads the source to its end, if the load has a key. Nothing can be parsed after that.
    async fn digest(&mut self) -> Result<Option<Digest>> {
        if let Some(mut source) = self.source.get_mut().take_if(|_| self.key.is_some()) {
            let digest = tokio::task::spawn_blocking(move || source.digest()).await;
            let digest = digest.map_err(Error::internal)?;
            self.digest = digest.map_err(|fault| self.options.unreadable(&fault))?;
        }
        Ok(self.digest)
    }

    async fn parse_once(&mut self, snapshot: &Snapshot) -> Result<Parsed> {
        let tables = snapshot.projection().tables();
        let table = snapshot
            .table(tables.named(&self.options.type_name)?.id)
            .await?;
        if let Some(source) = self.source.get_mut().take_if(|_| self.parsed.is_none()) {
            let parsed = self.parse(source, snapshot, &table.layout).await;
            self.parsed = Some((tables.clone(), parsed));
        }
        let Some((parsed_for, parsed)) = &mut self.parsed else {
            return Err(Error::internal("a load's source is gone"));
        };
        let fence = snapshot.projection().fence();
        if let Some(parsed) = parsed.as_mut().ok().filter(|parsed| parsed.fence != fence) {
            (parsed.run, parsed.fence) = (
                Arc::new(parsed.run.restaged(snapshot.engine()).await?),
                fence,
            );
        }
        if !parsed_for.same_as(tables) {
            // The source cannot be read again, so which rows are malformed cannot be decided anew.
            let parsed = parsed.as_mut().map_err(|_| schema_changed())?;
            let sets_aside =
                |error: &Error| self.options.set_aside && error.code() == ErrorCode::Invalid;
            let same_columns =
                parsed.run.layout.def.def.columns() == table.layout.def.def.columns();
            if !same_columns && !parsed.findings.malformed.rows.is_empty() {
                return Err(schema_changed());
            }
            let refitted = refit::refit(&parsed.run, &table.layout, snapshot, &self.options).await;
            parsed.run = refitted.map_err(|e| if sets_aside(&e) { schema_changed() } else { e })?;
            *parsed_for = tables.clone();
        }
        parsed.clone()
    }

    async fn parse(
        &self,
        mut source: Source,
        snapshot: &Snapshot,
        layout: &Arc<Layout>,
    ) -> Result<Parsed> {
        let engine = snapshot.engine();
        let (sender, mut chunks) = tokio::sync::mpsc::channel(2);
        let job = parse::Job {
            engine: engine.clone(),
            layout: layout.clone(),
            options: self.options.clone(),
            chunks: sender,
        };
        let parsing = tokio::task::spawn_blocking(move || (job.run(&mut source), source));
        let (mut run, mut lines) = (RunBuilder::new(engine, layout).spooled(), Vec::new());
        while let Some(chunk) = chunks.recv().await {
            lines.extend(chunk.lines);
            run.push(chunk.rows).await?;
        }
        let (findings, source) = parsing.await.map_err(Error::internal)?;
        *self.source.lock() = Some(source);
        let findings = findings?;
        let name = self.options.name.clone();
        Ok(Parsed {
            run: Arc::new(
                run.finish(Origin::File {
                    name,
                    lines: lines.into(),
                })
                .await?,
            ),
            findings: findings.into(),
            fence: snapshot.projection().fence(),
        })
    }

    /// Puts the rows, leaving out those that break a constraint if the load sets rows aside.
    async fn play(
        &self,
        parsed: &Parsed,
        draft: &mut Draft,
        limit: usize,
    ) -> Result<BTreeMap<u32, Error>> {
        let mut set_aside = BTreeMap::new();
        for pass in 1.. {
            draft.start_over();
            if self.options.set_aside && pass < MAX_PASSES {
                // An edge can miss both its ends.
                draft.collect_violations(limit.saturating_mul(2));
            } else if self.options.set_aside {
                draft.collect_violations(0);
            }
            let included = |row| !set_aside.contains_key(&row);
            match self.options.mode {
                Mode::Overwrite => {
                    let mut spared = parsed.findings.spared.clone();
                    for row in set_aside.keys() {
                        spared.push(Some(parsed.run.key(*row).bytes()))?;
                    }
                    draft
                        .overwrite_sparing(&parsed.run, included, &spared)
                        .await?;
                }
                mode => draft.put(mode, &parsed.run, included).await?,
            }
            draft.check_constraints().await?;
            let found = draft.take_violations();
            let settled = set_aside_first_kind(found, &mut set_aside);
            if let Some(error) = set_aside
                .values()
                .nth(limit - parsed.findings.malformed.rows.len())
            {
                return Err(error.clone());
            }
            if settled {
                break;
            }
        }
        Ok(set_aside)
    }
}

fn schema_changed() -> Error {
    Error::new(ErrorCode::Conflict, "the schema changed during the load")
        .with_hint("nothing was committed; load the file again")
}

/// Returns whether the draft is already free of those rows: one with a bad key is never put.
fn set_aside_first_kind(found: Vec<Violation>, set_aside: &mut BTreeMap<u32, Error>) -> bool {
    let first = found.iter().map(|violation| violation.broken).min();
    for violation in found.into_iter().filter(|v| Some(v.broken) == first) {
        set_aside.entry(violation.row).or_insert(violation.error);
    }
    matches!(first, None | Some(Broken::Key))
}
