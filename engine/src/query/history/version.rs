//! One table at one commit, read under the columns of another.

use std::sync::Arc;

use arrow::array::{ArrayRef, DynComparator, UInt64Array, make_comparator, new_null_array};
use arrow::compute::{cast, take};
use ferryline_formats::values::{arrow_type, repeated};
use ferryline_protocol::{Column, GroupId, TableDef, TableId};

use crate::error::{Error, Result};
use crate::query::read::distinct;
use crate::state::snapshot::Snapshot;
use crate::tables::format::DataFile;
use crate::tables::table::{Address, Files, Lookup, Table};

#[derive(Clone)]
pub struct Version {
    pub files: Files,
    pub table: Arc<Table>,
    /// For each stored column, the name and the type that it is read as. One with none is left out.
    pub(super) view: Vec<Option<Column>>,
    /// The one value that its rows count as having in some columns that it lacks.
    fills: Vec<(Column, ArrayRef)>,
}

impl Version {
    pub async fn open(at: &Snapshot, id: TableId) -> Result<Self> {
        let (files, table) = (at.files().clone(), at.table(id).await?.clone());
        let view = table
            .layout
            .def
            .def
            .stored_columns()
            .iter()
            .cloned()
            .map(Some)
            .collect();
        Ok(Self {
            files,
            table,
            view,
            fills: Vec::new(),
        })
    }

    /// Reads each column under the name and the type that `other` has for it. It does without one that
    /// only has the name of one of `other`'s.
    pub fn aligned_with(mut self, other: &Self) -> Self {
        for (at, own) in self
            .table
            .layout
            .def
            .def
            .stored_columns()
            .iter()
            .enumerate()
        {
            self.view[at] = match self.counterpart(at, other) {
                Some(theirs) => other.view[theirs]
                    .clone()
                    .filter(|theirs| own.kind.fits_in(&theirs.kind)),
                None => Some(own.clone()).filter(|own| !other.has(own)),
            };
        }
        self.filled_like(other)
    }

    /// Reads two versions under one set of columns, for comparing them. Columns that are not the same
    /// are still compared if they have one name and one type.
    pub fn joined(mut old: Self, mut new: Self) -> [Self; 2] {
        let counterparts = Vec::from_iter((0..old.view.len()).map(|at| old.counterpart(at, &new)));
        for (own, counterpart) in old.view.iter_mut().flatten().zip(&counterparts) {
            let namesake = new.position(own);
            let theirs = counterpart.or(namesake.filter(|at| !counterparts.contains(&Some(*at))));
            match theirs.and_then(|at| new.view[at].as_mut()) {
                Some(theirs) if own.kind.fits_in(&theirs.kind) => *own = theirs.clone(),
                Some(theirs) if theirs.kind.fits_in(&own.kind) => {
                    (own.name, theirs.kind) = (theirs.name.clone(), own.kind.clone())
                }
                _ => own.name.extend(namesake.map(|_| '\'')),
            }
        }
        let old = old.filled_like(&new);
        [old.clone(), new.filled_like(&old)]
    }

    /// Where `other` has the very column that is at this position, under any name.
    fn counterpart(&self, position: usize, other: &Self) -> Option<usize> {
        let (ours, theirs) = (&self.table.layout, &other.table.layout);
        if Arc::ptr_eq(ours, theirs) {
            return Some(position);
        }
        let (ids, is_hidden) = (
            ours.column_ids(position),
            position == ours.def.def.columns().len(),
        );
        match is_hidden {
            true => Some(other.view.len() - 1),
            false => (0..other.view.len()).find(|at| !ids.is_disjoint(&theirs.column_ids(*at))),
        }
    }

    /// Rows that are older than one of `other`'s columns hold the default that it was added with.
    fn filled_like(mut self, other: &Self) -> Self {
        let fill = |(at, column): (usize, &Option<Column>)| {
            Some((column.clone()?, other.table.layout.fill(at).ok()??))
        };
        self.fills = other.view.iter().enumerate().filter_map(fill).collect();
        self
    }

    pub fn has(&self, column: &Column) -> bool {
        self.position(column).is_some()
    }

