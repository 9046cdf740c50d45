//! A schema bound to table ids, with the column groups that its constraints look up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::text::excerpt;
use crate::{ColumnId, Error, OnDelete, Result, Schema, SchemaId, TableId, TypeDef};

/// The position of a [`Group`] in its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupId(usize);

impl GroupId {
    /// Every table's first group is its key.
    pub const KEY: Self = Self(0);

    /// The position, for indexing a list that follows [`TableDef::groups`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// Why a group's values are looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// They identify rows.
    Key,
    /// No two rows share one.
    Unique,
    /// Each is the key of a node.
    Endpoint {
        /// The node's table.
        node: TableId,
        /// The most edges that one node may have at this end.
        limit: Option<u32>,
    },
}

impl Role {
    /// The most rows that may hold one value, if a constraint other than the key says.
    pub fn limit(self) -> Option<u32> {
        match self {
            Self::Key => None,
            Self::Unique => Some(1),
            Self::Endpoint { limit, .. } => limit,
        }
    }
}

/// Columns whose values are indexed together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// Its position in the table.
    pub id: GroupId,
    /// The constraint that it serves.
    pub role: Role,
    /// Positions in the type's columns.
    pub columns: Vec<usize>,
}

/// A column's id, and those that other branches gave to it before a merge joined them. Two columns
/// are the same if they share one.
pub type ColumnIds = BTreeSet<ColumnId>;

/// One type with its table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableDef {
    /// The table.
    pub id: TableId,
    /// The type.
    pub def: TypeDef,
    /// The key, then the unique groups, then an edge's two endpoints.
    pub groups: Vec<Group>,
    /// The edge tables, and the group in each, that point at this table's rows.
    pub incident: Vec<(TableId, GroupId)>,
    /// The tables that other branches made for this same type, and that a merge has joined with it.
    pub aliases: BTreeSet<TableId>,
    /// By column name. The id of a column that is not here follows from its name and its Lance field.
    pub column_ids: BTreeMap<String, ColumnIds>,
    /// By column name, the default that a column was added with. Rows that are older count as having
    /// held it all along, whatever the default is now.
    pub fills: BTreeMap<String, Value>,
}

impl TableDef {
    fn new(id: TableId, def: TypeDef, groups: Vec<Group>) -> Self {
        Self {
            id,
            def,
            groups,
            incident: Vec::new(),
            aliases: BTreeSet::new(),
            column_ids: BTreeMap::new(),
            fills: BTreeMap::new(),
        }
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        self.def.name()
    }

    /// Its own table and its aliases.
    pub(crate) fn identities(&self) -> impl Iterator<Item = TableId> + use<'_> {
        std::iter::once(self.id).chain(self.aliases.iter().copied())
    }

    /// An edge's two ends, each with the table of its nodes.
    pub fn endpoints(&self) -> impl Iterator<Item = (GroupId, TableId)> + use<'_> {
        self.groups.iter().filter_map(|group| match group.role {
            Role::Endpoint { node, .. } => Some((group.id, node)),
            _ => None,
        })
    }

    /// Whether its edges keep their nodes from being deleted.
    pub fn restricts(&self) -> bool {
        self.def
            .edge()
            .is_some_and(|edge| edge.on_delete == OnDelete::Restrict)
    }

    /// How a message refers to the row with this key.
    pub fn name_row(&self, key: &Value) -> String {
        match self.def.is_keyless() {
            true => format!("a row of {}", self.name()),
            false => format!("{} {}", self.name(), excerpt(key)),
        }
    }

    /// One of the table's groups.
    pub fn group(&self, id: GroupId) -> &Group {
        &self.groups[id.0]
    }
}

static KEYS: LazyLock<Arc<TableDef>> = LazyLock::new(|| {
    let def = TypeDef::of_idempotency_keys();
    let groups = groups_of(&def, &HashMap::new()).unwrap_or_default();
    Arc::new(TableDef::new(TableId::KEYS, def, groups))
});

/// A branch's schema, with a table for each type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tables {
    schema: Schema,
    tables: IndexMap<TableId, Arc<TableDef>>,
    ids: HashMap<String, TableId>,
    revision: SchemaId,
}

impl Tables {
    /// Binds each type, in schema order, to one of `ids`.
    pub fn new(schema: Schema, ids: &[TableId], revision: SchemaId) -> Result<Self> {
        let names = schema.types().map(|def| def.name().to_owned());
        let by_name: HashMap<String, TableId> = names.zip(ids.iter().copied()).collect();
        let mut tables = IndexMap::new();
        for (def, id) in schema.types().zip(ids.iter().copied()) {
            let groups = groups_of(def, &by_name).ok_or_else(unbound)?;
            tables.insert(id, TableDef::new(id, def.clone(), groups));
        }
        if tables.len() != schema.types().count() || tables.contains_key(&TableId::KEYS) {
            return Err(unbound());
        }
        link_incident_edges(&mut tables);
        Ok(Self {
            schema: schema.without_renames(),
            tables: (tables.into_iter().map(|(id, table)| (id, Arc::new(table)))).collect(),
            ids: by_name,
            revision,
        })
    }

    /// The same schema, with what `identify` makes of each table's aliases and column ids.
    pub fn identified(&self, mut identify: impl FnMut(&mut TableDef)) -> Self {
        let mut tables = self.clone();
        for table in tables.tables.values_mut() {
            identify(Arc::make_mut(table));
        }
        tables
    }

    /// The schema alone.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Whether no schema change lies between the two. Equal types would not show that: a column
    /// that was dropped and added again is another column.
    pub fn same_as(&self, other: &Self) -> bool {
        self.revision == other.revision
    }

