"""Writes share commits, take effect once, and obey tokens."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest


def upsert(table, rows):
    merge = table.merge_insert("id").when_matched_update_all()
    return merge.when_not_matched_insert_all().execute(rows)


def test_racing_merge_inserts_on_two_replicas_share_commits_and_double_no_row(site):
    dbs = [site.serve("min_commit_interval = '50ms'").connect() for _ in range(2)]
    dbs[0].create_table("t", [{"id": -1, "n": 0}])
    tables = [db.open_table("t") for db in dbs]

    def write(number):
        return upsert(tables[number % 2], [{"id": number // 4, "n": number}])

    with ThreadPoolExecutor(32) as threads:
        done = list(threads.map(write, range(128)))
    ids = sorted(tables[0].search().to_arrow()["id"].to_pylist())
    assert ids == list(range(-1, 32))
    assert sum(one.num_inserted_rows for one in done) == 32
    assert len({one.version for one in done}) < 96


def test_rows_past_the_limit_on_a_body_are_streamed(site):
    db = site.serve("http.max_body_bytes = 100_000").connect()
    numbers = np.random.default_rng(0).random(2000 * 512, np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(numbers, 512)
    rows = pa.table({"id": np.arange(2000), "vector": vectors})
    table = db.create_table("t", rows)
    with pytest.raises(ValueError, match="already exists"):
        db.create_table("t", rows)
    assert upsert(table, rows).num_updated_rows == 2000
    table.add(rows)
    assert table.search().to_arrow().sort_by("id")[::2] == rows


def test_an_update_that_is_sent_again_takes_effect_once(site):
    server = site.serve()
    table = server.connect().create_table("t", [{"n": 0}])
    for request_id in ("one", "one", "another"):
        request = urllib.request.Request(
            f"{server.lancedb_url}/v1/table/t/update/",
            json.dumps({"updates": [["n", "n + 1"]]}).encode(),
            {"x-request-id": request_id},
        )
        with urllib.request.urlopen(request) as answer:
            assert json.load(answer)["rows_updated"] == 1
    assert table.search().to_list() == [{"n": 2}]


def test_tokens_limits_and_metrics_apply(site):
    everything = ["read", "write", "admin", "branch"]
    server = site.serve(
        "http.max_load_bytes = 10_000",
        [
            ("owner", ["*"], everything),
            ("reader", ["main"], ["read"]),
            ("writer", ["main"], ["write"]),
            ("guest", ["team/*"], everything),
        ],
    )
    server.connect(token="owner").create_table("t", [{"id": 1}])
    reader, writer = (
        server.connect(token=name).open_table("t") for name in ("reader", "writer")
    )
    writer.add([{"id": 2}])
    assert reader.count_rows() == 2
    assert site.run("log")["commits"][0]["authors"] == {"writer": 1}
    for status, call in [
        (401, lambda: server.connect(token="unknown").list_tables()),
        (403, lambda: server.connect(token="guest").open_table("t")),
        (403, lambda: reader.add([{"id": 3}])),
        (403, lambda: reader.tags.create("v1", reader.version)),
        (403, lambda: writer.count_rows()),
        (403, lambda: writer.delete("id = 1")),
        (403, lambda: upsert(writer, [{"id": 1}])),
        (403, lambda: writer.drop_columns(["id"])),
        (403, lambda: server.connect(token="writer").create_table("u", [{"id": 1}])),
        (
            413,
            lambda: writer.add(
                pa.table({"id": np.random.default_rng(0).integers(0, 2**62, 2000)})
            ),
        ),
    ]:
        with pytest.raises(Exception, match=str(status)):
            call()
    request = urllib.request.Request(
        f"{server.url}/metrics", headers={"authorization": "Bearer owner"}
    )
    with urllib.request.urlopen(request) as answer:
        counted = 'requests_total{route="/v1/table/{table}/insert/",status="200"} 1'
        assert counted in answer.read().decode()


def test_rows_without_the_column_to_match_by_change_nothing(db):
    table = db.create_table("T", [{"id": 1, "name": "a"}])
    merge = table.merge_insert("id").when_matched_update_all()
    with pytest.raises(Exception, match="no column id"):
        merge.when_not_matched_by_source_delete().execute([{"name": "b"}])
    assert table.count_rows() == 1


def test_no_call_stores_what_the_clients_own_type_cannot_hold(db):
    at = datetime.fromisoformat("2024-01-01T00:00:01.234567")
    kinds = {
        "ms": pa.timestamp("ms"),
        "us": pa.timestamp("us"),
        "pair": pa.list_(pa.float64(), 2),
    }
    table = db.create_table(
        "T", pa.table({"ms": [None], "us": [at], "pair": [[1, 2]]}, pa.schema(kinds))
    )
    table.update(values={"ms": at, "pair": [3.0, 4.0]})
    with pytest.raises(Exception, match="400"):
        table.update(values={"pair": [1.0, 2.0, 3.0]})
    with pytest.raises(Exception, match="changing us"):
        table.alter_columns({"path": "us", "data_type": pa.timestamp("s")})
    assert table.search().to_list() == [
        {"ms": at.replace(microsecond=234000), "us": at, "pair": [3, 4]}
    ]
