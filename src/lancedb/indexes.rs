//! LanceDB's indexes, each served by the nearest kind that Ferryline has.

use serde_json::{Value, json};

use super::notes::{Named, Notes};
use super::unsupported;
use crate::maybe::Maybe;
use crate::{
    Branch, ColumnType, Error, ErrorCode, Index, IndexInfo, IndexKind, Language, Metric, Result,
    Schema, Snapshot, TypeDef,
};

/// An index by the name that clients know it by.
pub struct ListedIndex {
    pub name: String,
    pub column: String,
    /// `None` if its column is scanned.
    pub info: Option<IndexInfo>,
}

/// An index that a client asks for.
pub struct IndexRequest {
    name: Option<String>,
    named: Named,
    metric: Option<Metric>,
    language: Option<Language>,
}

pub async fn list(snapshot: &Snapshot, table: &str) -> Result<Vec<ListedIndex>> {
    let notes = Notes::of(snapshot.schema().require(table)?)?.indexes;
    let scanned = notes.iter().filter(|(_, named)| named.kind.is_none());
    let mut all = Vec::from_iter(scanned.map(|(name, named)| ListedIndex {
        name: name.clone(),
        column: named.column.clone(),
        info: None,
    }));
    for info in snapshot
        .indexes()
        .await?
        .into_iter()
        .filter(|info| info.type_name == table)
    {
        let own = notes
            .iter()
            .find(|(_, named)| named.column == info.column && named.kind == Some(info.kind));
        let name = own.map_or_else(|| usual_name(&info.column, &all), |(name, _)| name.clone());
        all.push(ListedIndex {
            name,
            column: info.column.clone(),
            info: Some(info),
        });
    }
    Ok(all)
}

/// As in Lance, a column's further indexes are numbered.
fn usual_name(column: &str, taken: &[ListedIndex]) -> String {
    let numbered = (2..).map(|number| format!("{column}_idx_{number}"));
    let mut names = [format!("{column}_idx")].into_iter().chain(numbered);
    names
        .find(|name| taken.iter().all(|index| index.name != *name))
        .unwrap_or_default()
}

impl ListedIndex {
    pub fn kind(&self) -> Option<IndexKind> {
        self.info.as_ref().map(|info| info.kind)
    }

    pub async fn drop(&self, branch: &Branch, table: &str, author: Option<String>) -> Result<()> {
        if let Some(kind) = self.kind() {
            branch.drop_index(table, &self.column, Some(kind)).await?;
        }
        record_name(branch, table, (self.name.clone(), None), author).await
    }
}

impl IndexRequest {
    /// `kind` and `details` are Lance's. Those that only tune an index do not apply: Ferryline chooses
    /// them from the data.
    pub fn new(
        def: &TypeDef,
        name: Option<String>,
        column: &str,
        kind: &str,
        details: &Value,
    ) -> Result<Self> {
        refuse_other_meanings(details)?;
        let column = column.replace('`', "");
        let whole = &def.columns()[def.position(column.split('.').next().unwrap_or_default())?];
        let own = (whole.name == column).then_some(&whole.kind);
        let setting = |name: &str| {
            details[name]
                .as_str()
                .map(|value| json!(value.to_lowercase()))
        };
        let (kind, metric, language) = match kind.to_uppercase().as_str() {
            vector if vector.starts_with("IVF") || vector == "VECTOR" => {
                own.and_then(ColumnType::vector_length).ok_or_else(|| {
                    unsupported(
                        format!("a vector index on {column}"),
                        "index a column of float32 or float16 vectors",
                    )
                })?;
                let metric = setting("metric_type")
                    .or(setting("distance_type"))
                    .map(metric);
                (
                    Some(IndexKind::Vector),
                    Some(metric.transpose()?.unwrap_or_default()),
                    None,
                )
            }
            "FTS" | "INVERTED" => {
                own.filter(|kind| **kind == ColumnType::String)
                    .ok_or_else(|| {
                        unsupported(
                            format!("a text index on {column}"),
                            "index a column of strings",
                        )
                    })?;
                let language = setting("language")
                    .filter(|_| details["stem"] == true)
                    .map(serde_json::from_value);
                (
                    Some(IndexKind::Fts),
                    None,
                    language.transpose().map_err(|fault| {
                        unsupported(format!("that language: {fault}"), "pass stem=False")
                    })?,
                )
            }
            _ => (
                own.filter(|kind| kind.is_scalar() && **kind != ColumnType::Bool)
                    .map(|_| IndexKind::Btree),
                None,
                None,
            ),
        };
        Ok(Self {
            name,
            named: Named { column, kind },
            metric,
            language,
        })
    }