    /// `None` if the commit lacks the table.
    pub async fn find(at: &Snapshot, id: Option<TableId>) -> Result<Option<Self>> {
        match id.filter(|id| at.projection().pin(*id).is_some()) {
            Some(id) => Self::open(at, id).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn def(&self) -> &Arc<TableDef> {
        &self.table.layout.def
    }

    pub fn file(&self, row: Address) -> &DataFile {
        &self.table.fragments[row.fragment].file
    }

    pub async fn by_key(&self) -> Result<Lookup> {
        self.table.lookup(&self.files, GroupId::KEY).await
    }

    /// How many of its rows make a batch.
    pub fn batch_rows(&self) -> usize {
        self.table.batch_rows()
    }

    /// Whether a row of `file` has the same values in `columns` here as in `other`. It does not if
    /// the file stores a column that only one of them still knows as that.
    pub fn reads_like(&self, other: &Self, file: Option<&DataFile>, columns: &[Column]) -> bool {
        columns.iter().all(|column| {
            let fields = [self, other].map(|version| {
                Some(&version.table.layout.shape.lance.fields[version.position(column)?])
            });
            let [ours, theirs] = fields.map(|field| field.map(|field| field.id));
            // Two branches may have filled one file's rows with different defaults.
            let are_filled_alike = match fields {
                [Some(ours), Some(theirs)] => {
                    self.def().fills.get(&ours.name) == other.def().fills.get(&theirs.name)
                }
                _ => true,
            };
            are_filled_alike
                && (ours == theirs
                    || file.is_some_and(|file| !fields.iter().flatten().any(|f| file.stores(f))))
        })
    }

    fn position(&self, column: &Column) -> Option<usize> {
        self.view
            .iter()
            .position(|own| own.as_ref().is_some_and(|own| own.matches(column)))
    }

    /// The `wanted` rows. A column that the table lacks is all null, or holds its fill.
    pub async fn pick(
        version: Option<&Self>,
        wanted: &[Option<Address>],
        columns: &[Column],
    ) -> Result<Picked> {
        let taken = distinct(wanted);
        let own = |column: &Column| version?.position(column);
        let mut stored = match version
            .filter(|_| !taken.is_empty() && columns.iter().any(|c| own(c).is_some()))
        {
            Some(Self { files, table, .. }) => {
                let positions: Vec<usize> = columns.iter().filter_map(own).collect();
                table
                    .take_columns(files, &taken, &positions)
                    .await?
                    .columns()
                    .to_vec()
            }
            None => Vec::new(),
        }
        .into_iter();
        let array = |column: &Column| {
            let fill = || {
                version?
                    .fills
                    .iter()
                    .find(|(filled, _)| filled.matches(column))
            };
            let values = match (own(column).and_then(|_| stored.next()), fill()) {
                (Some(values), _) => values,
                (None, Some((_, fill))) => repeated(fill, taken.len())?,
                (None, None) => new_null_array(&arrow_type(&column.kind), taken.len()),
            };
            cast(&values, &arrow_type(&column.kind)).map_err(Error::internal)
        };
        let row = |address: &Option<Address>| taken.binary_search(address.as_ref()?).ok();
        Ok(Picked {
            columns: columns.iter().map(array).collect::<Result<_>>()?,
            rows: wanted.iter().map(row).collect(),
        })
    }
}

/// Some rows of one version.
pub struct Picked {
    pub columns: Vec<ArrayRef>,
    /// For each row that was asked for, its place in the columns.
    pub rows: Vec<Option<usize>>,
}

impl Picked {
    /// Gives each row the value that `other`'s row of the same key has in one column.
    pub fn copy_column(&mut self, other: &Self, column: usize) -> Result<()> {
        let mut places = vec![None; self.columns[column].len()];
        for (own, theirs) in self.rows.iter().zip(&other.rows) {
            if let Some(own) = own {
                places[*own] = theirs.map(|place| place as u64);
            }
        }
        let copied = take(&other.columns[column], &UInt64Array::from(places), None);
        self.columns[column] = copied.map_err(Error::internal)?;
        Ok(())
    }
}

/// Compares what two versions gave for the same list of keys.
pub struct Comparison<'a> {
    sides: [&'a Picked; 2],
    columns: Vec<DynComparator>,
}

impl<'a> Comparison<'a> {
    pub fn new(one: &'a Picked, other: &'a Picked) -> Result<Self> {
        let pairs = one.columns.iter().zip(&other.columns);
        let columns = pairs.map(|(one, other)| make_comparator(one, other, Default::default()));
        Ok(Self {
            sides: [one, other],
            columns: columns.collect::<Result<_, _>>().map_err(Error::internal)?,
        })
    }

    /// Whether both lack the row, or have the same.
    pub fn same_row(&self, key: usize) -> bool {
        (0..self.columns.len()).all(|column| self.same_cell(key, column))
    }

    pub fn same_cell(&self, key: usize, column: usize) -> bool {
        match self.sides.map(|side| side.rows[key]) {
            [Some(one), Some(other)] => self.columns[column](one, other).is_eq(),
            [one, other] => one == other,
        }
    }
}
