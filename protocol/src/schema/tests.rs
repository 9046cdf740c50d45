use super::*;
use crate::ErrorCode;

const GRAPH: &str = r#"
[node.Person]
key = ["id"]
unique = [["email"]]
[node.Person.columns]
id = "int32"
email = "string?"
tags = "list<list<date>>"
embedding = "vector<384>?"

[node.Note.columns]
text = "string"

[edge.Wrote]
from = "Person"
to = "Note"
max_out = 5
[edge.Wrote.columns]
at = "timestamp?"
"#;

fn spelled(def: &TypeDef) -> Vec<String> {
    let spell = |column: &Column| format!("{} {}", column.name, column.spelling());
    def.columns().iter().map(spell).collect()
}

#[test]
fn columns_keep_their_order_and_implied_ones_come_first() {
    let schema = Schema::from_toml(GRAPH).unwrap();
    let columns = |name| spelled(schema.get(name).unwrap());
    assert_eq!(
        columns("Person"),
        [
            "id int32",
            "email string?",
            "tags list<list<date>>",
            "embedding vector<384>?"
        ]
    );
    assert_eq!(columns("Note"), ["id string", "text string"]);
    assert_eq!(
        columns("Wrote"),
        ["src int32", "dst string", "at timestamp?"]
    );
    assert!(schema.get("Note").unwrap().generated(0).is_some());
    assert!(schema.get("Person").unwrap().generated(0).is_none());
}

#[test]
fn a_schema_survives_its_stored_form_and_a_windows_editor() {
    let schema = Schema::from_toml(GRAPH).unwrap();
    let stored = serde_json::to_string(&schema).unwrap();
    assert_eq!(serde_json::from_str::<Schema>(&stored).unwrap(), schema);
    let windows = format!("\u{feff}{}", GRAPH.replace('\n', "\r\n"));
    assert_eq!(Schema::from_toml(&windows), Ok(schema));
}

#[test]
fn a_syntax_error_gives_its_line() {
    let error = Schema::from_toml("[node.A]\n\nkey = [").unwrap_err();
    assert_eq!(error.detail("line"), Some(&3.into()));
}

#[test]
fn each_fault_is_named() {
    let deep = format!(
        "node.A.columns.x = '{}'",
        "list<".repeat(9) + &">".repeat(9)
    );
    #[rustfmt::skip]
    let cases = [
        ("", "defines no type"),
        ("[nodes.A]", "unknown field `nodes`"),
        ("node.A.keys = ['id']", "unknown field `keys`"),
        ("node.A.columns.x = 'strng'", "\"strng\" is not a column type"),
        ("node.A.columns.x = 'list<int33?>'", "not a column type"),
        ("node.A.columns.x = 'vector<0>'", "no valid length"),
        (&deep, "nest more than"),
        ("node.A.columns.'a.b' = 'bool'", "is not allowed"),
        ("node.A.columns.Current_Date = 'date'", "is a value in SQL"),
        ("node.A.columns.null = 'bool'", "is a value in SQL"),
        ("node.A.columns._rowid = 'bool'", "is reserved"),
        ("node.A.columns = { x = 'bool', X = 'bool' }", "repeats \"x\""),
        ("node.A.columns.id = 'int64'", "id must be a string"),
        ("[node.'../A']", "is not allowed"),
        ("[node._A]", "is reserved"),
        ("[node.A]\n[edge.A]", "repeats \"A\""),
        ("node.A.key = []", "neither a key nor a column"),
        ("node.A.key = ['x']", "not a column"),
        ("node.A = { key = ['x', 'x'], columns.x = 'string' }", "twice"),
        ("node.A = { key = ['x'], columns.x = 'string?' }", "key column x is string?"),
        ("node.A = { key = ['x'], columns.x = 'float64' }", "key column x is float64"),
        ("node.A = { unique = [['x']], columns.x = 'vector<2>' }", "unique column x"),
        ("node.A.max_out = 1", "only an edge"),
        ("[node.A]\n[edge.E]\nfrom = 'A'", "needs both"),
        ("[node.A]\n[edge.E]\nfrom = 'A'\nto = 'B'", "no node type \"B\""),
        ("[node.A]\n[edge.E]\nfrom = 'A'\nto = 'A'\nmax_out = 0", "allows no edge"),
        ("[node.A]\n[edge.E]\nfrom = 'A'\nto = 'A'\ncolumns.src = 'string'", "src is declared"),
        (
            "node.A = { key = ['x', 'y'], columns = { x = 'int32', y = 'int32' } }\n\
             edge.E = { from = 'A', to = 'A' }",
            "key of several columns",
        ),
    ];
    for (text, cause) in cases {
        let error = Schema::from_toml(text).expect_err(text);
        assert_eq!(error.code(), ErrorCode::Invalid);
        assert!(error.message().contains(cause), "{text}: {error}");
    }
}
