//! The schema as a file holds it, and the checks that turn it into a [`Schema`].

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::{check_column_names, check_type_names};
use super::type_def::HIDDEN_KEY;
use super::{Column, ColumnType, Edge, OnDelete, Schema, TypeDef};
use crate::text::{quoted, suggest};
use crate::{Error, Result};

const GENERATED_KEY: &str = "id";
/// Every checkpoint repeats the schema.
const MAX_METADATA_BYTES: usize = 256 << 10;
const ENDPOINTS: [&str; 2] = ["src", "dst"];

/// A schema as TOML or JSON holds it.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct SchemaFile {
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    node: IndexMap<String, TypeFile>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    edge: IndexMap<String, TypeFile>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
struct TypeFile {
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unique: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_out: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    renamed_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(inline))]
    on_delete: Option<OnDelete>,
    columns: IndexMap<String, String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    renamed_columns: IndexMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    defaults: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    checks: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

impl SchemaFile {
    /// A file with none is more likely a mistake than a wish.
    pub(super) fn require_a_type(&self) -> Result<()> {
        match self.node.is_empty() && self.edge.is_empty() {
            true => Err(Error::invalid("the schema defines no type")
                .with_hint("add a table such as [node.Person]")),
            false => Ok(()),
        }
    }

    pub(super) fn edge_names(&self) -> Vec<String> {
        self.edge.keys().cloned().collect()
    }
}

/// Says which field of its type an error is about, for finding its line.
fn in_field(field: &'static str) -> impl Fn(Error) -> Error {
    move |error| error.with("field", field)
}

impl TryFrom<SchemaFile> for Schema {
    type Error = Error;

    fn try_from(file: SchemaFile) -> Result<Self> {
        check_type_names(file.node.keys().chain(file.edge.keys()).map(String::as_str))?;
        let mut types = IndexMap::new();
        for (name, node) in &file.node {
            let def = node.node(name).map_err(|error| in_type(name, error))?;
            types.insert(name.clone(), def);
        }
        for (name, edge) in &file.edge {
            let def = edge.edge(name, &types);
            types.insert(name.clone(), def.map_err(|error| in_type(name, error))?);
        }
        let (mut renames, mut column_renames) = (IndexMap::new(), IndexMap::new());
        for (name, declared) in file.node.into_iter().chain(file.edge) {
            renames.extend(declared.renamed_from.map(|old| (name.clone(), old)));
            if !declared.renamed_columns.is_empty() {
                column_renames.insert(name, declared.renamed_columns);
            }
        }
        Ok(Self {
            types,
            renames,
            column_renames,
            ..Self::default()
        })
    }
}

pub(super) fn in_type(name: &str, error: Error) -> Error {
    let named = Error::invalid(format!("in type {name}: {}", error.message()))
        .with_hint(error.hint())
        .with("type", name);
    let details = ["column", "field"]
        .into_iter()
        .filter_map(|name| Some((name, error.detail(name)?)));
    details.fold(named, |named, (name, value)| {
        named.with(name, value.clone())
    })
}

impl TypeFile {
    fn node(&self, name: &str) -> Result<TypeDef> {
        if self.from.is_some()
            || self.to.is_some()
            || self.max_out.is_some()
            || self.on_delete.is_some()
        {
            return Err(
                Error::invalid("only an edge has from, to, max_out and on_delete")
                    .with_hint(format!("remove them, or declare it as [edge.{name}]")),
            );
        }
        let mut columns = self.declared_columns()?;
        if self.key.is_none() {
            add_generated_key(&mut columns)?;
        }
        let mut def = self.with_constraints(name, columns, &[GENERATED_KEY])?;
        def.generates_key = self.key.is_none();
        Ok(def)
    }

