//! The digest of a request's logical content. It is stored, so it never changes between releases.
//!
//! It checks nothing, since a key is looked up before any check. The order of a row's columns, `1` or
//! `1.0`, and JSON or Arrow make no difference. Nor does writing out a null that would be stored anyway.

use std::fmt;

use ferryline_formats::values::rows_to_json;
use ferryline_protocol::{Action, Assignment, Operation, Rows, Schema, Sql, Target};
use serde_json::{Number, Value};
use xxhash_rust::xxh3::Xxh3Default;

use crate::error::{Error, Result};
use crate::resources::pacing::pace;

/// Tells one request from another under the same idempotency key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Digest(u128);

impl Digest {
    /// The digest of a transaction, a merge or a revert, from what its caller has said of it.
    pub fn of_request(kind: &str, request: &Value) -> Self {
        let mut digester = Digester::new(kind);
        digester.value(request);
        digester.finish()
    }

    pub(crate) async fn of_operations(operations: &[Operation], schema: &Schema) -> Result<Self> {
        let mut digester = Digester::new("write");
        for operation in operations {
            digester.text(&operation.type_name);
            let (is_partial, def) = (
                operation.rule.as_ref().is_some_and(|rule| rule.partial),
                schema.get(&operation.type_name),
            );
            let columns = def.iter().flat_map(|def| {
                def.columns()
                    .iter()
                    .filter(|column| is_partial || def.default_of(&column.name).is_some())
            });
            digester.telling_nulls = columns.map(|column| column.name.clone()).collect();
            digester.action(&operation.action).await?;
            if operation.rule.is_some() || operation.expect.is_some() {
                digester.value(
                    &serde_json::to_value((&operation.rule, operation.expect))
                        .map_err(Error::internal)?,
                );
            }
        }
        Ok(digester.finish())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Every part is tagged and has its length ahead of it, so no two requests give the same bytes.
pub struct Digester {
    hasher: Box<Xxh3Default>,
    /// The columns in which a null differs from leaving them out.
    telling_nulls: Vec<String>,
}

impl Digester {
    pub fn new(kind: &str) -> Self {
        let mut digester = Self {
            hasher: Box::default(),
            telling_nulls: Vec::new(),
        };
        digester.text(kind);
        digester
    }

    pub fn finish(&self) -> Digest {
        Digest(self.hasher.digest128())
    }

    /// Adds bytes as they are. Nothing but more of them may follow.
    pub fn stream(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.header(b'n', 0),
            Value::Bool(flag) => self.header(b'b', usize::from(*flag)),
            Value::Number(number) => self.number(number),
            Value::String(text) => self.text(text),
            Value::Array(items) => self.items(items),
            Value::Object(fields) => self.fields(fields.iter().collect()),
        }
    }

    fn header(&mut self, tag: u8, length: usize) {
        self.hasher.update(&[tag]);
        self.hasher.update(&(length as u64).to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.header(b's', text.len());
        self.hasher.update(text.as_bytes());
    }

    fn number(&mut self, number: &Number) {
        let float = number.as_f64().unwrap_or(f64::NAN);
        let whole = Some(float as i64).filter(|whole| *whole as f64 == float && *whole != i64::MAX);
        let (tag, bits) = match number.as_i128().or(whole.map(i128::from)) {
            Some(integer) => (b'i', integer),
            None => (b'f', float.to_bits().into()),
        };
        self.header(tag, 0);
        self.hasher.update(&bits.to_le_bytes());
    }

    fn items(&mut self, items: &[Value]) {
        self.header(b'a', items.len());
        items.iter().for_each(|item| self.value(item));
    }

    fn fields(&mut self, mut fields: Vec<(&String, &Value)>) {
        fields.sort_unstable_by_key(|(name, _)| *name);
        self.header(b'o', fields.len());
        for (name, value) in fields {
            self.text(name);
            self.value(value);
        }
    }

    fn row(&mut self, row: &Value) {
        match row {
            Value::Object(cells) => self.fields(
                cells
                    .iter()
                    .filter(|c| !c.1.is_null() || self.telling_nulls.contains(c.0))
                    .collect(),
            ),
            malformed => self.value(malformed),
        }
    }

    async fn rows(&mut self, rows: &Rows) -> Result<()> {
        match rows {
            Rows::Json(rows) => {
                self.header(b'a', rows.count());
                for (position, row) in rows.iter().enumerate() {
                    self.row(&*row?);
                    pace(position).await;
                }
            }
            Rows::Arrow(batches) => {
                self.header(b'a', batches.iter().map(|batch| batch.num_rows()).sum());
                for (position, row) in rows_to_json(batches).enumerate() {
                    self.row(&row?);
                    pace(position).await;
                }
            }
        }
        Ok(())
    }

    async fn action(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Put(mode, rows) => {
                self.text(mode.as_str());
                self.rows(rows).await
            }
            Action::Update(target, assignments) => {
                self.text("update");
                self.target(target)?;
                self.assignments(assignments.iter().collect())
            }
            Action::Delete(target) => {
                self.text("delete");
                self.target(target)
            }
        }
    }

    fn target(&mut self, target: &Target) -> Result<()> {
        match target {
            Target::Keys(keys) => self.items(keys),
            Target::Where(condition) => self.sql(condition)?,
        }
        Ok(())
    }

    fn assignments(&mut self, mut assignments: Vec<&(String, Assignment)>) -> Result<()> {
        assignments.sort_by_key(|(column, _)| column);
        self.header(b'o', assignments.len());
        for (column, assignment) in assignments {
            self.text(column);
            match assignment {
                Assignment::Value(value) => self.value(value),
                Assignment::Expression(expression) => self.sql(expression)?,
            }
        }
        Ok(())
    }

    fn sql(&mut self, sql: &Sql) -> Result<()> {
        let (text, params) = sql.parts()?;
        self.header(b'q', 0);
        self.text(text);
        self.items(params);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ferryline_protocol::{Request, Write};

    use super::*;

    #[tokio::test]
    async fn a_stored_digest_keeps_its_meaning() {
        let write = Write::from_json(
            r#"{"ops": [
                {"op": "insert", "type": "A", "rows": [{"id": "a", "n": 1, "x": [0.5, true]}]},
                {"op": "update", "type": "A", "where": "n < $1", "params": [2],
                 "set": {"x": null}, "set_expr": {"n": "n + 1"}},
                {"op": "delete", "type": "B", "keys": [["a", 1]]}]}"#,
        );
        let operations = Request::try_from(write.unwrap()).unwrap().operations;
        let digest = Digest::of_operations(&operations, &Schema::from_toml("node.T = {}").unwrap())
            .await
            .unwrap();
        assert_eq!(digest.to_string(), "b0c41d3d19feb486202a6349814df1ef");
    }
}
