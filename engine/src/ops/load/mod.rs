//! Loading a file as one write. Parsing runs on a blocking thread, and rows stream to storage.

mod batches;
mod builder;
mod cloud;
mod database;
mod dataset;
mod host;
mod inputs;
mod refit;
mod source;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ferryline_formats::read::{Findings, Job, Options, Reject, Rejects, Reliance, needs_option};
use ferryline_formats::values::{declared_columns, row_to_json};
use ferryline_protocol::{ErrorCode, Mode, Receipt, Schema, TableDef, Tables, Terms};
use futures::FutureExt;
use parking_lot::Mutex;

pub use builder::Load;
pub use database::{SourceIndex, SourceTable, describe_database};
use host::{LoadHost, Piece};
use source::Source;

use crate::error::{Error, PublicError, Result};
use crate::resources::memory::Held;
use crate::resources::virtual_time::{after_blocking_tasks, joined};
use crate::state::snapshot::Snapshot;
use crate::tables::layout::Layout;
use crate::write::change::Change;
use crate::write::idempotency::{Digest, Record};
use crate::write::prepare::{
    Broken, Draft, Lines, Origin, Patch, Run, RunBuilder, Violation, match_columns,
};

/// Setting a row aside can make another break a unique group. This bounds such a chain.
const MAX_PASSES: usize = 32;
/// How many rejected rows are read back at a time, so that their limit is met before the memory is taken.
const ROWS_AT_A_TIME: usize = 1024;

/// What a load did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Loaded {
    /// The commit and the counts.
    pub receipt: Receipt,
    /// The rows that were set aside, by file and line.
    pub rejects: Vec<Reject>,
}

/// A load that can be prepared at one snapshot after another. Its source is read once.
pub struct LoadPlan {
    options: Arc<Options>,
    /// In a mutex only so that the plan is `Sync` whatever the reader is.
    source: Mutex<Option<Source>>,
    terms: Terms,
    listener: Option<builder::Listener>,
    digest: Option<Digest>,
    parsed: Option<(Arc<Tables>, Result<Parsed>)>,
    /// The rows that broke a constraint in the latest preparation.
    violators: Vec<Reject>,
    _violators_memory: Option<Held>,
}

#[derive(Clone)]
struct Parsed {
    run: Arc<Run>,
    findings: Arc<Findings>,
    /// The branch's fence when the rows were staged. After a newer one they must be staged again.
    fence: u64,
    _rejects_memory: Arc<Held>,
}

impl LoadPlan {
    /// Refuses a load that no snapshot could accept.
    pub fn new(load: Load) -> Result<Self> {
        let (listener, (options, terms, source)) = (load.listener.clone(), load.open()?);
        Ok(Self {
            listener,
            terms,
            digest: None,
            options: Arc::new(options),
            source: Mutex::new(Some(source)),
            parsed: None,
            violators: Vec::new(),
            _violators_memory: None,
        })
    }

    /// The same for one that shares its draft with other work, and so cannot start over.
    pub fn beside_others(load: Load) -> Result<Self> {
        let plan = Self::new(load)?;
        match plan.options.set_aside {
            true => Err(Error::invalid(
                "a load that comes with a schema change sets no rows aside",
            )
            .with_hint("load afterwards, or leave `rejects` out")),
            false => Ok(plan),
        }
    }

    /// The result, once the latest preparation has its receipt.
    pub fn finish(self, receipt: Receipt) -> Loaded {
        let mut rejects = self.violators;
        if let Some((_, Ok(parsed))) = self.parsed {
            rejects.extend(Arc::unwrap_or_clone(parsed.findings).malformed.rows);
        }
        rejects.retain(|_| !receipt.replayed);
        rejects.sort_by(|one, other| place(one).cmp(&place(other)));
        Loaded { receipt, rejects }
    }

