//! Every column type, on every path that a value can take.

pub mod samples;

use std::time::{Duration, SystemTime};

use ferryline::arrow::compute::concat_batches;
use ferryline::{
    ColumnType, ErrorCode, Format, Index, IndexKind, Load, Mode, Search, Set, Sql, Upsert, Write,
};
use futures::{FutureExt, TryStreamExt};
use samples::{Sample, samples};
use serde_json::{Value, json};

use crate::http::client::Served;
use crate::reads::stock_lance::scan;
use crate::support::*;

impl Sample {
    fn column_type(&self) -> ColumnType {
        self.kind.parse().unwrap()
    }

    /// Each value, and then a null.
    fn rows(&self) -> Vec<Value> {
        let values = self.values.iter().chain([&Value::Null]);
        (0..)
            .zip(values)
            .map(|(id, v)| json!({"id": id, "v": v}))
            .collect()
    }

    fn schema(&self) -> String {
        let (kind, scalar) = (self.kind, self.column_type().is_scalar());
        let mut schema = format!(
            "[node.T]\nkey = ['id']\nunique = {}\ncolumns = {{ id = 'int64', v = '{kind}?' }}\n",
            if scalar { "[['v']]" } else { "[]" }
        );
        if self.column_type().suits_a_key() {
            schema += &format!(
                "[node.K]\nkey = ['v']\ncolumns = {{ v = '{kind}' }}\n[edge.E]\nfrom = 'K'\nto = 'K'\n"
            );
        }
        schema
    }

    async fn is_stored(&self, handle: &Handle, path: &str) {
        assert_eq!(
            handle.sql("SELECT * FROM T ORDER BY id").await,
            self.rows(),
            "{path}"
        );
    }

    async fn every_path(&self) {
        let site = Site::folder();
        let handle = site.create_with(&self.schema()).await;
        handle.write(Write::new().insert("T", self.rows())).await;
        self.is_stored(&handle, "the tail").await;
        self.is_read_back(&site).await;
        self.is_refused(&handle).await;
        self.goes_through_files(&handle).await;
        self.is_changed_and_merged(&handle).await;
        if self.column_type().is_scalar() {
            self.is_compared(&handle).await;
        }
        if self.column_type().suits_a_key() {
            self.is_a_key(&handle).await;
        }
        assert!(handle.store.verify().await.unwrap().damaged.is_empty());
    }

    /// By another process, from the tail and then from a data file, and by stock Lance.
    async fn is_read_back(&self, site: &Site) {
        let keys = Vec::from_iter(0..self.rows().len());
        for _ in 0..2 {
            let cold = site.open().await;
            let found = cold.snapshot().await.get("T", &keys).await.unwrap();
            assert_eq!(json!(found.rows::<Value>().unwrap()), json!(self.rows()));
            let theirs = scan(&cold.table("T").await).await;
            assert_eq!(theirs.columns(), found.batch().columns());
            cold.checkpoint().await;
        }
    }

    async fn is_refused(&self, handle: &Handle) {
        for misfit in &self.misfits {
            let request = json!({"ops": [{"op": "insert", "type": "T", "rows": [{"id": 98}, {"id": 99, "v": misfit}]}]});
            let error = handle
                .refusal(Write::from_json(&request.to_string()).unwrap())
                .await;
            let place = ["row", "column"].map(|name| error.detail(name).cloned());
            assert_eq!(
                (error.code(), place),
                (ErrorCode::Invalid, [Some(json!(2)), Some(json!("v"))]),
                "{misfit}"
            );
            assert!(error.hint().starts_with("give "), "{error:?}");
        }
    }

