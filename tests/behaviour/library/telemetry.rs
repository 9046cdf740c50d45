//! Metrics, through the facade.

use crate::support::*;

#[test]
fn metrics_count_what_happened_and_gauges_return_to_zero() {
    Recorder::isolated(async |metrics| {
        let site = Site::memory();
        let (handle, rival) = (site.create().await, site.open().await);
        let blocker = handle.block().await;
        let writes = [
            handle.queue(insert("ada")).await,
            handle.queue(insert("ada")).await,
        ];
        assert_eq!(
            (metrics.gauge("queue_entries"), metrics.gauge("actors")),
            (3.0, 1.0)
        );
        rival.write(insert("bo")).await;
        rival.store.close().await.unwrap();
        blocker.release().await;
        futures::future::join_all(writes).await;
        handle.store.close().await.unwrap();

        let counted = |series| (series, metrics.count(series));
        let expected = [
            ("writes_total{ok}", 3),
            ("writes_total{constraint}", 1),
            ("write_duration_seconds", 4),
            ("lost_races_total", 1),
            ("projection_refreshes_total{full}", 3),
            ("checkpoints_total{ok}", 2),
            ("materializations_total", 3 + 1 + 2),
            ("evictions_total{closed}", 2),
        ];
        assert_eq!(expected.map(|(series, _)| counted(series)), expected);
        for series in [
            "commits_total{write}",
            "batch_writes",
            "queue_wait_seconds",
            "publish_duration_seconds",
            "refusals_total{commit}",
            "table_opens_total",
            "store_requests_total{create}",
            "store_request_duration_seconds{put}",
        ] {
            assert!(metrics.count(series) > 0, "{series}");
        }
        assert!(metrics.gauge("cache_bytes{index}") > 0.0);
        for series in [
            "tail_bytes",
            "queue_entries",
            "queue_bytes",
            "actors",
            "horizon_keys",
        ] {
            assert_eq!(metrics.gauge(series), 0.0, "{series}");
        }
    });
}