    /// With `replace`, it takes the place of one that has its name, or its column and its kind.
    pub async fn create(
        self,
        branch: &Branch,
        table: &str,
        replace: bool,
        author: Option<String>,
    ) -> Result<()> {
        let (Named { column, kind }, all) =
            (&self.named, list(&branch.snapshot().await?, table).await?);
        let is_alike = |index: &ListedIndex| index.column == *column && index.kind() == *kind;
        let (clashes, others): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|index| is_alike(index) || Some(&index.name) == self.name.as_ref());
        let (usual, mut is_built) = (usual_name(column, &others), false);
        let name = self.name.clone().unwrap_or_else(|| usual.clone());
        if let Some(clash) = clashes
            .iter()
            .find(|clash| self.name.as_ref().is_some_and(|name| *name != clash.name))
        {
            return Err(unsupported(
                format!("a second index of one kind on {column}"),
                &format!("drop {} first", clash.name),
            ));
        }
        for clash in &clashes {
            if !replace {
                return Err(Error::new(
                    ErrorCode::AlreadyExists,
                    format!("index {} already exists", clash.name),
                )
                .with_hint("pass replace=True"));
            }
            let is_the_same = is_alike(clash)
                && clash.info.as_ref().is_none_or(|info| {
                    (info.metric, info.language) == (self.metric, self.language)
                });
            is_built |= is_the_same;
            match is_the_same {
                true if clash.name == name => return Ok(()),
                true => {
                    record_name(branch, table, (clash.name.clone(), None), author.clone()).await?
                }
                false => clash.drop(branch, table, author.clone()).await?,
            }
        }
        if let Some(kind) = kind.filter(|_| !is_built) {
            let index = Index::new(table, column, kind)
                .maybe(self.metric, Index::metric)
                .maybe(self.language, Index::language);
            branch.create_index(index).await?;
        }
        let needs_a_note = name != usual || kind.is_none();
        record_name(
            branch,
            table,
            (name, needs_a_note.then_some(self.named)),
            author,
        )
        .await
    }
}

/// The settings under which a search would find other rows than here.
fn refuse_other_meanings(details: &Value) -> Result<()> {
    let finds_words = |name: &str| {
        ["simple", "icu", "jieba", "lindera"]
            .iter()
            .any(|known| name.starts_with(known))
    };
    let is_other = |(name, value): &(&String, &Value)| match name.as_str() {
        "branch" | "custom_stop_words" | "lance_tokenizer" => !value.is_null() && **value != "text",
        "base_tokenizer" => !value.as_str().is_none_or(finds_words),
        "lower_case" | "ascii_folding" => **value == false,
        _ => false,
    };
    match details.as_object().into_iter().flatten().find(is_other) {
        Some((name, value)) => Err(unsupported(
            format!("an index with {name} = {value}"),
            "leave that option out",
        )),
        None => Ok(()),
    }
}

pub fn metric(name: Value) -> Result<Metric> {
    serde_json::from_value(name.clone())
        .map_err(|_| unsupported(format!("the distance {name}"), "use l2, cosine or dot"))
}

/// Says what a name stands for. Where that changes nothing, it makes no commit.
async fn record_name(
    branch: &Branch,
    table: &str,
    (name, named): (String, Option<Named>),
    author: Option<String>,
) -> Result<()> {
    let table = table.to_owned();
    let edit = move |schema: Schema| {
        Notes::edit(schema, &table, |notes| {
            notes.indexes.remove(&name);
            notes
                .indexes
                .extend(named.clone().map(|named| (name.clone(), named)));
            Ok(())
        })
    };
    branch
        .alter_schema(edit)
        .maybe(author, crate::ApplySchema::author)
        .await
        .map(drop)
}
