//! The hidden first and last lines of the examples in these docs.

/// Opens an example that has a `store` in memory, with the people ada and bo on its branch `main`.
macro_rules! example {
    () => {
        r##"
```
# use ferryline_actors::*;
# use ferryline_protocol::*;
# use serde_json::{Value, json};
# #[tokio::main]
# async fn main() -> Result<()> {
# let schema = "node.Person.columns = { id = 'string', age = 'int64?', bio = 'string?' }";
# let memory = std::sync::Arc::new(object_store::memory::InMemory::new());
# let builder = Store::builder("memory://example").object_store(memory);
# let store = builder.create(Schema::from_toml(schema)?).await?;
# let main = store.branch(MAIN);
# let people = json!([{"id": "ada", "age": 36, "bio": "runs a night ferry"}, {"id": "bo"}]);
# main.write(Write::new().insert("Person", people)).await?;"##
    };
    (end) => {
        "# store.close().await\n# }\n```"
    };
}

pub(super) use example;