    fn edge(&self, name: &str, nodes: &IndexMap<String, TypeDef>) -> Result<TypeDef> {
        let (Some(from), Some(to)) = (&self.from, &self.to) else {
            return Err(Error::invalid("an edge needs both from and to")
                .with_hint("name the node types that it connects, as in from = \"Person\""));
        };
        if let Some(own) = ENDPOINTS.iter().find(|c| self.columns.contains_key(**c)) {
            return Err(Error::invalid(format!("column {own} is declared"))
                .with_hint("remove it: an edge gets src and dst from its endpoints' keys"));
        }
        if self.max_out == Some(0) {
            return Err(Error::invalid("max_out = 0 allows no edge")
                .with_hint("give 1 or more, or leave it out")
                .with("field", "max_out"));
        }
        let mut columns = Vec::new();
        for (column, (field, node)) in ENDPOINTS.into_iter().zip([("from", from), ("to", to)]) {
            columns.push(Column::required(
                column,
                endpoint_type(node, nodes).map_err(in_field(field))?,
            ));
        }
        columns.extend(self.declared_columns()?);
        let mut def = self.with_constraints(name, columns, &ENDPOINTS)?;
        def.edge = Some(Edge {
            from: from.clone(),
            to: to.clone(),
            max_out: self.max_out,
            on_delete: self.on_delete.unwrap_or_default(),
        });
        Ok(def)
    }

    fn declared_columns(&self) -> Result<Vec<Column>> {
        let parse = |(name, spelling): (&String, &String)| {
            Column::parse(name, spelling, 0).map_err(|error| error.with("column", name.as_str()))
        };
        self.columns.iter().map(parse).collect()
    }

    fn with_constraints(
        &self,
        name: &str,
        columns: Vec<Column>,
        default_key: &[&str],
    ) -> Result<TypeDef> {
        check_column_names(columns.iter().map(|column| column.name.as_str()))?;
        let key = match &self.key {
            Some(key) if key.is_empty() => {
                check_keyless(&columns).map_err(in_field("key"))?;
                Vec::new()
            }
            Some(key) => positions("the key", key, &columns).map_err(in_field("key"))?,
            None => positions("the key", default_key, &columns)?,
        };
        key.iter()
            .try_for_each(|at| check_key(&columns[*at]))
            .map_err(in_field("key"))?;
        let mut unique = Vec::new();
        for group in &self.unique {
            let group = positions("a unique group", group, &columns).map_err(in_field("unique"))?;
            (group.iter())
                .try_for_each(|at| check_unique(&columns[*at]))
                .map_err(in_field("unique"))?;
            unique.push(group);
        }
        let mut def = TypeDef::new(name, columns, key);
        (def.unique, def.checks) = (unique, self.checks.clone());
        def.metadata = self.checked_metadata().map_err(in_field("metadata"))?;
        def.defaults = self.defaults_of(&def).map_err(in_field("defaults"))?;
        for new in self.renamed_columns.keys() {
            def.position(new).map_err(in_field("renamed_columns"))?;
        }
        Ok(def)
    }

    fn checked_metadata(&self) -> Result<BTreeMap<String, String>> {
        let bytes: usize = self
            .metadata
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        match bytes <= MAX_METADATA_BYTES {
            true => Ok(self.metadata.clone()),
            false => Err(Error::invalid("its metadata has over 256 KiB")
                .with_hint("keep that much in a row")),
        }
    }

    /// Whether each fits its column is checked where values are, as the schema is applied.
    fn defaults_of(&self, def: &TypeDef) -> Result<BTreeMap<String, Value>> {
        let checked = |(name, value): (&String, &Value)| {
            def.position(name)?;
            match plain(value) {
                Some(value) => Ok((name.clone(), value)),
                None => Err(Error::invalid(format!(
                    "the default of {name} is null or no finite number, or holds such a value"
                ))
                .with_hint("leave it out for null, and write \"NaN\" or \"inf\" in quotes")
                .with("column", &**name)),
            }
        };
        self.defaults.iter().map(checked).collect()
    }
}

/// A value with TOML's dates and times as text. `None` if it holds a null, which TOML cannot write.
fn plain(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Object(fields) => match toml::value::Datetime::deserialize(value) {
            Ok(time) => Some(time.to_string().into()),
            Err(_) => fields
                .iter()
                .map(|(name, value)| Some((name.clone(), plain(value)?)))
                .collect(),
        },
        other => Some(other.clone()),
    }
}

fn check_keyless(columns: &[Column]) -> Result<()> {
    let is_reserved = |column: &Column| column.name.eq_ignore_ascii_case(HIDDEN_KEY);
    match columns {
        [] => Err(Error::invalid("it has neither a key nor a column").with_hint("add a column")),
        _ if columns.iter().any(is_reserved) => Err(Error::invalid(format!(
            "the column name {HIDDEN_KEY} is reserved"
        ))
        .with_hint("choose another name")),
        _ => Ok(()),
    }
}

