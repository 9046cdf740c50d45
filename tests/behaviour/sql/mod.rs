//! SQL, and conditions wherever they are used.

mod answers;
mod conditions;
mod limits;

use crate::support::*;

/// It runs `FERRYLINE_TEST_SEEDS` hundreds of queries.
#[test]
fn random_queries_and_conditions_agree_with_duckdb() {
    let Some(python) = optional("FERRYLINE_TEST_PYTHON", "a Python with DuckDB") else {
        return;
    };
    let queries = (100 * seeds(6)).to_string();
    let mut differential = Site::folder().command(python);
    differential
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential"))
        .args(["--binary", env!("CARGO_BIN_EXE_ferryline")])
        .args(["--seed", "1", "--queries", &queries])
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let ran = Ran::of(differential.spawn().unwrap());
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
}
