//! How many bytes a store holds, and for what.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use serde::Serialize;

use super::survey::{Reason, Survey};
use super::sweep::Kind;
use super::trace::Tracer;
use super::{Meter, PathHash, mark, marks_of, sweep};
use crate::error::Result;
use crate::state::catalog;
use crate::state::engine::Engine;

/// The size of a store.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// What the heads of the branches need, with the registry.
    pub live_bytes: u64,
    /// What only earlier commits, tags, merge bases and deleted branches need.
    pub history_bytes: u64,
    /// What nothing needs: cleanup removes it under any retention. Loads in progress count here.
    pub reclaimable_bytes: u64,
    /// How many objects all that is.
    pub objects: u64,
    /// What holds the live and the history bytes. An object counts for each holder that needs it.
    pub refs: Vec<Holder>,
}

/// What keeps objects from being removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HolderKind {
    /// A branch, with its retained commits.
    Branch,
    /// A tag.
    Tag,
    /// The retained commits of a branch that was deleted.
    DeletedBranch,
    /// An expired commit that a merge of two branches would start from. Its name is its id.
    MergeBase,
    /// Files that `tables` gave to stock Lance, of a retained commit that has been compacted since.
    /// Its name is that commit's id.
    HandOut,
}

/// One holder's share of a store.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// What it is.
    pub kind: HolderKind,
    /// Its name.
    pub name: String,
    /// What it needs that some branch's head needs too.
    pub live_bytes: u64,
    /// What else it needs.
    pub history_bytes: u64,
    /// What nothing else needs, and so would go with it.
    pub exclusive_bytes: u64,
}

/// Measures the store. It writes nothing.
pub async fn measure_usage(engine: &Arc<Engine>, meter: &Meter) -> Result<Usage> {
    let measure = async |_| {
        let survey = Survey::take(engine, engine.registry.current().await?.refs.clone()).await?;
        let tracer = Tracer::new(engine, meter, &engine.storage, false).await?;
        let mut live = HashSet::new();
        for span in survey.live() {
            live.extend(tracer.state(span.life, span.newest.id.version()).await?);
        }
        let holdings = holdings(engine, &survey, &tracer).await?;
        live.extend(tracer.used.lock().iter());
        add_up(engine, &survey, live, holdings).await
    };
    engine
        .registry
        .read_under_floors(|refs| refs.floors.cleanups, measure)
        .await
}

async fn holdings(
    engine: &Arc<Engine>,
    survey: &Survey,
    tracer: &Tracer<'_>,
) -> Result<Vec<(HolderKind, String, HashSet<PathHash>)>> {
    let mut holders = Vec::new();
    for reason in survey.reasons(engine).await? {
        match reason {
            Reason::Versions(span) => {
                let (kind, name) = match &span.name {
                    Some(name) => (HolderKind::Branch, Some(name.clone())),
                    None => (
                        HolderKind::DeletedBranch,
                        catalog::name_of(&engine.storage, span.life).await?,
                    ),
                };
                let oldest = survey
                    .refs
                    .floors
                    .of(span.life)
                    .and_then(|floor| floor.head);
                let reasons = Vec::from_iter(oldest.map(Reason::Named).into_iter().chain([reason]));
                holders.push((kind, name.unwrap_or_default(), reasons));
            }
            Reason::MergeBase(id) => {
                holders.push((HolderKind::MergeBase, id.to_string(), vec![reason]))
            }
            Reason::HandedOut(noted) if !survey.refs.floors.spans(noted.state) => {
                holders.push((HolderKind::HandOut, noted.head.to_string(), vec![reason]))
            }
            Reason::HandedOut(noted) => tracer.used.lock().push(mark(&noted.path())),
            Reason::Named(_) => {}
        }
    }
    let tags = survey.refs.tags("").into_iter();
    holders.extend(tags.map(|tag| (HolderKind::Tag, tag.name, vec![Reason::Named(tag.head)])));
    let mut holdings = Vec::new();
    for (kind, name, reasons) in holders {
        holdings.push((kind, name, survey.marks(tracer, &reasons).await?));
    }
    Ok(holdings)
}

async fn add_up(
    engine: &Engine,
    survey: &Survey,
    live: HashSet<PathHash>,
    holdings: Vec<(HolderKind, String, HashSet<PathHash>)>,
) -> Result<Usage> {
    // Each needed object's holders, and its size.
    let mut needed: HashMap<PathHash, (usize, u64)> = HashMap::new();
    (holdings.iter().flat_map(|(.., marks)| marks))
        .for_each(|mark| needed.entry(*mark).or_default().0 += 1);
    let (mut usage, mut listing) = (Usage::default(), sweep::list(&engine.storage));
    while let Some((kind, object)) = listing.try_next().await? {
        let mut marks = marks_of(&object.location);
        // An object that is needed by its own name counts there, and not for its family too.
        let held = marks.clone().find(|mark| needed.contains_key(mark));
        let held = held.map(|mark| needed.entry(mark).or_default().1 += object.size);
        *match (kind, held) {
            (Kind::RegistryVersion(version), _)
                if version >= survey.refs.floors.oldest_registry =>
            {
                &mut usage.live_bytes
            }
            _ if marks.any(|mark| live.contains(&mark)) => &mut usage.live_bytes,
            (_, Some(())) => &mut usage.history_bytes,
            (_, None) => &mut usage.reclaimable_bytes,
        } += object.size;
        usage.objects += 1;
    }
    for (kind, name, marks) in holdings {
        let sum = |counts: &dyn Fn(&PathHash) -> bool| {
            marks
                .iter()
                .filter(|mark| counts(mark))
                .map(|mark| needed[mark].1)
                .sum()
        };
        usage.refs.push(Holder {
            kind,
            name,
            live_bytes: sum(&|mark| live.contains(mark)),
            history_bytes: sum(&|mark| !live.contains(mark)),
            exclusive_bytes: sum(&|mark| needed[mark].0 == 1),
        });
    }
    usage
        .refs
        .sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
    Ok(usage)
}
