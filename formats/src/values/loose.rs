//! A few rows that are checked, and not in Arrow yet.
//!
//! Arrays of one row cost several allocations a column. A commit turns the loose rows of all its
//! writes into one batch instead.

use ferryline_protocol::{JsonRows, Random, Result, TypeDef};

use super::KeyList;
use super::datum::{Datum, Dialect};
use super::row::{check_row, json_cells};

/// More rows than this are better converted on their caller's task than by the publisher.
const MAX_ROWS: usize = 16;
const MAX_BYTES: usize = 16 << 10;
/// A vector's number takes four bytes, and about twenty as text.
const MAX_TEXT_BYTES: usize = 5 * MAX_BYTES;

/// A value for each column.
pub type LooseRow<'a> = &'a [Datum<'static>];

/// A few rows that are checked, but not yet in Arrow.
#[derive(Clone)]
pub struct LooseRows {
    values: Vec<Datum<'static>>,
    columns: usize,
    bytes: usize,
}

impl LooseRows {
    /// `None` if the rows are too many, or take more than `limit` bytes.
    pub fn from_json(
        def: &TypeDef,
        random: &Random,
        (rows, dialect): (&JsonRows, Dialect),
        limit: usize,
    ) -> Result<Option<Self>> {
        if !(1..=MAX_ROWS).contains(&rows.count()) {
            return Ok(None);
        }
        let Some(rows) = rows.within(MAX_TEXT_BYTES)? else {
            return Ok(None);
        };
        let columns = def.stored_columns().len();
        let (mut values, mut bytes) = (Vec::with_capacity(rows.len() * columns), 0);
        for (position, row) in rows.iter().enumerate() {
            bytes += json_cells(def, row, dialect)
                .and_then(|cells| check_row(def, random, &cells, &mut values))
                .map_err(|error| error.with("row", position + 1))?;
            if bytes > limit.min(MAX_BYTES) {
                return Ok(None);
            }
        }
        let values = values.into_iter().map(Datum::into_owned).collect();
        Ok(Some(Self {
            values,
            columns,
            bytes,
        }))
    }

    /// One row.
    pub fn row(&self, row: u32) -> LooseRow<'_> {
        &self.values[row as usize * self.columns..][..self.columns]
    }

    /// Every row.
    pub fn rows(&self) -> impl Iterator<Item = LooseRow<'_>> {
        self.values.chunks_exact(self.columns)
    }

    /// Each row's value in a group of these columns.
    pub fn values(&self, columns: &[usize]) -> Result<KeyList> {
        let mut list = KeyList::default();
        for row in self.rows() {
            list.push_parts(columns.iter().map(|at| &row[*at]))?;
        }
        Ok(list)
    }

    /// About what they take in Arrow.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {

    use ferryline_protocol::Schema;
    use serde_json::json;

    use super::super::column_builder::ColumnBuilder;
    use super::*;

    #[test]
    fn a_value_is_encoded_as_it_will_be_once_it_is_in_arrow() {
        let schema = Schema::from_toml(
            "[node.T.columns]\nid = 'string'\nb = 'bool?'\ni = 'int32?'\nl = 'int64?'\n\
             f = 'float32?'\nd = 'float64?'\nday = 'date?'\nt = 'timestamp?'\nraw = 'binary?'\n\
             s = 'int8?'\nu = 'uint32?'\nw = 'uint64?'\nh = 'float16?'\nm = 'decimal<9,2>?'\nuid = 'uuid?'\nspan = 'duration?'",
        );
        let schema = schema.unwrap();
        let def = schema.get("T").unwrap();
        let rows = [
            json!({"id": "", "b": true, "i": -1, "l": i64::MIN, "f": 0.1, "d": -0.0,
                   "day": "1969-12-31", "t": "2024-01-01T00:00:00.5Z", "raw": "AP8=",
                   "s": -128, "u": u32::MAX, "w": u64::MAX, "h": 0.1, "m": "-0.01", "span": "-PT1S",
                   "uid": "123e4567-e89b-12d3-a456-426614174000"}),
            json!({"id": "é", "b": false, "f": "NaN", "d": "-inf", "raw": ""}),
        ];
        let rows = JsonRows::Values(rows.into());
        let random = Random::new(Some(0));
        let loose = LooseRows::from_json(def, &random, (&rows, Dialect::Json), usize::MAX)
            .unwrap()
            .unwrap();
        let array = |at: usize| {
            let mut builder = ColumnBuilder::new(&def.columns()[at].kind, 0);
            loose.rows().for_each(|row| builder.push(&row[at]).unwrap());
            builder.finish().unwrap()
        };
        let all = 0..def.columns().len();
        for group in all.clone().flat_map(|a| all.clone().map(move |b| [a, b])) {
            let (ours, mut arrows) = (loose.values(&group).unwrap(), KeyList::default());
            arrows.extend(group.map(array).iter()).unwrap();
            for row in 0..2 {
                assert_eq!(ours.value(row), arrows.value(row), "{group:?}");
            }
        }
    }
}
