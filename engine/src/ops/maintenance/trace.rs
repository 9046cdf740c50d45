//! Finds the objects that catalog versions name.
//!
//! What was found for a run of versions is kept as a *trace*, so that the next cleanup reads only
//! the commits since. A trace states facts about immutable objects: losing one costs only time.
//!
//! ```text
//! (mark, the last version that names the object)*  checksum
//! ```

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::BufMut;
use ferryline_protocol::{Checksum, CommitId, ErrorCode, LifeId, Pin, TableId};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Meter, PathHash, family_mark, is_a_family, mark};
use crate::error::Result;
use crate::state::catalog::{self, Step, StoredVersion, Walk};
use crate::state::engine::Engine;
use crate::store::folders;
use crate::store::storage::{Object, PARALLEL_REQUESTS, Storage};
use crate::tables::table::{Files, Table, family_of};

/// A trace of this many versions is not extended, so that none is rewritten for ever.
const FULL_TRACE: u64 = 1 << 15;
/// Reading fewer versions than this is quicker than reading their trace.
const SHORTEST_TRACE: u64 = 16;
const MAX_KNOWN_TABLES: usize = 1 << 16;

/// Each object, with the last version that names it.
type Uses = HashMap<PathHash, u64>;

pub struct Tracer<'a> {
    engine: &'a Arc<Engine>,
    meter: &'a Meter,
    /// Where traces are kept, and whether this one adds to them.
    traces: &'a Storage,
    saves: bool,
    stored: HashMap<LifeId, Vec<RangeInclusive<u64>>>,
    /// The traces that are worth keeping.
    pub used: Mutex<Vec<PathHash>>,
    /// The table versions that walks start from, which branches share.
    known_tables: Mutex<HashMap<TableVersion, Marks>>,
}

type Marks = Arc<[PathHash]>;
/// A table, its number, and the commit that gave it that if it has a tail.
type TableVersion = (TableId, u64, Option<CommitId>);

/// What one table version needs.
struct Traced {
    marks: Marks,
    /// The next version is opened from it.
    table: Option<Table>,
}

fn path_of(life: LifeId, versions: &RangeInclusive<u64>) -> Path {
    Path::from(folders::CLEANUP).join(format!(
        "{life}-{}-{}.trace",
        versions.start(),
        versions.end()
    ))
}

fn parse(path: &Path) -> Option<(LifeId, RangeInclusive<u64>)> {
    let (life, versions) = path.filename()?.strip_suffix(".trace")?.split_once('-')?;
    let (first, last) = versions.split_once('-')?;
    Some((
        life.parse().ok()?,
        first.parse().ok()?..=last.parse::<u64>().ok()?.min(1 << 62),
    ))
}

impl<'a> Tracer<'a> {
    pub async fn new(
        engine: &'a Arc<Engine>,
        meter: &'a Meter,
        traces: &'a Storage,
        saves: bool,
    ) -> Result<Self> {
        let (mut stored, mut listing) = (
            HashMap::<_, Vec<_>>::new(),
            traces.list(&folders::CLEANUP.into()),
        );
        while let Some(object) = listing.try_next().await? {
            if let Some((life, versions)) = parse(&object.location) {
                stored.entry(life).or_default().push(versions);
            }
        }
        Ok(Self {
            engine,
            meter,
            traces,
            saves,
            stored,
            used: Mutex::default(),
            known_tables: Mutex::default(),
        })
    }

    /// What a run of versions needs.
    pub async fn versions(
        &self,
        life: LifeId,
        versions: RangeInclusive<u64>,
    ) -> Result<Vec<PathHash>> {
        let (floor, last) = versions.into_inner();
        let (mut marks, mut next) =
            futures::try_join!(self.name_of(life), self.checkpoint_of(life, floor))?;
        let kept = next..=floor;
        while next <= last {
            let (end, uses) = self.trace_from(life, next, last).await?;
            marks.extend(needed(uses, &kept));
            next = end + 1;
        }
        Ok(marks)
    }

