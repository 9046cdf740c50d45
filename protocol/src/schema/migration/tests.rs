use super::*;

const BEFORE: &str = r#"
node.A = { unique = [["x"]], columns = { id = "string", x = "int64?", y = "bool" } }
node.B = {}
edge.E = { from = "A", to = "B", max_out = 3 }
"#;

fn tables(text: &str) -> Tables {
    let schema = Schema::from_toml(text).unwrap();
    let ids: Vec<_> = (1..).map(TableId).take(schema.types().count()).collect();
    Tables::new(schema, &ids, SchemaId(0)).unwrap()
}

fn plan(from: &Tables, to: &str) -> Result<Migration> {
    let mut next = 100..;
    Migration::plan(from, &Schema::from_toml(to)?, || next.next().unwrap())
}

fn edited(edits: &[(&str, &str)]) -> String {
    let edit = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
    edits.iter().fold(BEFORE.to_owned(), edit)
}

const RENAME_B: [(&str, &str); 2] = [
    ("node.B = {}", "node.C = { renamed_from = 'B' }"),
    ("to = \"B\"", "to = 'C'"),
];

#[test]
fn each_difference_is_one_step_and_applying_it_again_is_none() {
    let reuse_b = [RENAME_B[0], RENAME_B[1], ("edge.E", "node.B = {}\nedge.E")];
    let cases: [(&[(&str, &str)], &str); 12] = [
        (&[], ""),
        (&RENAME_B, "rename type B to C"),
        (&reuse_b, "rename type B to C; add type B"),
        (&[("edge.E", "edge.F")], "add type F; drop type E"),
        (
            &[("y = \"bool\"", "z = 'bool?'")],
            "add column A.z; drop column A.y",
        ),
        (&[("bool", "bool?")], "allow null in A.y"),
        (&[("int64?", "int64")], "require a value in A.x"),
        (
            &[("[[\"x\"]]", "[['x', 'y']]")],
            "add unique A(x, y); remove unique A(x)",
        ),
        (&[("= 3", "= 2")], "set max_out of E to 2"),
        (&[(", max_out = 3", "")], "remove max_out from E"),
        (
            &[("unique", "key = ['id'], unique")],
            "stop generating ids of A",
        ),
        (
            &[
                ("id = \"string\", ", ""),
                ("\"bool\"", "'bool', id = 'string'"),
            ],
            "reorder the columns of A",
        ),
    ];
    for (edits, expected) in cases {
        let migration = plan(&tables(BEFORE), &edited(edits)).unwrap();
        let steps: Vec<_> = migration.changes.iter().map(ToString::to_string).collect();
        assert_eq!(steps.join("; "), expected);
        assert_eq!(
            migration.require_no_drop().is_err(),
            expected.contains("drop")
        );
        assert_eq!(plan(&migration.tables, &edited(edits)).unwrap().changes, []);
    }
}

#[test]
fn a_rename_keeps_the_table_and_is_not_stored() {
    let before = tables(BEFORE);
    let after = plan(&before, &edited(&RENAME_B)).unwrap().tables;
    assert_eq!(after.named("C").unwrap().id, before.named("B").unwrap().id);
    assert!(!after.schema().to_toml().unwrap().contains("renamed_from"));
}

#[test]
fn what_would_rewrite_rows_or_is_ambiguous_is_refused() {
    let swap = [
        ("node.A = {", "node.A = { renamed_from = 'B',"),
        ("node.B = {}", "node.B = { renamed_from = 'A' }"),
    ];
    let chain = [(
        "node.B = {}",
        "node.B.renamed_from = 'A'\nnode.C.renamed_from = 'B'",
    )];
    let twice = [
        RENAME_B[0],
        RENAME_B[1],
        ("edge.E", "node.D.renamed_from = 'B'\nedge.E"),
    ];
    let cases: [(&[(&str, &str)], &str); 9] = [
        (&[("int64?", "int32?")], "cannot change from int64 to int32"),
        (&[("y = ", "z = ")], "must be nullable"),
        (&[("max_out = 3", "key = ['src']")], "its key cannot"),
        (&[("to = \"B\"", "to = 'A'")], "connects cannot"),
        (
            &[("edge.E = {", "node.E = {}\nedge.F = {")],
            "node or an edge cannot",
        ),
        (
            &[("edge.E = {", "edge.F = { renamed_from = 'G',")],
            "which is no type",
        ),
        (&swap, "both B and A exist"),
        (&chain, "both A and B exist"),
        (&twice, "two types are renamed from B"),
    ];
    for (edits, cause) in cases {
        let error = plan(&tables(BEFORE), &edited(edits)).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
