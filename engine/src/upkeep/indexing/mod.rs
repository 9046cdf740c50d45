//! A change to an index, from its build to the maintenance commit that lands it.

mod plan;

use std::collections::HashSet;
use std::sync::Arc;

use ferryline_protocol::{ErrorCode, IndexDef, IndexKind, TableId};
use futures::future::{FutureExt, OptionFuture};

use plan::{Input, Planner};

use crate::error::{Error, Result};
use crate::query::search::{Index, IndexInfo, describe_index};
use crate::state::engine::{Claim, MAX_INDEX_REQUESTS};
use crate::state::snapshot::Snapshot;
use crate::store::storage::FileId;
use crate::tables::layout::Layout;
use crate::tables::segment_build::build;
use crate::tables::table::{Files, Segment, Table, TableEdit, covers};
use crate::telemetry::{INDEX_BUILDS, INDEX_WAITS, Share};

/// Stored segments that no table version lists yet, and what becomes of their index.
pub struct Indexed {
    index: IndexDef,
    purpose: Purpose,
    layout: Arc<Layout>,
    /// The branch's fence when it was built. After a newer one, a cleanup may remove its files.
    fence: u64,
    segments: Vec<(Segment, Vec<Input>)>,
    _claim: Arc<Claim>,
}

enum Purpose {
    Create,
    Update,
    /// An update that a commit waits for, and that so waits for no other build.
    Overdue,
    Drop,
}

/// Builds a new index over all the rows that the table has here.
pub async fn build_index(snapshot: &Snapshot, wanted: &Index) -> Result<Indexed> {
    let index = wanted.define(snapshot.projection())?;
    require_no_rival(&index, snapshot.projection().indexes())?;
    let Ok(_permit) = snapshot.engine().jobs.index_requests.try_acquire() else {
        let message = format!("{MAX_INDEX_REQUESTS} indexes are waiting to be built");
        return Err(Error::new(ErrorCode::Overloaded, message)
            .with_hint("nothing was committed; ask again once they are done"));
    };
    let groups = planner(
        snapshot,
        snapshot.table(index.table).await?,
        &index,
        HashSet::new(),
    )
    .all();
    build_segments(snapshot, index, Purpose::Create, groups).await
}

/// Looks up a new index in a state after its commit, or explains why it is not there.
pub async fn landed_index(snapshot: &Snapshot, index: &IndexDef) -> Result<IndexInfo> {
    let kept = snapshot.projection().indexes();
    if kept.contains(index) {
        return describe_index(snapshot, index).await;
    }
    require_no_rival(index, kept)?;
    let message = "the index or its column was dropped during the build";
    Err(Error::new(ErrorCode::Conflict, message))
}

