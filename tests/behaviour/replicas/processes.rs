//! Real servers and commands.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use futures::future::join_all;

use super::*;
use crate::http::client::*;

on_disk_and_s3!(no_write_fails_or_doubles_when_the_publisher_is_frozen_killed_or_stopped);

async fn no_write_fails_or_doubles_when_the_publisher_is_frozen_killed_or_stopped(site: Site) {
    let owner = site.create().await;
    owner.write(set_age("a", 0)).await;
    let increment = json!({"ops": [{"op": "update", "type": "Person", "keys": ["a"], "set_expr": {"age": "age + 1"}}]});
    let acked = AtomicU64::new(0);
    for signal in ["STOP", "KILL", "TERM"] {
        let [publisher, second, third] = [(); 3].map(|()| Served::start(&site, &[]));
        publisher.add("main", signal).await;
        let is_over = AtomicBool::new(false);
        let writer = async |server: &Served| {
            while !is_over.load(SeqCst) {
                server.send("POST /v1/write", &increment).await.ok();
                acked.fetch_add(1, SeqCst);
            }
        };
        let more_writes = async || {
            let goal = acked.load(SeqCst) + 100;
            while acked.load(SeqCst) < goal {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let trouble = async {
            more_writes().await;
            assert!(second.metric("forwards_total{outcome=\"answered\"}").await > 0.0);
            publisher.signal(signal);
            more_writes().await;
            publisher.signal("CONT");
            more_writes().await;
            is_over.store(true, SeqCst);
        };
        tokio::join!(
            join_all([&second, &third].into_iter().cycle().take(8).map(writer)),
            trouble
        );
        assert_eq!(
            owner.age("a").await,
            Some(acked.load(SeqCst) as i64),
            "{signal}"
        );
    }
}

#[test]
fn a_command_joins_the_servers_commits_and_leaves_nothing_behind() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "[peers]\nlisten = '127.0.0.1:0'\ntimeout = '1m'").await;
        server.add("main", "a").await;
        let config = site.scratch("settings.toml").display().to_string();
        let ran = site.cli_with_input(
            &[
                "write", "-", "--json", "--author", "ann", "--config", &config,
            ],
            &inserting("b").to_string(),
        );
        assert_eq!(
            (ran.json()["inserted"].as_u64(), &*ran.stderr),
            (Some(1), "")
        );
        assert_eq!(server.metric("commits_total{kind=\"write\"}").await, 2.0);
        assert!(
            site.open().await.log(1).await[0]
                .authors
                .contains_key("ann")
        );
        assert_eq!(site.objects("_peers").await.len(), 1);
    });
}

#[test]
fn servers_that_cannot_reach_each_other_take_turns_and_say_so() {
    run(async {
        // It takes connections and never answers, as a firewall that drops packets would.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let wall = listener.local_addr().unwrap().to_string();
        for (options, words) in [
            (["--peer-advertise", &wall], "cannot reach the publisher"),
            (["--peer-listen", "off"], "peers.listen"),
        ] {
            let site = Site::folder();
            site.create().await;
            let servers = [(); 2].map(|()| Served::start(&site, &options));
            let (sent, says_so) = (AtomicU64::new(0), || {
                servers.iter().find(|server| server.log().contains(words))
            });
            let writer = async |server: &Served| {
                while says_so().is_none() {
                    server
                        .add("main", &sent.fetch_add(1, SeqCst).to_string())
                        .await;
                }
            };
            join_all(servers.iter().cycle().take(8).map(writer)).await;
            let server = says_so().unwrap();
            assert_eq!(server.log().matches(words).count(), 1);
            assert_eq!(
                server.metric("peer_failures_total").await > 0.0,
                options[1] == wall
            );
            assert_eq!(
                server.ids("main").await.as_array().unwrap().len() as u64,
                sent.into_inner()
            );
        }
    });
}
