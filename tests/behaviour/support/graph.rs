//! The schema that most tests use, and short ways to write and read it.

use ferryline::{
    ApplySchema, Commit, Error, ErrorCode, Receipt, Result, Schema, Set, Snapshot, TableInfo, Write,
};
use serde_json::{Value, json};

use super::Handle;

pub const GRAPH: &str = r#"
[node.Person]
key = ["id"]
unique = [["email"]]
[node.Person.columns]
id = "string"
email = "string?"
age = "int64?"

[edge.Knows]
from = "Person"
to = "Person"
unique = [["token"]]
max_out = 3
[edge.Knows.columns]
token = "int32?"

[node.Note.columns]
text = "string?"
"#;

pub fn graph_with(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(GRAPH.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    })
}

pub const NOBODY: [&str; 0] = [];

pub fn people<S: AsRef<str>>(ids: impl IntoIterator<Item = S>) -> Vec<Value> {
    ids.into_iter()
        .map(|id| json!({"id": id.as_ref()}))
        .collect()
}

pub fn insert(id: impl AsRef<str>) -> Write {
    Write::new().insert("Person", people([id]))
}

pub fn set_age(id: impl AsRef<str>, age: i64) -> Write {
    Write::new().upsert("Person", json!({"id": id.as_ref(), "age": age}))
}

/// Upserts the people `p0`, `p1` and so on, with emails that do not compress.
pub fn numbered(ids: std::ops::Range<u64>, age: i64) -> Write {
    let email = |n: u64| format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let rows = ids.map(|n| json!({"id": format!("p{n}"), "email": email(n), "age": age}));
    Write::new().upsert("Person", Vec::from_iter(rows))
}

pub fn older() -> Set {
    Set::new().expr("age", "coalesce(age, 0) + 1")
}

pub fn birthday(id: impl AsRef<str>) -> Write {
    Write::new().update("Person", [id.as_ref()], older())
}

pub fn delete(id: impl AsRef<str>) -> Write {
    Write::new().delete("Person", [id.as_ref()])
}

pub fn edge(src: &str, dst: &str) -> Value {
    json!({"src": src, "dst": dst})
}

pub fn link(src: &str, dst: &str) -> Write {
    Write::new().insert("Knows", edge(src, dst))
}

/// Inserted, updated and deleted.
pub fn counts(receipt: &Receipt) -> (u64, u64, u64) {
    (receipt.inserted, receipt.updated, receipt.deleted)
}

pub fn code<T>(result: &Result<T>) -> Option<ErrorCode> {
    result.as_ref().err().map(Error::code)
}

impl Handle {
    pub async fn write(&self, write: Write) -> Receipt {
        self.main.write(write).await.unwrap()
    }

    pub async fn checkpoint(&self) {
        self.main.checkpoint().await.unwrap();
    }

    /// Makes a write and a checkpoint, and returns the data file that has its rows.
    pub async fn write_a_file(&self, write: Write) -> ferryline::object_store::path::Path {
        self.write(write).await;
        self.checkpoint().await;
        self.tap
            .take()
            .into_iter()
            .rfind(super::data_puts)
            .unwrap()
            .path
    }

    pub async fn refusal(&self, write: Write) -> Error {
        self.main.write(write).await.unwrap_err()
    }

    pub async fn add_people(&self, ids: &[&str]) -> Receipt {
        self.write(Write::new().insert("Person", people(ids))).await
    }

    pub async fn snapshot(&self) -> Snapshot {
        self.main.snapshot().await.unwrap()
    }

    pub async fn sql(&self, query: &str) -> Vec<Value> {
        let snapshot = self.snapshot().await;
        snapshot.sql(query).await.unwrap().rows().unwrap()
    }

    /// The one column of a query's result, as text.
    pub async fn column(&self, query: &str) -> Vec<String> {
        let text = |row: Value| match row.as_object().unwrap().values().next().unwrap() {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        self.sql(query).await.into_iter().map(text).collect()
    }

    pub async fn ids(&self) -> Vec<String> {
        self.column("SELECT id FROM Person ORDER BY id").await
    }

    /// Each as `src>dst`.
    pub async fn edges(&self) -> Vec<String> {
        (self.column("SELECT src || '>' || dst FROM Knows ORDER BY 1")).await
    }

    /// People as `id` or `id:age`, then edges.
    pub async fn graph(&self) -> String {
        let people = "SELECT id || coalesce(':' || age, '') FROM Person ORDER BY id";
        let all = [self.column(people).await, self.edges().await];
        all.concat().join(" ")
    }

    pub fn apply(&self, schema: &str) -> ApplySchema {
        self.main.apply_schema(Schema::from_toml(schema).unwrap())
    }

    /// Applies [`GRAPH`] with each text replaced.
    pub fn alter(&self, edits: &[(&str, &str)]) -> ApplySchema {
        self.apply(&graph_with(edits))
    }

    pub async fn branch_names(&self) -> Vec<String> {
        let branches = self.store.branches("").await.unwrap();
        branches.into_iter().map(|branch| branch.name).collect()
    }

    pub async fn head(&self) -> ferryline::CommitId {
        self.snapshot().await.commit()
    }

    pub async fn get(&self, type_name: &str, key: impl serde::Serialize) -> Option<Value> {
        let snapshot = self.snapshot().await;
        let found = snapshot.get(type_name, [key]).await.unwrap();
        found.rows().unwrap().remove(0)
    }

    pub async fn age(&self, id: &str) -> Option<i64> {
        self.get("Person", id).await?["age"].as_i64()
    }

    pub async fn table(&self, type_name: &str) -> TableInfo {
        let mut tables = self.snapshot().await.tables().await.unwrap().into_iter();
        tables.find(|table| table.name == type_name).unwrap()
    }

    pub async fn fragments(&self, type_name: &str) -> u64 {
        self.table(type_name).await.fragments
    }

    pub async fn log(&self, limit: usize) -> Vec<Commit> {
        self.snapshot().await.log().limit(limit).await.unwrap()
    }

    /// How many writes each commit holds, oldest first.
    pub async fn batch_sizes(&self) -> Vec<u64> {
        let log = self.log(usize::MAX).await;
        log.iter()
            .rev()
            .skip(1)
            .map(|commit| commit.writes)
            .collect()
    }
}