    async fn goes_through_files(&self, handle: &Handle) {
        let snapshot = handle.snapshot().await;
        for format in [
            Format::Csv,
            Format::Tsv,
            Format::Jsonl,
            Format::Json,
            Format::Parquet,
            Format::Arrow,
        ] {
            let pieces: Vec<_> = snapshot
                .export("T", format)
                .await
                .unwrap()
                .try_collect()
                .await
                .unwrap();
            let load = || Load::reader("T", std::io::Cursor::new(pieces.concat())).format(format);
            handle
                .main
                .load(load().mode(Mode::Overwrite))
                .await
                .unwrap();
            self.is_stored(handle, &format!("{format:?}")).await;
            let inferred = Site::memory()
                .create_with(&load().infer_schema().await.unwrap().to_toml().unwrap())
                .await;
            inferred.main.load(load()).await.unwrap();
            if matches!(format, Format::Parquet | Format::Arrow) {
                self.is_stored(&inferred, &format!("inferred from {format:?}"))
                    .await;
            }
        }
        let answer = snapshot.sql("SELECT * FROM T").await.unwrap();
        let batch = concat_batches(answer.schema(), answer.batches()).unwrap();
        handle.write(Write::new().overwrite("T", batch)).await;
        handle.main.optimize().await.unwrap();
        self.is_stored(handle, "Arrow, compacted").await;
        assert_eq!(
            handle
                .store
                .diff(snapshot.commit(), "main")
                .rows()
                .await
                .unwrap()
                .changes,
            []
        );
    }

    async fn is_changed_and_merged(&self, handle: &Handle) {
        let (work, last) = (handle.fork("work").await, self.values.len());
        let moved = Write::new()
            .update("T", [0], Set::new().value("v", ()))
            .update("T", [last], Set::new().value("v", &self.values[0]));
        work.write(moved.update("T", [1], Set::new().expr("v", "v")))
            .await;
        let changes = handle
            .store
            .diff("main", "work")
            .rows()
            .await
            .unwrap()
            .changes;
        let images = Vec::from_iter(
            changes
                .iter()
                .map(|change| json!([change.before, change.after])),
        );
        let row = |id, v: &Value| json!({"id": id, "v": v});
        let (first, null) = (&self.values[0], &Value::Null);
        assert_eq!(
            images,
            [
                json!([row(0, first), row(0, null)]),
                json!([row(last, null), row(last, first)])
            ]
        );

        handle
            .write(Write::new().insert("T", json!({"id": 50})))
            .await;
        handle.main.merge("work").await.unwrap();
        assert_eq!(handle.get("T", last).await, Some(row(last, first)));
        let back = Write::new().upsert_with(
            "T",
            self.rows(),
            Upsert::new().partial(true).delete_missing("true"),
        );
        assert_eq!(counts(&handle.write(back).await), (0, last as u64 + 1, 1));
        self.is_stored(handle, "a partial upsert").await;
    }

    async fn is_compared(&self, handle: &Handle) {
        let repeat = handle
            .refusal(Write::new().insert("T", json!({"id": 99, "v": self.values[1]})))
            .await;
        assert_eq!(repeat.detail("constraint"), Some(&json!("unique")));
        assert_eq!(
            json!(handle.sql("SELECT * FROM T ORDER BY v NULLS LAST").await),
            json!(self.rows())
        );
        for is_indexed in [false, self.kind != "bool"] {
            if is_indexed {
                handle
                    .main
                    .create_index(Index::new("T", "v", IndexKind::Btree))
                    .await
                    .unwrap();
            }
            // Base64 is a spelling of JSON's alone.
            let bound = if self.kind == "binary" {
                "decode($1, 'base64')"
            } else {
                "$1"
            };
            let snapshot = handle.snapshot().await;
            for (id, value) in self
                .values
                .iter()
                .enumerate()
                .filter(|(_, value)| !(self.column_type().is_float() && value.is_string()))
            {
                for (operator, count) in [("=", 1), ("<", id), (">=", self.values.len() - id)] {
                    let query = Sql::new(format!(
                        "SELECT count(*) n FROM T WHERE v {operator} {bound}"
                    ))
                    .bind(value);
                    let rows: Vec<Value> = snapshot.sql(query).await.unwrap().rows().unwrap();
                    assert_eq!(rows, [json!({"n": count})], "{operator} {value}");
                }
                let touch = Write::new().update(
                    "T",
                    Sql::new(format!("v IN ({bound})")).bind(value),
                    Set::new().expr("v", "v"),
                );
                assert_eq!(handle.write(touch).await.updated, 1, "{value}");
            }
        }
        let joined = handle
            .sql("SELECT a.v, count(*) n FROM T a JOIN T b ON a.v = b.v GROUP BY a.v ORDER BY a.v")
            .await;
        assert_eq!(
            joined,
            Vec::from_iter(self.values.iter().map(|v| json!({"v": v, "n": 1})))
        );
    }