    async fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let snapshot = &draft.snapshot.clone();
        let layout = &snapshot.table_named(&self.options.type_name).await?.layout;
        let patch = self
            .options
            .rule
            .as_ref()
            .map(|rule| Patch::new(snapshot.engine(), layout, rule))
            .transpose()?;
        let parsed = match &patch {
            Some(patch) => {
                self.parse_once(snapshot, &layout.patch(patch.is_partial)?)
                    .await?
            }
            None => {
                if self.options.mode == Mode::Upsert {
                    match_columns(&layout.def, None)?;
                }
                self.parse_once(snapshot, layout).await?
            }
        };
        let limit = snapshot.engine().settings.max_rejects;
        let violations = self.put(&parsed, patch.as_ref(), draft, limit).await;
        let violations =
            violations.map_err(|error| error.map(|error| self.options.advise(error)))?;
        self.read_violators(&parsed, violations, snapshot).await?;
        self.check_outcome(&parsed)?;
        draft.count_rejected(parsed.findings.malformed.rows.len() + self.violators.len());
        Ok(())
    }

    /// Reads back the rows that broke a constraint, which share a limit with the malformed ones.
    async fn read_violators(
        &mut self,
        parsed: &Parsed,
        violations: BTreeMap<u32, Error>,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let (engine, mut violators) = (
            snapshot.engine(),
            Rejects::after(&parsed.findings.malformed),
        );
        let memory = engine.memory.work.hold();
        let (numbers, errors): (Vec<_>, Vec<_>) = violations.into_iter().unzip();
        let mut errors = errors.into_iter().map(Error::into_public);
        for numbers in numbers.chunks(ROWS_AT_A_TIME) {
            let rows = parsed.run.take(snapshot.files(), numbers).await?;
            let rows = declared_columns(&parsed.run.layout.def.def, rows);
            for (position, error) in (0..numbers.len()).zip(&mut errors) {
                let row = row_to_json(&rows, position)?;
                memory.try_grow(violators.push_violator(row, error, &engine.settings)?)?;
            }
        }
        (self.violators, self._violators_memory) = (violators.rows, Some(memory));
        Ok(())
    }

    /// Refuses a load that has too little left once its bad rows are set aside.
    fn check_outcome(&self, parsed: &Parsed) -> Result<()> {
        let set_aside = HashSet::<_>::from_iter(self.violators.iter().map(place));
        let is_unproven = |reliance: &&Reliance| {
            reliance
                .lines
                .iter()
                .all(|line| set_aside.contains(&(file_of(&reliance.otherwise), *line)))
        };
        if let Some(unproven) = parsed.findings.reliances.iter().find(is_unproven) {
            return Err(unproven.otherwise.clone().into());
        }
        let is_empty = parsed.run.all_rows() == self.violators.len() as u64;
        let (name, rule) = (&self.options.type_name, self.options.rule.as_ref());
        let loss = match self.options.mode {
            Mode::Overwrite => Some(format!("the overwrite has no rows, and would empty {name}")),
            _ => rule
                .and_then(|rule| rule.delete_missing.as_ref())
                .map(|_| format!("the upsert has no rows, so every {name} would count as missing")),
        };
        if let Some(message) = loss.filter(|_| is_empty && !self.options.allow_empty) {
            let hint = "check the file, or pass `allow_empty` if that is meant";
            return Err(self
                .options
                .in_file(needs_option("allow_empty", message, hint))
                .into());
        }
        Ok(())
    }

    /// Reads the source to its end. Nothing can be parsed after that.
    async fn read_digest(&mut self) -> Result<Digest> {
        if let Some(mut source) = self.source.get_mut().take() {
            let options = self.options.clone();
            self.digest =
                joined(tokio::task::spawn_blocking(move || source.digest(&options))).await??;
        }
        self.digest
            .ok_or_else(|| Error::internal("a load's source is gone"))
    }

    async fn parse_once(&mut self, snapshot: &Snapshot, layout: &Arc<Layout>) -> Result<Parsed> {
        let tables = snapshot.projection().tables();

        if let Some(source) = self.source.get_mut().take_if(|_| self.parsed.is_none()) {
            let parsed = self.parse(source, snapshot, layout).await;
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
            let same_columns = parsed.run.layout.def.def.columns() == layout.def.def.columns();
            // A patch says by position which columns its rows gave.
            if !same_columns
                && (self.options.rule.is_some() || !parsed.findings.malformed.rows.is_empty())
            {
                return Err(schema_changed());
            }
            if !refit::reads_alike(&parsed.run.layout.def.def, &layout.def.def, &self.options) {
                return Err(schema_changed());
            }
            let refitted = refit::refit(&parsed.run, layout, snapshot, &self.options).await;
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
        let host = LoadHost {
            engine: engine.clone(),
            chunks: sender,
            decoding: engine.memory.work.hold(),
            rejects: engine.memory.work.hold().into(),
        };
        let (rejects_memory, of, options) =
            (host.rejects.clone(), layout.clone(), self.options.clone());
        let parsing = tokio::task::spawn_blocking(move || {
            (read_parts(&mut source, &of, &options, &host), source)
        });
        let (mut run, mut names, mut lines) = (
            RunBuilder::new(engine, layout).spooled(),
            Vec::new(),
            Lines::default(),
        );
        if !self.needs_every_key(&layout.def) {
            run = run.unlisted_if_large();
        }
        after_blocking_tasks().await;
        while let Some(piece) = chunks.recv().await {
            match piece {
                Piece::File(name) => names.push((run.rows(), name)),
                Piece::Rows(chunk) => {
                    chunk.lines.into_iter().for_each(|line| lines.push(line));
                    run.push(chunk.rows).await?;
                    self.listener
                        .iter()
                        .for_each(|listener| listener(run.rows().into()));
                }
            }
        }
        let (findings, source) = parsing.await.map_err(Error::internal)?;
        *self.source.lock() = Some(source);
        let findings = findings?;

        Ok(Parsed {
            run: Arc::new(
                run.finish(Origin::Files {
                    names: names.into(),
                    lines: lines.into(),
                })
                .await?,
            ),
            findings: findings.into(),
            _rejects_memory: rejects_memory,
            fence: snapshot.projection().fence(),
        })
    }

    /// Whether its rows bear on each other, or on other tables, by more than being distinct.
    fn needs_every_key(&self, def: &TableDef) -> bool {
        let is_counted = |(end, _)| def.group(end).role.limit().is_some();
        self.options.rule.is_some()
            || def.endpoints().any(is_counted)
            || (self.options.mode == Mode::Overwrite && !def.incident.is_empty())
    }

    /// The run to put, and whether it is sure to be refused.
    async fn screened(
        &self,
        parsed: &Parsed,
        draft: &mut Draft,
        limit: usize,
    ) -> Result<(Arc<Run>, bool)> {
        let (mode, run) = (self.options.mode, &parsed.run);
        let screened =
            Box::pin(draft.screen(run, mode, if self.options.set_aside { limit } else { 0 }))
                .await?;
        // An overwrite spares the stored rows of those that it sets aside, and so must know all its keys.
        let spares = mode == Mode::Overwrite
            && self.options.set_aside
            && (screened.0.len() > 0 || !parsed.findings.spared.is_empty());
        Ok(match run.unlisted.as_ref().filter(|_| spares) {
            Some(all) => (
                Arc::new(run.listing(draft.snapshot.files(), &all.rows, mode).await?),
                false,
            ),
            None => screened,
        })
    }

    /// Puts the rows, leaving out those that break a constraint if the load sets rows aside.
    async fn put(
        &self,
        parsed: &Parsed,
        patch: Option<&Patch>,
        draft: &mut Draft,
        limit: usize,
    ) -> Result<BTreeMap<u32, Error>> {
        let ((run, is_doomed), mut set_aside) =
            (self.screened(parsed, draft, limit).await?, BTreeMap::new());
        for pass in 1.. {
            match pass {
                1 => draft.close_unchanged(),
                _ => draft.start_over(),
            }
            if self.options.set_aside && pass < MAX_PASSES {
                // An edge can miss both its ends.
                draft.collect_violations(limit.saturating_mul(2));
            } else if self.options.set_aside {
                draft.collect_violations(0);
            }
            let included = |row| !set_aside.contains_key(&run.origin.given_row(row));
            match self.options.mode {
                _ if let Some(patch) = patch => {
                    Box::pin(draft.upsert(patch, &run, included, &parsed.findings.spared)).await?
                }
                Mode::Overwrite => {
                    let mut spared = parsed.findings.spared.clone();
                    for row in (0..run.len()).filter(|row| !included(*row)) {
                        spared.push_from(run.keys(), row)?;
                    }
                    draft.overwrite_sparing(&run, included, &spared).await?;
                }
                mode => draft.put(mode, &run, included).await?,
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
        match is_doomed {
            true => Err(Error::internal(
                "a load passed its checks with rows unchecked",
            )),
            false => Ok(set_aside),
        }
    }
}

impl Change for LoadPlan {
    type Output = ();

    fn terms(&self) -> &Terms {
        &self.terms
    }

    async fn prepare(&mut self, draft: &mut Draft) -> Result<()> {
        self.apply(draft).boxed().await
    }

    async fn digest(&mut self, _: &Schema) -> Result<Digest> {
        self.read_digest().await
    }

    fn replay(&self, _: &Record) -> Result<()> {
        Ok(())
    }
}

fn read_parts(
    source: &mut Source,
    layout: &Layout,
    options: &Options,
    host: &LoadHost,
) -> Result<Findings> {
    let mut findings = Findings::default();
    while let Some(options) = source.next_part(options)? {
        host.pass_on(Piece::File(options.name.clone()))?;
        let job = Job {
            row_schema: &layout.rows,
            options: &options,
            settings: &host.engine.settings,
            random: &host.engine.random,
            host,
        };
        findings = match source.take_batches() {
            Some(batches) => job.run_batches(batches, findings)?,
            None => job.run(source, findings)?,
        };
    }
    Ok(findings)
}

fn place(reject: &Reject) -> (Option<&str>, u64) {
    (file_of(&reject.error), reject.line)
}

fn file_of(error: &PublicError) -> Option<&str> {
    error.detail("file")?.as_str()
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
