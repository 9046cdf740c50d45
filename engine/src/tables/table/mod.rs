//! One version of one table: a stored Lance version, and the deltas since. Those who read it see
//! only fragments.

mod blocks;
mod caches;
mod contents;
mod edit;
mod files;
mod filter;
mod finder;
mod fragment;
mod holders;
mod hot_files;
mod lookup;
mod materialize;
mod plain;
mod rebase;
mod search_cache;
mod segments;
mod take;
mod version;
mod view;
mod writer;

use std::ops::Deref;
use std::sync::Arc;

use ferryline_protocol::{Pin, TableDef};
use object_store::path::Path;
use tokio::sync::OnceCell;

pub use caches::Caches;
pub use contents::{Contents, manifest_path};
pub use edit::TableEdit;
pub use files::{Files, TableStore, live_rows};
pub use filter::KeyFilter;
use finder::SharedKeyLookups;
pub use finder::{Finder, KeyLookups};
pub use fragment::Fragment;
pub use holders::Holder;
pub use lookup::{Address, Lookup};
pub use materialize::{
    MaterializeOptions, Materialized, PARALLEL_TABLES, family_of, family_of_object,
};
pub use search_cache::{SearchCache, SearchKey, Weighed};
pub use segments::{Segment, covers, segment_folder};
pub use take::batch_rows;
pub use version::Stamp;
pub use view::View;
pub use writer::{FragmentWriter, ROW_WEIGHT};

use crate::error::{Error, Result};
use crate::store::folders;
use crate::tables::format::{Tail, extends};
pub use crate::tables::key_index::KeyIndex;
use crate::tables::layout::Layout;

pub struct Table {
    pub pin: Pin,
    pub layout: Arc<Layout>,
    pub tail: Tail,
    contents: Contents,
    lookups: SharedKeyLookups,
    materialized: OnceCell<Arc<Materialized>>,
}

impl Deref for Table {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

impl Table {
    /// About what its live inline rows take.
    pub fn inline_bytes(&self) -> u64 {
        self.inline_fragments().map(|f| f.live_bytes()).sum()
    }

    fn new(pin: Pin, layout: Arc<Layout>, tail: Tail, contents: Contents) -> Self {
        Self {
            pin,
            layout,
            tail,
            contents,
            lookups: SharedKeyLookups::default(),
            materialized: OnceCell::new(),
        }
    }

    /// Goes on from an `earlier` version if it can, and otherwise from the `base`.
    pub async fn open(
        def: &Arc<TableDef>,
        (pin, tail): (Pin, Tail),
        earlier: Option<&Self>,
        base: impl Future<Output = Result<Contents>>,
    ) -> Result<Self> {
        if pin.version == 0 && tail.is_empty() {
            return Self::without_rows(def.clone(), pin);
        }
        let damaged = |fault| Error::corrupt(Self::name_of(&pin), fault);
        let earlier = earlier.filter(|earlier| earlier.leads_to(&pin, &tail));
        let (mut contents, applied) = match earlier {
            Some(earlier) => (earlier.contents.clone(), earlier.tail.len()),
            None => (base.await?, 0),
        };
        let fits = tail[applied..]
            .iter()
            .all(|delta| contents.apply(delta).is_some());
        if !fits || contents.rows() != pin.rows {
            return Err(damaged("its rows are not its pin's"));
        }
        let is_alike = |earlier: &&Self| {
            Arc::ptr_eq(&earlier.schema, &contents.schema) && earlier.layout.def == *def
        };
        let layout = match earlier.filter(is_alike) {
            Some(earlier) => earlier.layout.clone(),
            None => Layout::stored(def.clone(), &contents.schema)
                .ok_or_else(|| damaged("its columns are not the schema's"))?
                .into(),
        };
        Ok(Self::new(pin, layout, tail, contents))
    }

    /// Whether further deltas are all that lies between this version and another.
    pub fn leads_to(&self, pin: &Pin, tail: &Tail) -> bool {
        self.pin.version == pin.version && extends(tail, &self.tail)
    }

    /// What an error calls a table version.
    pub fn name_of(pin: &Pin) -> Path {
        match pin.tail {
            None => manifest_path(pin.table, pin.version),
            Some(_) => folders::of_table(pin.table),
        }
    }

    /// Every object that this version needs, but for catalog versions.
    pub fn objects(&self) -> Vec<Path> {
        let of_fragment = |f: &Arc<Fragment>| {
            f.file
                .paths(&self.layout.shape)
                .chain(f.deletions_path().cloned())
        };
        let base = Some(self.pin.version).filter(|version| *version != 0);
        (self.stored_fragments().flat_map(of_fragment))
            .chain(self.segment_objects())
            .chain(base.map(|version| manifest_path(self.pin.table, version)))
            .collect()
    }
}
