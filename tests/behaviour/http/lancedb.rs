//! The port for LanceDB. Its real clients are in `tests/clients`.

use std::time::Duration;

use ferryline::arrow::array::{ArrayRef, RecordBatch, StringArray};
use ferryline::arrow::ipc::writer::StreamWriter;
use ferryline::http::Server;

use super::client::*;
use crate::support::*;

/// The statuses on which a client sends a request again.
const RESENT: [u16; 6] = [409, 429, 500, 502, 503, 504];

#[test]
fn the_python_and_node_clients_work() {
    let python = optional("FERRYLINE_TEST_PYTHON", "a Python with lancedb and pytest");
    let Some((python, modules)) =
        python.zip(optional("FERRYLINE_TEST_NODE", "LanceDB's Node client"))
    else {
        return;
    };
    let mut tests = Site::folder().command("unshare");
    tests.args([
        "--map-root-user",
        "--net",
        &python,
        "-B",
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
    ]);
    tests.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients"));
    tests
        .env("FERRYLINE_COMMAND", env!("CARGO_BIN_EXE_ferryline"))
        .env("NODE_PATH", modules);
    tests.envs(
        std::env::vars().filter(|(name, _)| ["PATH", "FERRYLINE_TEST_SEEDS"].contains(&&**name)),
    );
    let ran = Ran::of(tests.spawn().unwrap());
    assert!(
        ran.status == 0 && ran.stdout.contains(" passed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}

async fn serve(handle: &Handle) -> Client {
    let server = Server::builder(handle.store.clone())
        .lancedb("127.0.0.1:0")
        .bind("127.0.0.1:0")
        .unwrap();
    let client = Client::new(&format!("http://{}", server.lancedb_address().unwrap()));
    tokio::spawn(server.run_until(std::future::pending()));
    client
}

fn person(id: &str) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([(
        "id",
        std::sync::Arc::new(StringArray::from(vec![id])) as ArrayRef,
    )])
    .unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &rows.schema()).unwrap();
    stream.write(&rows).unwrap();
    stream.into_inner().unwrap()
}

async fn add(client: &Client, body: Vec<u8>) -> Answer {
    Answer::of(client.request("POST /v1/table/Person/insert/").body(body)).await
}

#[test]
fn no_answer_has_a_client_send_a_write_that_may_have_landed() {
    run(async {
        let site =
            Site::memory().with(|settings| settings.publish_timeout = Duration::from_millis(50));
        let handle = site.create().await;
        let client = serve(&handle).await;
        add(&client, person("ada")).await.ok();
        assert_eq!(add(&client, person("ada")).await.status, 400);

        let outage = [
            handle.tap.fail(When::After, Fault::TimeOut, commits),
            handle.tap.fail(When::Before, Fault::TimeOut, gets),
        ];
        let answer = add(&client, person("bo")).await;
        drop(outage);
        assert!(
            answer.text().contains("in_doubt") && !RESENT.contains(&answer.status),
            "{}",
            answer.text()
        );
        let commit = answer.json()["commit"].as_str().unwrap().parse().unwrap();
        assert_eq!(handle.store.commit(commit).await.unwrap().writes, 1);

        // Nothing is read for the answer, so nothing can fail once the write has landed.
        add(&client, person("cy")).await.ok();
        let _outage = handle.tap.fail(When::Before, Fault::TimeOut, gets);
        add(&client, person("di")).await.ok();
    });
}

#[test]
fn a_condition_is_read_by_the_schema_that_another_process_has_just_applied() {
    run(async {
        let site = Site::memory();
        let handle = site.create().await;
        let client = serve(&handle).await;
        handle.write(insert("ada")).await;
        let other = site.open().await;
        other
            .alter(&[("age = ", "Age = ")])
            .allow_drop(true)
            .await
            .unwrap();
        let delete = client.request("POST /v1/table/Person/delete/");
        Answer::of(delete.body(r#"{"predicate": "age IS NULL"}"#))
            .await
            .ok();
        assert_eq!(handle.ids().await, NOBODY);
    });
}

#[test]
fn a_damaged_body_is_refused_and_commits_nothing() {
    run(async {
        let handle = Site::memory().create().await;
        let (client, whole) = (serve(&handle).await, person("ada"));
        for length in (0..whole.len()).step_by(7) {
            assert_eq!(add(&client, whole[..length].to_vec()).await.status, 400);
            let created = client
                .request("POST /v1/table/New/create/")
                .body(whole[..length].to_vec());
            assert_eq!(Answer::of(created).await.status, 400);
        }
        let list =
            r#"{"alterations": [{"path": "age", "data_type": {"type": "list", "fields": []}}]}"#;
        assert_eq!(
            client
                .send("POST /v1/table/Person/alter_columns/", list)
                .await
                .status,
            400
        );
        assert_eq!(handle.log(usize::MAX).await.len(), 1);
    });
}