    /// What one commit needs, if it is read at `version`.
    pub async fn commit(&self, id: CommitId, version: u64) -> Result<Vec<PathHash>> {
        let mut marks = self.name_of(id.life()).await?;
        if version != id.version() {
            // Its own row is still read from its own version.
            marks.extend(self.own_objects(id.life(), id.version()).await?);
        }
        marks.extend(self.state(id.life(), version).await?);
        Ok(marks)
    }

    /// What one version needs.
    pub async fn state(&self, life: LifeId, version: u64) -> Result<Vec<PathHash>> {
        let mut uses = Uses::new();
        let kept = self.checkpoint_of(life, version).await?..=version;
        self.walk(life, kept.clone(), &mut uses).await?;
        Ok(needed(uses, &kept).collect())
    }

    /// What a state that was handed out needs. No backup copies it.
    pub async fn hand_out(&self, state: CommitId) -> Result<Vec<PathHash>> {
        let (life, version, mut uses) = (state.life(), state.version(), Uses::new());
        self.walk(life, version..=version, &mut uses).await?;
        let slots = catalog::slots(&self.engine.storage, life);
        let tail = self.checkpoint_of(life, version).await?..version;
        let tail = tail.map(|version| mark(&slots.path(version)));
        Ok(uses.into_keys().chain(tail).collect())
    }

    /// A state needs the versions from there on. Their own files are kept too, since a backup that
    /// is interrupted opens at the last that it has copied.
    async fn checkpoint_of(&self, life: LifeId, version: u64) -> Result<u64> {
        let stored = StoredVersion::read(&self.engine.storage, life, version).await?;
        Ok(*stored.needs().start())
    }

    async fn own_objects(&self, life: LifeId, version: u64) -> Result<Vec<PathHash>> {
        let stored = StoredVersion::read(&self.engine.storage, life, version).await?;
        Ok(stored.objects().iter().map(mark).collect())
    }

    /// Version 1 holds the branch's name, by which access to all its commits is decided.
    async fn name_of(&self, life: LifeId) -> Result<Vec<PathHash>> {
        match self.own_objects(life, 1).await {
            Err(error) if error.code() == ErrorCode::Corrupt => Ok(Vec::new()),
            objects => objects,
        }
    }

    /// One trace that has `first`, stored or made now, with its last version.
    async fn trace_from(&self, life: LifeId, first: u64, last: u64) -> Result<(u64, Uses)> {
        let stored = self.stored.get(&life).into_iter().flatten();
        let best = stored
            .filter(|versions| versions.contains(&first))
            .max_by_key(|versions| versions.end());
        let (mut uses, mut next) = (Uses::new(), first);
        if let Some(versions) = best
            && let Some(stored) = self.read(life, versions).await?
        {
            (uses, next) = (stored, versions.end() + 1);
            if next > last || next - versions.start() >= FULL_TRACE {
                self.used.lock().push(mark(&path_of(life, versions)));
                return Ok((*versions.end(), uses));
            }
        }
        let end = last.min(first + FULL_TRACE - 1).max(next);
        self.walk(life, next..=end, &mut uses).await?;
        uses.retain(|_, version| *version >= first);
        if self.saves && end + 1 - first >= SHORTEST_TRACE {
            self.save(
                path_of(life, &(first..=end)),
                catalog::commit_at(&self.engine.storage, life, end)
                    .await?
                    .id,
                &uses,
                best.map(|old| path_of(life, old)),
            )
            .await?;
        }
        Ok((end, uses))
    }

    /// `None` if it is gone or damaged.
    async fn read(&self, life: LifeId, versions: &RangeInclusive<u64>) -> Result<Option<Uses>> {
        let path = path_of(life, versions);
        let last = match catalog::commit_at(&self.engine.storage, life, *versions.end()).await {
            Err(error) if error.code() == ErrorCode::Corrupt => return Ok(None),
            last => last?.id,
        };
        let decode = |bytes: &[u8]| {
            let (body, checksum) = bytes.split_last_chunk()?;
            let numbers = body
                .as_chunks()
                .0
                .as_chunks::<2>()
                .0
                .iter()
                .map(|pair| pair.map(u64::from_le_bytes).into());
            (seal(&path, last, body) == *checksum)
                .then(|| numbers.collect::<Vec<(u64, u64)>>().into_iter().collect())
        };
        Ok(self
            .traces
            .get(&path)
            .await?
            .and_then(|bytes| decode(&bytes)))
    }

