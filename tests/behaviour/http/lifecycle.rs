//! Hanging up, draining, being killed, and losing the store.

use std::sync::Arc;

use ferryline::http::Server;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::client::*;
use crate::support::*;

on_disk_and_s3!(every_acknowledged_write_survives_kill_9_under_load);

/// 32 writers, each until its first failure. `stop` comes after 300 receipts.
async fn write_until_stopped(client: &Client, stop: impl FnOnce()) -> Vec<String> {
    let (acked, stop) = (Arc::new(Mutex::new(Vec::new())), Mutex::new(Some(stop)));
    let writer = async |writer| {
        for id in (0..).map(|number| format!("{writer}-{number}")) {
            let request = client
                .request("POST /v1/write")
                .body(inserting(&id).to_string());
            if !request
                .send()
                .await
                .is_ok_and(|answer| answer.status() == 200)
            {
                return;
            }
            acked.lock().push(id);
            if let Some(stop) = stop.lock().take_if(|_| acked.lock().len() >= 300) {
                stop();
            }
        }
    };
    join_all((0..32).map(writer)).await;
    let mut acked = acked.lock().clone();
    assert!(acked.len() >= 300);
    acked.sort();
    acked
}

async fn every_acknowledged_write_survives_kill_9_under_load(site: Site) {
    let Served {
        mut process,
        client,
        ..
    } = Served::new(&site, "").await;
    let acked = write_until_stopped(&client, || process.0.kill().unwrap()).await;
    let restarted = Served::start(&site, &[]);
    restarted.add("main", "after").await;
    let stored = site.open().await.ids().await;
    assert!(acked.iter().all(|id| stored.contains(id)));
    assert!(stored.windows(2).all(|pair| pair[0] != pair[1]));
}

#[cfg(unix)]
#[test]
fn sigterm_under_load_answers_every_write_that_it_commits() {
    run(async {
        let site = Site::folder();
        let mut server = Served::new(&site, "").await;
        let acked = write_until_stopped(&server, || server.terminate()).await;
        assert!(server.process.0.wait().unwrap().success());
        assert_eq!(site.open().await.ids().await, acked);
    });
}

#[cfg(unix)]
#[test]
fn sigterm_stops_accepting_and_lets_an_open_request_finish() {
    run(async {
        let site = Site::folder();
        let mut server = Served::new(&site, "").await;
        let loader = server
            .begin("POST /v1/load?type=Person&format=csv", 7, "id\n")
            .await;
        server.until("http_streams", 1.0).await;
        server.terminate();
        while TcpStream::connect(server.address()).await.is_ok() {
            tokio::time::sleep(POLL).await;
        }
        assert!(
            loader
                .more("ada\n")
                .await
                .answer()
                .await
                .starts_with("HTTP/1.1 200")
        );
        assert!(server.process.0.wait().unwrap().success());
        assert_eq!(site.open().await.ids().await, ["ada"]);
    });
}

/// This server runs here, because only a gate can keep a write in the queue while its client leaves.
#[test]
fn a_write_whose_client_hangs_up_still_commits_and_the_drain_waits_for_it() {
    Recorder::isolated(async |metrics| {
        let site =
            Site::memory().with(|s| s.http.drain_timeout = std::time::Duration::from_millis(1));
        let handle = site.create().await;
        let server = Server::builder(handle.store.clone())
            .bind("127.0.0.1:0")
            .unwrap();
        let client = Client::new(&format!("http://{}", server.address()));
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving = tokio::spawn(server.run_until(async { drop(stopped.await) }));

        let (blocker, body) = (handle.block().await, inserting("ada").to_string());
        let leaving = client.begin("POST /v1/write", body.len(), &body).await;
        while metrics.gauge("queue_entries") < 2.0 {
            tokio::task::yield_now().await;
        }
        drop((leaving, stop));
        while metrics.gauge("http_connections") > 0.0 {
            tokio::task::yield_now().await;
        }
        assert!(!serving.is_finished());
        blocker.release().await;
        serving.await.unwrap().unwrap();
        assert_eq!(site.open().await.ids().await, ["ada"]);
    });
}

#[test]
fn readiness_follows_the_store_and_liveness_does_not() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let (here, gone) = (site.scratch("store"), site.scratch("gone"));
        for (from, to, expected) in [(&here, &gone, "503 unavailable"), (&gone, &here, "200")] {
            std::fs::rename(from, to).unwrap();
            assert_eq!(server.call("GET /readyz").await.outcome(), expected);
            server.call("GET /healthz").await.ok();
        }
    });
}