    async fn is_a_key(&self, handle: &Handle) {
        let (nodes, ends) = (
            Vec::from_iter(self.values.iter().map(|v| json!({"v": v}))),
            [&self.values[0], &self.values[2]],
        );
        handle
            .write(
                Write::new()
                    .insert("K", &nodes)
                    .insert("E", json!({"src": ends[0], "dst": ends[1]})),
            )
            .await;
        for (key, node) in self.values.iter().zip(&nodes) {
            assert_eq!(handle.get("K", key).await.as_ref(), Some(node));
            assert_eq!(
                handle
                    .refusal(Write::new().insert("K", node))
                    .await
                    .detail("key"),
                Some(key)
            );
            let text = key.as_str().map_or(key.to_string(), str::to_owned);
            assert_eq!(
                &handle.snapshot().await.parse_key("K", &[&text]).unwrap(),
                key
            );
        }
        assert_eq!(
            handle
                .write(Write::new().delete("K", [ends[1]]))
                .await
                .deleted,
            2
        );
    }
}

#[test]
fn every_type_keeps_its_extremes_on_every_path() {
    let mut failed = Vec::new();
    for sample in samples() {
        let checked = run(std::panic::AssertUnwindSafe(sample.every_path()).catch_unwind());
        failed.extend(
            checked
                .err()
                .map(|_| sample.kind)
                .inspect(|kind| eprintln!("that was {kind}")),
        );
    }
    assert_eq!(failed, [""; 0]);
}

#[test]
fn every_type_goes_over_http() {
    run(async {
        let (site, samples) = (Site::folder(), samples());
        let columns = samples
            .iter()
            .enumerate()
            .map(|(at, sample)| format!("c{at} = '{}'\n", sample.kind));
        site.create_with(&format!(
            "[node.T]\nkey = []\n[node.T.columns]\n{}",
            String::from_iter(columns)
        ))
        .await;
        let row = Value::from_iter(
            samples
                .iter()
                .enumerate()
                .map(|(at, sample)| (format!("c{at}"), sample.values[1].clone())),
        );
        let server = Served::start(&site, &[]);
        server
            .send(
                "POST /v1/write",
                json!({"ops": [{"op": "insert", "type": "T", "rows": [row]}]}),
            )
            .await
            .ok();
        assert_eq!(
            server.sql("SELECT * FROM T", "application/json").await.ok()["rows"],
            json!([row])
        );
    });
}

