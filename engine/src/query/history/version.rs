//! One table at one commit, read under the columns of another.

use std::sync::Arc;

use arrow::array::{ArrayRef, DynComparator, UInt64Array, make_comparator, new_null_array};
use arrow::compute::take;
use ferryline_formats::values::{BATCH_BYTES, BATCH_ROWS, arrow_type};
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
    /// The positions of the columns that it is to do without.
    hidden: Vec<usize>,
}

impl Version {
    pub async fn open(at: &Snapshot, id: TableId) -> Result<Self> {
        let (files, table) = (at.files().clone(), at.table(id).await?.clone());
        Ok(Self {
            files,
            table,
            hidden: Vec::new(),
        })
    }

    /// Does without each column that only has the name of one of `other`'s.
    pub fn aligned_with(self, other: &Self) -> Self {
        let (ours, theirs) = (&self.table.layout, &other.table.layout);
        let is_another = |(at, column): &(usize, &Column)| {
            let namesake = other.position(column);
            namesake.is_some_and(|namesake| {
                ours.column_ids(*at)
                    .is_disjoint(&theirs.column_ids(namesake))
            })
        };
        let columns = self.def().def.columns().iter().enumerate();
        let hidden = columns.filter(is_another).map(|(at, _)| at).collect();
        Self { hidden, ..self }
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
        let width = |file: &DataFile| file.size / u64::from(file.rows.max(1));
        let widest = self.table.fragments.iter().map(|f| width(&f.file)).max();
        (BATCH_BYTES / widest.unwrap_or(0).max(1) as usize).clamp(1, BATCH_ROWS)
    }

    /// Whether a row of `file` has the same values in `columns` here as in `other`. It does not if
    /// the file stores a column that only one of them still knows as that.
    pub fn reads_like(&self, other: &Self, file: Option<&DataFile>, columns: &[Column]) -> bool {
        columns.iter().all(|column| {
            let fields = [self, other].map(|version| {
                Some(&version.table.layout.shape.lance.fields[version.position(column)?])
            });
            let [ours, theirs] = fields.map(|field| field.map(|field| field.id));
            ours == theirs
                || file.is_some_and(|file| !fields.iter().flatten().any(|f| file.stores(f)))
        })
    }

    fn position(&self, column: &Column) -> Option<usize> {
        self.def()
            .def
            .columns()
            .iter()
            .position(|own| own.matches(column))
            .filter(|position| !self.hidden.contains(position))
    }

    /// The `wanted` rows. A column that the table lacks is all null.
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
            let nulls = || new_null_array(&arrow_type(&column.kind), taken.len());
            own(column)
                .and_then(|_| stored.next())
                .unwrap_or_else(nulls)
        };
        let row = |address: &Option<Address>| taken.binary_search(address.as_ref()?).ok();
        Ok(Picked {
            columns: columns.iter().map(array).collect(),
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