    async fn save(
        &self,
        path: Path,
        last: CommitId,
        uses: &Uses,
        replaced: Option<Path>,
    ) -> Result<()> {
        let mut bytes = Vec::with_capacity(16 * uses.len() + 8);
        for (mark, version) in uses {
            bytes.put_u64_le(*mark);
            bytes.put_u64_le(*version);
        }
        bytes.extend(seal(&path, last, &bytes));
        self.used.lock().push(mark(&path));
        self.traces
            .put(&Object {
                path: path.clone(),
                bytes: bytes.into(),
            })
            .await?;
        self.traces
            .delete_all(replaced.into_iter().filter(|old| *old != path).collect())
            .await
    }

    async fn walk(
        &self,
        life: LifeId,
        versions: RangeInclusive<u64>,
        uses: &mut Uses,
    ) -> Result<()> {
        let (first, last) = (*versions.start(), *versions.end());
        let mut walk = Walk::new(&self.engine.storage, life, versions);
        let mut pinned: HashMap<TableId, Traced> = HashMap::new();
        let mut note =
            |marks: &[PathHash], version| uses.extend(marks.iter().map(|mark| (*mark, version)));
        while let Some(step) = walk.next().await.transpose()? {
            let (state, version) = (&step.catalog.projection, step.catalog.projection.version());
            let dropped = pinned.extract_if(|table, _| state.pin(*table).is_none());
            dropped.for_each(|(_, traced)| note(&traced.marks, version - 1));
            let opens: Vec<_> = step
                .new_pins
                .iter()
                .map(|pin| self.table(&step, *pin, pinned.get(&pin.table), version == first))
                .collect();
            let opened: Vec<_> = stream::iter(opens)
                .buffered(PARALLEL_REQUESTS)
                .try_collect()
                .await?;
            for (pin, traced) in step.new_pins.iter().zip(opened) {
                pinned
                    .insert(pin.table, traced)
                    .inspect(|replaced| note(&replaced.marks, version - 1));
            }
            note(&Vec::from_iter(step.objects.iter().map(mark)), version);
            self.meter.add(1, 0);
        }
        pinned.values().for_each(|traced| note(&traced.marks, last));
        Ok(())
    }

    async fn table(
        &self,
        step: &Step,
        pin: Pin,
        earlier: Option<&Traced>,
        is_start: bool,
    ) -> Result<Traced> {
        let key = (pin.table, pin.number(), pin.tail.map(|tail| tail.commit));
        if let Some(marks) = self.known_tables.lock().get(&key).cloned() {
            return Ok(Traced { marks, table: None });
        }
        let files = Files::new(self.engine.tables.clone(), step.catalog.carried.clone());
        let table = step
            .table(
                &files,
                pin,
                earlier.and_then(|earlier| earlier.table.as_ref()),
            )
            .await?;
        let family = pin
            .tail
            .map(|tail| family_mark((pin.table, family_of(tail.version))));
        let marks: Marks = table.objects().iter().map(mark).chain(family).collect();
        let mut known = self.known_tables.lock();
        if is_start && known.len() < MAX_KNOWN_TABLES {
            known.insert(key, marks.clone());
        }
        Ok(Traced {
            marks,
            table: Some(table),
        })
    }
}

/// What is named from a retained version on. `kept` runs from its checkpoint to it, and the states
/// before it are never handed out.
fn needed(uses: Uses, kept: &RangeInclusive<u64>) -> impl Iterator<Item = PathHash> {
    let first = |mark| {
        *if is_a_family(mark) {
            kept.end()
        } else {
            kept.start()
        }
    };
    (uses.into_iter()).filter_map(move |(mark, last)| (last >= first(mark)).then_some(mark))
}

/// It covers what the trace is of too: in a restored backup, other commits may have those versions.
fn seal(path: &Path, last: CommitId, body: &[u8]) -> [u8; 8] {
    (Checksum::of(body).0 ^ Checksum::of(format!("{path}{last}").as_bytes()).0).to_le_bytes()
}