    /// Identifies the types, and the way in which each table numbers its columns.
    pub fn revision(&self) -> SchemaId {
        self.revision
    }

    /// Every table, in schema order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<TableDef>> {
        self.tables.values()
    }

    /// The table with this id, which may be the hidden one.
    pub fn get(&self, id: TableId) -> Option<&Arc<TableDef>> {
        match id {
            TableId::KEYS => Some(&KEYS),
            id => self.tables.get(&id),
        }
    }

    /// The table that is `other` in this schema: the same one, or one that a merge has joined with it.
    pub fn counterpart(&self, other: &TableDef) -> Option<&Arc<TableDef>> {
        let is_joined = |own: &&Arc<TableDef>| {
            own.aliases.contains(&other.id) || other.aliases.contains(&own.id)
        };
        self.get(other.id).or_else(|| self.iter().find(is_joined))
    }

    /// The table of the type that a user named.
    pub fn named(&self, name: &str) -> Result<&Arc<TableDef>> {
        match self.ids.get(name).and_then(|id| self.get(*id)) {
            Some(table) => Ok(table),
            None => self.schema.require(name).and(Err(unbound())),
        }
    }

    /// The same schema, but that one type is as another commit has it. It must have no edges.
    pub fn with_table(&self, table: &TableDef, revision: SchemaId) -> Result<Self> {
        let (name, own) = (
            table.name(),
            self.ids.get(table.name()).and_then(|id| self.get(*id)),
        );
        let is_linked = |table: &TableDef| table.def.edge().is_some() || !table.incident.is_empty();
        if is_linked(table) || own.is_some_and(|own| is_linked(own)) {
            return Err(
                Error::invalid(format!("{name} is an edge type, or has edges"))
                    .with_hint("restore the whole branch, so that every edge keeps its nodes"),
            );
        }
        if let Some(renamed) = self.get(table.id).filter(|own| own.name() != name) {
            return Err(
                Error::invalid(format!("{name} has been renamed to {}", renamed.name()))
                    .with_hint("give it its old name first"),
            );
        }
        let schema = self.schema.clone().with_type(table.def.clone())?;
        let source = |of: &str| {
            if of == name {
                Ok(table)
            } else {
                self.named(of).map(Arc::as_ref)
            }
        };
        let sources = schema
            .types()
            .map(|def| source(def.name()))
            .collect::<Result<Vec<_>>>()?;
        let mut tables = Self::new(
            schema,
            &Vec::from_iter(sources.iter().map(|table| table.id)),
            revision,
        )?;
        for (bound, source) in tables.tables.values_mut().zip(sources) {
            *bound = Arc::new(source.clone());
        }
        Ok(tables)
    }
}

fn unbound() -> Error {
    Error::corrupt("the catalog", "its types and table ids do not match")
}

fn groups_of(def: &TypeDef, ids: &HashMap<String, TableId>) -> Option<Vec<Group>> {
    let mut roles = vec![(Role::Key, def.key.clone())];
    roles.extend(def.unique.iter().map(|group| (Role::Unique, group.clone())));
    if let Some(edge) = def.edge() {
        let ends = [(&edge.from, edge.max_out), (&edge.to, None)];
        for (column, (node, limit)) in ends.into_iter().enumerate() {
            let node = *ids.get(node)?;
            roles.push((Role::Endpoint { node, limit }, vec![column]));
        }
    }
    let numbered = roles.into_iter().enumerate();
    let group = |(position, (role, columns))| Group {
        id: GroupId(position),
        role,
        columns,
    };
    Some(numbered.map(group).collect())
}

fn link_incident_edges(tables: &mut IndexMap<TableId, TableDef>) {
    let mut links = Vec::new();
    for edge in tables.values() {
        links.extend(edge.endpoints().map(|(end, node)| (node, (edge.id, end))));
    }
    for (node, link) in links {
        tables[&node].incident.push(link);
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    schema: S,
    tables: IndexMap<String, TableId>,
    revision: SchemaId,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    aliases: BTreeMap<TableId, BTreeSet<TableId>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    columns: BTreeMap<TableId, BTreeMap<String, ColumnIds>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    fills: BTreeMap<TableId, BTreeMap<String, Value>>,
}

impl Serialize for Tables {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ids = self.iter().map(|table| (table.name().to_owned(), table.id));
        let aliased = self.iter().filter(|table| !table.aliases.is_empty());
        let altered = self.iter().filter(|table| !table.column_ids.is_empty());
        let filled = self.iter().filter(|table| !table.fills.is_empty());
        let stored = Stored {
            fills: filled
                .map(|table| (table.id, table.fills.clone()))
                .collect(),
            columns: altered
                .map(|table| (table.id, table.column_ids.clone()))
                .collect(),
            aliases: aliased
                .map(|table| (table.id, table.aliases.clone()))
                .collect(),
            schema: &self.schema,
            tables: ids.collect(),
            revision: self.revision,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tables {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored::<Schema> {
            schema,
            tables,
            revision,
            mut aliases,
            mut columns,
            mut fills,
        } = Stored::deserialize(deserializer)?;
        let id_of = |def: &TypeDef| tables.get(def.name()).copied();
        let ids: Vec<TableId> = schema.types().filter_map(id_of).collect();
        let tables = Self::new(schema, &ids, revision).map_err(serde::de::Error::custom)?;
        Ok(tables.identified(|table| {
            table.aliases = aliases.remove(&table.id).unwrap_or_default();
            table.column_ids = columns.remove(&table.id).unwrap_or_default();
            table.fills = fills.remove(&table.id).unwrap_or_default();
        }))
    }
}
