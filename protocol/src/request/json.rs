//! The JSON form of a write request.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Action, Assignment, EarlierReads, JsonRows, Mode, Operation, Request, Rows, Sql, Target, Terms,
    Upsert, UpsertRule, Write,
};
use crate::digits::parse_json;
use crate::text::without_bom;
use crate::{CommitId, Error, Result};

/// A write as JSON. An unknown field is refused: it may be a condition that the sender counts on.
#[derive(Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "an object with \"ops\"")]
pub struct WriteRequest {
    ops: Vec<Op>,
    message: Option<String>,
    idempotency_key: Option<String>,
    expected_head: Option<CommitId>,
    read: Option<Read>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "an object with \"at\"")]
struct Read {
    at: CommitId,
    #[serde(default)]
    tables: Vec<String>,
    #[serde(default)]
    keys: IndexMap<String, Vec<Value>>,
}

#[derive(Deserialize, Clone, Copy)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Verb {
    Insert,
    Upsert,
    Overwrite,
    Update,
    Delete,
}

/// An insert, an upsert or an overwrite has `rows`. An update or a delete has `keys` or `where`, and
/// may have `expect`. An upsert may have `partial`, `if`, `on`, `only_existing` and `delete_missing`.
// Not an enum: serde would first parse all of one into values, to find its tag.
#[derive(Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "an object with \"op\" and \"type\"")]
struct Op {
    #[cfg_attr(feature = "openapi", schema(inline))]
    op: Verb,
    r#type: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<Value>>))]
    rows: Option<JsonRows>,
    keys: Option<Vec<Value>>,
    r#where: Option<String>,
    #[serde(default)]
    params: Vec<Value>,
    #[serde(default)]
    set: IndexMap<String, Value>,
    #[serde(default)]
    set_expr: IndexMap<String, String>,
    expect: Option<u64>,
    partial: Option<bool>,
    r#if: Option<String>,
    on: Option<Vec<String>>,
    only_existing: Option<bool>,
    delete_missing: Option<String>,
}

impl Op {
    fn into_operation(mut self) -> Result<Operation> {
        let rule = self.rule()?.map(Box::new);
        let action = match self.op {
            Verb::Insert => self.put(Mode::Insert)?,
            Verb::Upsert => self.put(Mode::Upsert)?,
            Verb::Overwrite => self.put(Mode::Overwrite)?,
            Verb::Update | Verb::Delete if self.rows.is_some() => {
                return Err(Error::invalid("an update or a delete has no field `rows`")
                    .with_hint(r#"pick the rows with "keys" or "where""#));
            }
            Verb::Update => Action::Update(self.target()?, self.assignments()),
            Verb::Delete if !self.assignments().is_empty() => {
                let error = Error::invalid("a delete sets no column");
                return Err(error.with_hint(r#"remove "set" and "set_expr", or use "update""#));
            }
            Verb::Delete => Action::Delete(self.target()?),
        };
        Ok(Operation {
            type_name: self.r#type,
            action,
            rule,
            expect: self.expect,
            is_native: false,
        })
    }

    fn rule(&self) -> Result<Option<UpsertRule>> {
        let mut options = Upsert::new()
            .partial(self.partial == Some(true))
            .only_existing(self.only_existing == Some(true));
        options = self.on.iter().fold(options, Upsert::on);
        options = (self.r#if.iter().map(|text| self.sql(text))).fold(options, Upsert::only_if);
        options = (self.delete_missing.iter().map(|text| self.sql(text)))
            .fold(options, Upsert::delete_missing);
        match (UpsertRule::of(options), self.op) {
            (rule, Verb::Upsert) | (rule @ None, _) => Ok(rule),
            _ => Err(Error::invalid(
                "only an upsert has `partial`, `if`, `on`, `only_existing` and `delete_missing`",
            )
            .with_hint(r#"remove them, or use "upsert""#)),
        }
    }

    fn put(&mut self, mode: Mode) -> Result<Action> {
        let strays = [
            ("keys", self.keys.is_some()),
            ("where", self.r#where.is_some()),
            (
                "params",
                !self.params.is_empty() && self.r#if.is_none() && self.delete_missing.is_none(),
            ),
            ("expect", self.expect.is_some()),
            ("set", !self.set.is_empty()),
            ("set_expr", !self.set_expr.is_empty()),
        ];
        let fault = match (
            strays.iter().find(|(_, is_given)| *is_given),
            self.rows.take(),
        ) {
            (None, Some(rows)) => return Ok(Action::Put(mode, Rows::Json(rows))),
            (None, None) => "needs the field `rows`".to_owned(),
            (Some((stray, _)), _) => format!("has no field `{stray}`"),
        };
        Err(Error::invalid(format!("an {} {fault}", mode.as_str()))
            .with_hint(r#"give it "op", "type" and "rows""#))
    }

    /// The condition and every expression share one list of parameters.
    fn sql(&self, text: &str) -> Sql {
        self.params.iter().fold(Sql::new(text), Sql::bind)
    }

    fn target(&mut self) -> Result<Target> {
        match (self.keys.take(), &self.r#where) {
            (Some(_), None) if !self.params.is_empty() && self.set_expr.is_empty() => {
                Err(Error::invalid(r#"nothing uses "params""#)
                    .with_hint(r#"they serve "where" and "set_expr""#))
            }
            (Some(keys), None) => Ok(Target::Keys(keys)),
            (None, Some(condition)) => Ok(Target::Where(self.sql(condition))),
            _ => Err(
                Error::invalid(r#"an update or a delete needs either "keys" or "where""#)
                    .with_hint(r#"give one of them; "where": "true" picks every row"#),
            ),
        }
    }

    fn assignments(&self) -> Vec<(String, Assignment)> {
        let values =
            (self.set.iter()).map(|(name, value)| (name, Assignment::Value(value.clone())));
        let expressions = self.set_expr.iter();
        let expressions =
            expressions.map(|(name, text)| (name, Assignment::Expression(self.sql(text))));
        let all = values.chain(expressions);
        all.map(|(name, assigned)| (name.clone(), assigned))
            .collect()
    }
}

impl From<Read> for EarlierReads {
    fn from(Read { at, tables, keys }: Read) -> Self {
        let whole = tables.into_iter().map(|name| (name, None));
        let by_key = keys.into_iter().map(|(name, keys)| (name, Some(keys)));
        let types = whole.chain(by_key).collect();
        Self { at, types }
    }
}

impl Write {
    /// Parses a request such as `{"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "ada"}]}]}`.
    pub fn from_json(text: &str) -> Result<Self> {
        let body: WriteRequest = parse_json(without_bom(text)).map_err(|fault| {
            Error::invalid(format!("malformed write request: {fault}")).with_hint(
                r#"send {"ops": [{"op": "insert", "type": "Person", "rows": [{"id": "ada"}]}]}"#,
            )
        })?;
        let numbered = |(op, number): (Op, usize)| {
            (op.into_operation()).map_err(|error| error.with("operation", number))
        };
        let operations = body.ops.into_iter().zip(1..).map(numbered);
        let request = Request {
            operations: operations.collect::<Result<_>>()?,
            terms: Terms {
                ticket: None,
                author: None,
                message: body.message,
                idempotency_key: body.idempotency_key,
                expected_head: body.expected_head,
            },
            read: body.read.map(Into::into),
        };
        let fault = None;
        Ok(Self { request, fault })
    }
}