fn add_generated_key(columns: &mut Vec<Column>) -> Result<()> {
    let generated = Column::required(GENERATED_KEY, ColumnType::String);
    match columns.iter().find(|column| column.name == GENERATED_KEY) {
        None => columns.insert(0, generated),
        Some(declared) if *declared == generated => {}
        Some(declared) => {
            let found = declared.spelling();
            let message = format!("with no key, id must be a string, and it is {found}");
            return Err(Error::invalid(message).with_hint("name the key, as in key = [\"id\"]"));
        }
    }
    Ok(())
}

fn endpoint_type(node: &str, types: &IndexMap<String, TypeDef>) -> Result<ColumnType> {
    let nodes = || types.values().filter(|def| def.edge.is_none());
    let Some(def) = nodes().find(|def| def.name == node) else {
        return Err(
            Error::invalid(format!("there is no node type {}", quoted(node)))
                .with_hint(suggest(node, nodes().map(TypeDef::name))),
        );
    };
    match def.key[..] {
        _ if def.is_keyless() => Err(Error::invalid(format!("endpoint {node} has no key"))
            .with_hint("give it a key of one column")),
        [only] => Ok(def.columns[only].kind.clone()),
        _ => Err(
            Error::invalid(format!("endpoint {node} has a key of several columns"))
                .with_hint("give it a key of one column, and make the others a unique group"),
        ),
    }
}

fn positions(what: &str, names: &[impl AsRef<str>], columns: &[Column]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Err(Error::invalid(format!("{what} has no columns"))
            .with_hint("name at least one, or leave it out"));
    }
    let known = || columns.iter().map(|column| column.name.as_str());
    let mut positions = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        let Some(position) = known().position(|column| column == name) else {
            let message = format!("{what} names {}, which is not a column", quoted(name));
            return Err(Error::invalid(message).with_hint(suggest(name, known())));
        };
        if positions.contains(&position) {
            return Err(Error::invalid(format!("{what} names {name} twice")));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn check_key(column: &Column) -> Result<()> {
    if column.kind.suits_a_key() && !column.nullable {
        return Ok(());
    }
    let message = format!("key column {} is {}", column.name, column.spelling());
    Err(Error::invalid(message).with_hint("a key column is a string, an integer, a uuid, a date, a datetime or a timestamp, with no ?"))
}

fn check_unique(column: &Column) -> Result<()> {
    if column.kind.is_scalar() {
        return Ok(());
    }
    let message = format!("unique column {} is {}", column.name, column.kind);
    Err(Error::invalid(message).with_hint("a value that has parts cannot be in a unique group"))
}

impl From<Schema> for SchemaFile {
    fn from(schema: Schema) -> Self {
        let mut file = Self::default();
        for (name, def) in schema.types {
            let declared = TypeFile {
                renamed_from: schema.renames.get(&name).cloned(),
                renamed_columns: schema
                    .column_renames
                    .get(&name)
                    .cloned()
                    .unwrap_or_default(),
                ..TypeFile::from(&def)
            };
            match def.edge {
                Some(_) => file.edge.insert(name, declared),
                None => file.node.insert(name, declared),
            };
        }
        file
    }
}

impl From<&TypeDef> for TypeFile {
    fn from(def: &TypeDef) -> Self {
        let implied = def.edge().map_or(0, |_| ENDPOINTS.len());
        let declared = def.columns().iter().skip(implied);
        Self {
            from: def.edge().map(|edge| edge.from.clone()),
            to: def.edge().map(|edge| edge.to.clone()),
            key: (!def.generates_key)
                .then(|| def.key().map(|column| column.name.clone()).collect()),
            unique: def.unique().collect(),
            max_out: def.edge().and_then(|edge| edge.max_out),
            renamed_from: None,
            on_delete: def
                .edge()
                .map(|edge| edge.on_delete)
                .filter(|rule| *rule != OnDelete::Cascade),
            renamed_columns: IndexMap::new(),
            defaults: def.defaults.clone(),
            checks: def.checks.clone(),
            metadata: def.metadata.clone(),
            columns: declared.map(|c| (c.name.clone(), c.spelling())).collect(),
        }
    }
}
