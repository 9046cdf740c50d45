//! The metrics endpoint, and the dashboard and alerts that rest on it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::Value;

use super::client::*;
use crate::support::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");

fn doc(name: &str) -> String {
    std::fs::read_to_string(format!("{DOCS}/{name}")).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("ferryline_"))
        .collect()
}

async fn scrape_after_a_write(site: &Site) -> String {
    let server = Served::new(site, "").await;
    server.add("main", "ada").await;
    server.call("GET /no/such/route").await;
    server.call("GET /metrics").await.text()
}

#[test]
fn every_metric_that_the_dashboard_and_the_alerts_name_exists_and_every_metric_is_documented() {
    let scraped = run(scrape_after_a_write(&Site::folder()));
    let served = metric_names(&scraped);
    for file in ["grafana.json", "alerts.yml"] {
        let text = doc(file);
        let named = metric_names(&text);
        assert!(
            named.len() >= 8 && named.is_subset(&served),
            "{:?}",
            &named - &served
        );
    }
    let manual = doc("metrics.md");
    for declared in scraped
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ferryline_"))
    {
        let (name, kind) = declared.split_once(' ').unwrap();
        assert!(
            manual.contains(&format!("| `{name}` |")) && kind != "summary",
            "{name}"
        );
    }
    let listed = manual
        [manual.find("## Counters").unwrap()..manual.find("## What to watch").unwrap()]
        .lines();
    for name in listed.filter_map(|row| row.strip_prefix("| `")?.split('`').next()) {
        assert!(
            scraped.contains(&format!("# TYPE ferryline_{name} ")),
            "{name}"
        );
    }
    assert!(scraped.contains(r#"cache_bytes{cache="search"}"#));
    assert!(scraped.contains("ferryline_batch_writes_bucket{le=\"1\"} 1\n"));
    assert!(scraped.contains(r#"http_requests_total{route="other",status="404"} 1"#));
}

#[test]
fn the_token_that_the_manual_gives_prometheus_sees_the_branches_that_the_alerts_name() {
    let page = doc("deployment.md");
    let (_, tokens) = page.split_once("```toml\n").unwrap();
    let (tokens, _) = tokens.split_once("```").unwrap();
    let tokens =
        (tokens.replacen('…', &token_hash("app"), 1)).replace('…', &token_hash("prometheus"));
    run(async {
        let site = Site::folder();
        site.create().await;
        let server = Served::start(&site, &["--tokens", &site.file("tokens.toml", tokens)]);
        server.by("app").add("main", "ada").await;
        let scraped = server.by("prometheus").call("GET /metrics").await.text();
        assert!(scraped.contains(r#"ferryline_branch_writes_per_second{branch="main"}"#));
    });
}

/// The folder that holds `prometheus` and `promtool`.
fn prometheus_tools() -> Option<String> {
    optional("FERRYLINE_TEST_PROMETHEUS", "Prometheus")
}

#[test]
fn promtool_accepts_the_endpoint_and_the_alerts() {
    let Some(tools) = prometheus_tools() else {
        return;
    };
    let site = Site::folder();
    let promtool = |arguments: &[&str]| {
        site.command(format!("{tools}/promtool"))
            .args(arguments)
            .spawn()
            .unwrap()
    };
    let mut linter = promtool(&["check", "metrics"]);
    feed(&mut linter, &run(scrape_after_a_write(&site)));
    Ran::of(linter).text();
    assert!(
        Ran::of(promtool(&["check", "rules", &format!("{DOCS}/alerts.yml")]))
            .text()
            .contains("SUCCESS")
    );
}

#[test]
fn prometheus_scrapes_a_simulation_and_runs_every_query_of_the_dashboard() {
    let Some(tools) = prometheus_tools() else {
        return;
    };
    let site = Site::folder();
    let mut sim = site.command(env!("CARGO_BIN_EXE_ferryline"));
    sim.env_remove("FERRYLINE_STORE")
        .args(["sim", "--writers", "2", "--duration", "4m"]);
    let mut sim = Owned(sim.args(["--metrics", "127.0.0.1:0"]).spawn().unwrap());
    let mut said = String::new();
    BufReader::new(sim.0.stderr.as_mut().unwrap())
        .read_line(&mut said)
        .unwrap();
    let target = said.split('/').nth(2).unwrap();
    // A server has the metrics that a simulation lacks.
    let server = run(async {
        let server = Served::new(&site, "").await;
        server.call("GET /v1/changes?consumer=reader").await.ok();
        server.add("main", "ada").await;
        server
    });
    let served = server.address();
    let config = format!(
        "scrape_configs: [{{job_name: sim, scrape_interval: 1s, static_configs: [{{targets: ['{target}', '{served}']}}]}}]"
    );

    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut prometheus = site.command(format!("{tools}/prometheus"));
    prometheus.arg(format!(
        "--config.file={}",
        site.file("prometheus.yml", config)
    ));
    prometheus.arg(format!(
        "--storage.tsdb.path={}",
        site.scratch("series").display()
    ));
    prometheus
        .arg(format!("--web.listen-address={address}"))
        .stderr(std::process::Stdio::null());
    let _prometheus = Owned(prometheus.spawn().unwrap());

    let client = Client::new(&format!("http://{address}"));
    let ask = async |query: &str| {
        let mut url: reqwest::Url = format!("{}/api/v1/query", client.url).parse().unwrap();
        url.query_pairs_mut().append_pair("query", query);
        let answer = client
            .request(&format!("GET /api/v1/query?{}", url.query()?))
            .send()
            .await
            .ok()?;
        serde_json::from_slice::<Value>(&answer.bytes().await.ok()?).ok()
    };
    run(async {
        let is_writing = r#"rate(ferryline_writes_total{outcome="ok"}[1m]) > 0 and on () rate(ferryline_http_requests_total{route="/metrics"}[1m])"#;
        while ask(is_writing)
            .await
            .is_none_or(|answer| answer["data"]["result"][0].is_null())
        {
            tokio::time::sleep(10 * POLL).await;
        }
        let dashboard: Value = serde_json::from_str(&doc("grafana.json")).unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter();
        for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let query = target["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "1m")
                .replace("$job", "sim");
            let answer = ask(&query).await.unwrap();
            let has_data = !answer["data"]["result"][0].is_null();
            assert!(
                answer["status"] == "success" && has_data,
                "{query}: {answer}"
            );
        }
    });
}

#[test]
fn opening_a_store_installs_no_recorder() {
    run(async {
        Site::memory().create().await.write(insert("ada")).await;
        metrics::counter!("embedders_own_total").increment(1);
        // This is the only test of the shared process that installs one.
        let installed = ferryline::http::Prometheus::install().unwrap();
        assert!(!installed.render().contains("embedders_own"));
        assert_eq!(
            code(&ferryline::http::Prometheus::install()),
            Some(ferryline::ErrorCode::AlreadyExists)
        );
    });
}