#[test]
fn sql_reaches_into_json_structs_and_maps() {
    run(async {
        let columns = "id = 'int64', doc = 'json', meta = 'struct<name: string, n: int8?>?', tags = 'map<string, int32>', u = 'uuid', price = 'decimal<12,2>'";
        let handle = Site::memory()
            .create_with(&format!(
                "node.T = {{ key = ['id'], columns = {{ {columns} }} }}"
            ))
            .await;
        let u = "123e4567-e89b-12d3-a456-426614174000";
        let rows = format!(
            r#"[{{"id": 1, "doc": {{"a": {{"b": [7, "x"]}}, "s": "hi"}}, "meta": {{"name": "ada"}}, "tags": {{"k": 3}}, "u": "{u}", "price": 0.10}},
                {{"id": 2, "doc": null, "tags": {{}}, "u": "{}", "price": "0.2"}}]"#,
            u.to_uppercase()
        );
        handle
            .write(
                Write::from_json(&format!(
                    r#"{{"ops": [{{"op": "insert", "type": "T", "rows": {rows}}}]}}"#
                ))
                .unwrap(),
            )
            .await;
        for _ in 0..2 {
            let query = "SELECT json_get(doc, 'a') a, json_extract(doc, '$.a.b[1]') x, json_get_string(doc, 's') s, meta.name, T.meta.n, tags['k'] k,
                CAST(u AS TEXT) t, CAST(json_get(doc, 's') AS TEXT) quoted FROM T
                WHERE json_get_int(json_get(json_get(doc, 'a'), 'b'), 0) = 7 AND meta.name = 'ada' AND u = CAST(upper(CAST(u AS TEXT)) AS UUID)";
            let rows = handle.sql(query).await;
            assert_eq!(
                json!(Vec::from_iter(rows[0].as_object().unwrap().values())),
                json!([{"b": [7, "x"]}, "x", "hi", "ada", null, 3, u, "\"hi\""])
            );
            assert_eq!(
                handle
                    .sql("SELECT sum(price) total, count(DISTINCT u) n FROM T")
                    .await,
                [json!({"total": "0.30", "n": 1})]
            );
            assert_eq!(
                handle
                    .column("SELECT id FROM T WHERE meta.name IS NULL AND price > '0.195'")
                    .await,
                ["2"]
            );
            handle.checkpoint().await;
        }
        let deleted = handle
            .write(Write::new().delete(
                "T",
                Sql::new("json_exists(doc, '$.s') AND meta.name = 'ada'"),
            ))
            .await;
        assert_eq!(deleted.deleted, 1);
    });
}

#[test]
fn half_vectors_are_searched_and_indexed() {
    run(async {
        let handle = Site::memory().create_with("node.T = { key = [], columns = { n = 'int64', doc = 'json', v = 'vector<2, float16>' } }").await;
        let rows = (0..300).map(|n| json!({"n": n, "doc": {"n": n}, "v": [n, 1]}));
        handle
            .write(Write::new().insert("T", Vec::from_iter(rows)))
            .await;
        for is_indexed in [false, true] {
            if is_indexed {
                handle
                    .main
                    .create_index(Index::new("T", "v", IndexKind::Vector))
                    .await
                    .unwrap();
            }
            let search = Search::vector("T", "v", [7.0, 1.0])
                .k(1)
                .filter("json_get_int(doc, 'n') <> 7 AND n < 8");
            let hits: Vec<Value> = handle
                .snapshot()
                .await
                .search(search)
                .await
                .unwrap()
                .rows()
                .unwrap();
            assert_eq!(
                hits,
                [json!({"n": 6, "doc": {"n": 6}, "v": [6.0, 1.0], "_distance": 1.0})]
            );
        }
    });
}

#[test]
fn rusts_own_times_are_cut_to_microseconds_and_json_text_is_not() {
    run(async {
        let handle = Site::memory().create_with("node.T = { key = ['at'], columns = { at = 'timestamp', seen = 'timestamp?', took = 'duration?' } }").await;
        let time = SystemTime::UNIX_EPOCH + Duration::new(86_400, 123_456_789);
        let (chrono, stored) = (
            chrono::DateTime::<chrono::Utc>::from(time),
            "1970-01-02T00:00:00.123456Z",
        );
        handle
            .write(
                Write::new()
                    .insert("T", json!({"at": time, "took": Duration::new(2, 1999)}))
                    .update("T", [chrono], Set::new().value("seen", chrono)),
            )
            .await;
        assert_eq!(
            handle.get("T", time).await,
            Some(json!({"at": stored, "seen": stored, "took": "PT2.000001S"}))
        );
        for bound in [json!(time), json!(chrono)] {
            let answer = handle
                .snapshot()
                .await
                .sql(Sql::new("SELECT 1 FROM T WHERE seen = $1").bind(bound))
                .await;
            assert_eq!(answer.unwrap().rows::<Value>().unwrap().len(), 1);
        }
        let text =
            json!({"ops": [{"op": "upsert", "type": "T", "rows": [{"at": chrono}]}]}).to_string();
        assert_eq!(
            handle
                .refusal(Write::from_json(&text).unwrap())
                .await
                .code(),
            ErrorCode::Invalid
        );
    });
}
