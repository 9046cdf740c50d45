//! Only a process that may write the store may forward a write.

use ferryline::ErrorCode;
use ferryline::object_store::ObjectStoreExt;
use ferryline_actors::{Identity, Socket};
use ferryline_protocol::Random;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const HELLO: &str = r#"{"address": null, "heartbeat": {"secs": 0, "nanos": 20000000}}"#;

fn frame(json: &str) -> Vec<u8> {
    let length = u8::try_from(json.len()).unwrap();
    [&[0, 0, 0, length + 2, 0x0a, length], json.as_bytes()].concat()
}

/// A peer that is played by the test.
struct Visitor(Identity);

impl Visitor {
    fn new() -> Self {
        Self(Identity::new(&Random::new(None)).unwrap())
    }

    async fn with_an_entry(site: &Site) -> Self {
        let visitor = Self::new();
        let path = format!("_peers/{}", visitor.0.fingerprint).into();
        site.raw().await.put(&path, "".into()).await.unwrap();
        visitor
    }

    /// `None` if it gets no heartbeat.
    async fn greet(&self, publisher: &Handle) -> Option<impl Socket + use<>> {
        let socket = TcpStream::connect(publisher.store.peer_address().unwrap())
            .await
            .unwrap();
        let (mut stream, _) = self.0.connect(Box::new(socket)).await.unwrap();
        stream.write_all(&frame(HELLO)).await.ok()?;
        stream.read_u32().await.ok().map(|_| stream)
    }
}

async fn until_closed(mut stream: impl Socket) {
    stream.read_to_end(&mut Vec::new()).await.ok();
}

#[test]
fn a_handle_that_may_only_read_cannot_write_through_the_publisher() {
    run(async {
        let site = Site::memory();
        let [publisher, ..] = replicas(&site).await;
        let reader = patient(&site).open().await;
        let _read_only = reader.tap.fail(When::Before, Fault::Refused, puts);
        assert_eq!(
            reader.refusal(insert("a")).await.code(),
            ErrorCode::Misconfigured
        );
        assert_eq!(publisher.ids().await, NOBODY);
        assert!(site.objects("_peers").await.values().all(|size| *size == 0));
    });
}

#[test]
fn a_stranger_a_bad_frame_and_idle_sockets_are_turned_away_and_disturb_nobody() {
    Recorder::isolated(|recorder| async move {
        let site = Site::memory();
        let [publisher, follower, _] = replicas(&site).await;
        let address = publisher.store.peer_address().unwrap();
        assert!(Visitor::new().greet(&publisher).await.is_none());

        let mut plain = TcpStream::connect(address).await.unwrap();
        plain.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        until_closed(plain).await;

        let mut idle = Vec::new();
        for _ in 0..100 {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let visitor = Visitor::with_an_entry(&site).await;
        for bad in [
            frame("{}"),
            vec![0, 0, 0, 2, 0xff, 0xff],
            (18_u32 << 20).to_be_bytes().to_vec(),
        ] {
            let mut stream = visitor.greet(&publisher).await.unwrap();
            stream.write_all(&bad).await.unwrap();
            until_closed(stream).await;
        }
        for (reason, count) in [
            ("unknown", 1),
            ("handshake", 1),
            ("malformed", 3),
            ("full", 37),
        ] {
            recorder
                .reaches(&format!("peer_refusals_total{{{reason}}}"), count)
                .await;
        }
        follower.write(insert("a")).await;
        assert_eq!(
            (
                commits_tried(&follower),
                recorder.count("peer_failures_total")
            ),
            (0, 0)
        );
    });
}

#[test]
fn an_entry_lapses_by_the_stores_clock_and_takes_its_connection_with_it() {
    run(async {
        let site = Site::memory();
        site.create().await;
        let lapsed = Visitor::with_an_entry(&site).await;
        site.time.skip(Duration::from_secs(10)).await;
        let lapsing = Visitor::with_an_entry(&site).await;
        site.time.skip(Duration::from_secs(176)).await;
        let publisher = listening(&site).open().await;
        publisher.write(note()).await;
        let stream = lapsing.greet(&publisher).await.unwrap();
        assert!(lapsed.greet(&publisher).await.is_none());
        let closed = tokio::time::timeout(Duration::from_secs(30), until_closed(stream)).await;
        closed.expect("the connection outlives the entry");

        site.clean_up_for_good().await;
        assert_eq!(site.objects("_peers").await.len(), 3);
        site.time.skip(Duration::from_secs(24 * 3600)).await;
        site.clean_up().await;
        assert_eq!(site.objects("_peers").await.len(), 0);
    });
}

#[test]
fn an_address_that_leads_to_oneself_or_to_another_is_no_publisher() {
    run(async {
        let site = Site::memory();
        site.create().await;
        let (second, third) = (listening(&site).open().await, patient(&site).open().await);
        let address = second.store.peer_address().map(str::to_owned);
        let misnamed = listening(&site)
            .with(|settings| settings.peers.advertise = address)
            .open()
            .await;
        for sender in [&third, &second] {
            misnamed.write(note()).await;
            second.tap.take();
            sender.write(note()).await;
            assert_eq!(commits_tried(sender), 1);
        }
    });
}

#[test]
fn a_copy_of_a_store_never_calls_the_servers_of_the_original() {
    Recorder::isolated(|recorder| async move {
        let (site, copy) = (Site::folder(), Site::folder());
        let [publisher, ..] = replicas(&site).await;
        publisher.store.backup(copy.builder()).await.unwrap();
        copy.open().await.write(insert("a")).await;
        assert_eq!(copy.objects("_peers").await.len(), 0);
        assert_eq!(
            (
                publisher.ids().await.len(),
                recorder.count("peer_refusals_total{unknown}")
            ),
            (0, 0)
        );
    });
}

#[test]
fn a_port_that_is_taken_is_an_error_that_leaves_no_store() {
    run(async {
        let (site, taken) = (
            Site::folder(),
            std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let site = site
            .with(|settings| settings.peers.listen = Some(taken.local_addr().unwrap().to_string()));
        let error = site
            .builder()
            .create(ferryline::Schema::from_toml(GRAPH).unwrap())
            .await
            .unwrap_err();
        assert!(error.hint().contains("peers.listen") && !std::path::Path::new(&site.uri).exists());
    });
}

#[test]
fn entries_are_renewed_and_connections_outlast_them() {
    Recorder::isolated(|recorder| async move {
        let simulation = ferryline::sim::Simulation::default()
            .writers(2)
            .coordinators(2)
            .rate(0.1)
            .virtual_time(true);
        let simulation = simulation
            .latency(Duration::from_millis(30))
            .duration(Duration::from_secs(600));
        assert_eq!(simulation.run(drop).await.unwrap().violations, 0);
        let series = [
            "forwards_total{answered}",
            "peer_failures_total",
            "peer_refusals_total{lapsed}",
        ];
        assert_eq!(series.map(|series| recorder.count(series)), [30, 0, 0]);
    });
}