/// Builds one segment for the index that lags most, if any lags by `index_lag_rows` or has
/// segments to merge.
pub async fn update_an_index(snapshot: &Snapshot) -> Result<Option<Indexed>> {
    let mut lags = Vec::new();
    for index in snapshot.projection().indexes().iter() {
        let table = snapshot.table(index.table).await?;
        let group = planner(
            snapshot,
            table,
            index,
            snapshot.engine().jobs.claimed(&index.name()),
        )
        .next();
        lags.extend(group.map(|group| (table.unindexed_rows(index), index.clone(), group)));
    }
    lags.sort_by_key(|(lag, ..)| std::cmp::Reverse(*lag));
    let mut outcome = Ok(None);
    // One that cannot be built must not hold the others up.
    for (_, index, group) in lags {
        match build_segments(snapshot, index, Purpose::Update, vec![group]).await {
            Ok(built) if built.segments.is_empty() => {}
            Ok(built) => return Ok(Some(built)),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// Segments for the search indexes of a table that its writers have outrun. This bounds the rows that a
/// search has to scan. A failure leaves them unindexed, and the commit goes on.
pub async fn overdue_segments(head: &Snapshot, table: TableId) -> Vec<Indexed> {
    let (jobs, mut built) = (&head.engine().jobs, Vec::new());
    let is_searched = |index: &&IndexDef| index.table == table && index.kind != IndexKind::Btree;
    for index in head.projection().indexes().iter().filter(is_searched) {
        let taken = &jobs.claimed(&index.name()) | &jobs.fruitless(&index.name());
        let Some(inputs) = head
            .opened(table)
            .and_then(|table| planner(head, table, index, taken).overdue())
        else {
            continue;
        };
        metrics::counter!(INDEX_WAITS).increment(1);
        let claim = claim_of(index, &inputs);
        match Box::pin(build_segments(
            head,
            index.clone(),
            Purpose::Overdue,
            vec![inputs],
        ))
        .await
        {
            Ok(done) if !done.segments.is_empty() => built.push(done),
            failed => {
                failed
                    .inspect_err(|error| tracing::warn!(%error, "an overdue index build failed"))
                    .ok();
                jobs.note_fruitless(&claim);
            }
        }
    }
    built
}

fn planner<'a>(
    at: &'a Snapshot,
    table: &'a Table,
    index: &'a IndexDef,
    taken: HashSet<FileId>,
) -> Planner<'a> {
    Planner {
        table,
        index,
        settings: &at.engine().settings,
        taken,
    }
}

fn claim_of(index: &IndexDef, inputs: &[Input]) -> Claim {
    Claim {
        index: index.name(),
        files: inputs.iter().map(|input| input.file.id).collect(),
    }
}

/// An index as it is, and the change that drops it.
pub async fn drop_index(
    snapshot: &Snapshot,
    type_name: &str,
    column: &str,
    kind: Option<IndexKind>,
) -> Result<(IndexInfo, Indexed)> {
    let table = snapshot.projection().tables().named(type_name)?;
    table.def.position(column)?;
    let is_meant = |index: &&IndexDef| {
        index.table == table.id
            && index.column == column
            && kind.is_none_or(|kind| kind == index.kind)
    };
    let index = match Vec::from_iter(snapshot.projection().indexes().iter().filter(is_meant))[..] {
        [index] => index,
        [] => {
            let message = format!("column {column} of {type_name} has no such index");
            return Err(
                Error::new(ErrorCode::NotFound, message).with_hint("`indexes` shows the indexes")
            );
        }
        _ => {
            return Err(
                Error::invalid(format!("column {column} has several indexes"))
                    .with_hint("say which with `kind`"),
            );
        }
    };
    Ok((
        describe_index(snapshot, index).await?,
        build_segments(snapshot, index.clone(), Purpose::Drop, Vec::new()).await?,
    ))
}

#[tracing::instrument(name = "index", level = "debug", skip_all)]
async fn build_segments(
    snapshot: &Snapshot,
    index: IndexDef,
    purpose: Purpose,
    groups: Vec<Vec<Input>>,
) -> Result<Indexed> {
    let (engine, table, mut segments) = (
        snapshot.engine(),
        snapshot.table(index.table).await?,
        Vec::new(),
    );
    let claim = engine.jobs.claim(claim_of(&index, &groups.concat()));
    for inputs in groups {
        engine.require_writable().await?;
        let _counted = Share::of(metrics::gauge!(INDEX_BUILDS), 1);
        let turn =
            (!matches!(purpose, Purpose::Overdue)).then(|| engine.jobs.index_builds.acquire());
        let _permit = OptionFuture::from(turn).await;
        let built = build(snapshot.files(), table, &index, &inputs)
            .boxed()
            .await?;
        let is_whole =
            |(segment, _): &(Segment, _)| inputs.iter().all(|input| covers(segment, input.id));
        if let Some((segment, objects)) = built.filter(is_whole) {
            engine.storage.put_all(&objects).await?;
            for fragment in &inputs {
                fragment.deletions(snapshot.files()).await?;
            }
            segments.push((segment, inputs));
        }
    }
    Ok(Indexed {
        index,
        purpose,
        layout: table.layout.clone(),
        fence: snapshot.projection().fence(),
        segments,
        _claim: claim,
    })
}

impl Indexed {
    pub(crate) fn table(&self) -> TableId {
        self.index.table
    }

    /// The index that it is of.
    pub fn index(&self) -> &IndexDef {
        &self.index
    }

    /// The branch's indexes with this change, if that is one to their list.
    pub(crate) fn redefine(&self, kept: &[IndexDef]) -> Option<Arc<[IndexDef]>> {
        let others = kept.iter().filter(|other| !other.rivals(&self.index));
        match self.purpose {
            // Of two that were built at once, the first to land stays.
            Purpose::Create => require_no_rival(&self.index, kept)
                .ok()
                .map(|()| others.chain([&self.index]).cloned().collect()),
            Purpose::Update | Purpose::Overdue => None,
            Purpose::Drop => Some(others.cloned().collect()),
        }
    }

    /// Adds each segment that still describes the table. It cannot fail the commit.
    pub(crate) async fn land(&self, head: &Snapshot, edit: &mut TableEdit) {
        if head.projection().fence() != self.fence
            || !edit.base().layout.has_the_columns_of(&self.layout)
        {
            return;
        }
        for (segment, inputs) in &self.segments {
            match still_describe(inputs, head.files(), edit).await {
                Ok(true) => replace_rivals(segment, edit),
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "an index segment is abandoned"),
            }
        }
    }
}

fn require_no_rival(index: &IndexDef, kept: &[IndexDef]) -> Result<()> {
    if !kept.iter().any(|other| other.rivals(index)) {
        return Ok(());
    }
    let message = format!(
        "column {} has an index of kind {} already",
        index.column, index.kind
    );
    Err(Error::new(ErrorCode::AlreadyExists, message)
        .with_hint("it keeps up by itself; drop it first to change it"))
}

/// Whether each fragment id still names the same file, with no row revived, or is gone for good.
/// After a merge or a restore, an id may name another file, or not be assigned yet.
async fn still_describe(inputs: &[Input], files: &Files, edit: &TableEdit) -> Result<bool> {
    let table = edit.base();
    for was in inputs {
        let holds = match table.position(was.id).map(|at| &table.fragments[at]) {
            Some(is) => {
                is.file.id == was.file.id
                    && is
                        .deletions(files)
                        .await?
                        .is_superset(was.deletions(files).await?)
            }
            // A checkpoint that is under way may give this id to the inline rows before it.
            None => was.id < table.next_fragment && table.inline_fragments().all(|f| f.id > was.id),
        };
        if !holds {
            return Ok(false);
        }
    }
    Ok(true)
}

/// No fragment may be in two segments of one index. The new one replaces those that it has all of.
fn replace_rivals(new: &Segment, edit: &mut TableEdit) {
    let ids = Vec::from_iter(edit.base().fragments.iter().map(|f| f.id));
    let is_rival = |old: &Segment| {
        old.name == new.name && ids.iter().any(|id| covers(old, *id) && covers(new, *id))
    };
    let has_more = |old: &Segment| ids.iter().any(|id| covers(old, *id) && !covers(new, *id));
    if !edit
        .segments
        .iter()
        .any(|old| is_rival(old) && has_more(old))
    {
        edit.segments.retain(|old| !is_rival(old));
        edit.segments.push(new.clone());
    }
}
