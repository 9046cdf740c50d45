"""Each call reaches the library, with its options, in both modes."""

import asyncio
import inspect
import io
import pickle
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import SCHEMA, ids

import ferryline


def docs(*numbers):
    return [{"id": n, "text": f"word{n} ferry", "v": [n, 1]} for n in numbers]


def test_writes_take_their_options(store, main):
    first = main.insert(
        "Doc", docs(1, 2, 3), author="ada", message="three", idempotency_key="k"
    )
    assert main.insert(
        "Doc", docs(1, 2, 3), author="ada", message="three", idempotency_key="k"
    ).replayed
    assert store.commit(first.commit).by == [ferryline.Credit("ada", "three", 1)]
    for form in [list, pa.Table.from_pylist]:
        main.overwrite("Doc", form(docs(1, 2, 3)))
        rows = form([{"id": n, "text": "new"} for n in (1, 2, 9)])
        done = main.upsert(
            "Doc",
            rows,
            partial=True,
            only_existing=True,
            only_if="old.id < $1",
            delete_missing="id > $1",
            params=[2],
        )
        assert (done.inserted, done.updated, done.skipped, done.deleted) == (0, 1, 2, 1)
        assert main.snapshot().get("Doc", 1) == {"id": 1, "text": "new", "v": [1, 1]}
        assert (
            main.upsert(
                "Doc", form([{"text": "new", "v": [0, 0]}]), on="text", partial=True
            ).updated
            == 1
        )
    assert (
        main.update(
            "Doc", where="id > 0", set_expr={"text": "upper(text)"}, expect=2
        ).updated
        == 2
    )
    with pytest.raises(ferryline.HeadMoved):
        main.delete("Doc", 1, expected_head=first.commit)
    with pytest.raises(ferryline.Conflict):
        main.write(
            ferryline.Write().delete("Doc", 2),
            read={"at": first.commit, "keys": {"Doc": [1]}},
        )
    assert [row["text"] for row in main.snapshot().find("Doc", [1, 7])] == ["NEW"]


def test_an_error_has_its_code_and_details_and_crosses_processes(main):
    with pytest.raises(ferryline.Constraint) as raised:
        main.write(ferryline.Write().insert("Doc", docs(1)).insert("Doc", docs(1)))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), error.code, error.type, ids(main)) == (
        ferryline.Constraint,
        "constraint",
        "Doc",
        [],
    )
    assert error.message in str(error) and error.hint in str(error)


def test_a_transaction_runs_again_until_what_it_read_holds(main):
    main.insert("Account", {"id": "a", "balance": 0})
    seen = []

    def spend(tx):
        seen.append(tx.get("Account", "a")["balance"])
        if len(seen) == 1:
            main.update("Account", "a", set={"balance": 5})
            raise LookupError("nothing to spend")
        tx.update("Account", "a", set={"balance": seen[-1] - 1})
        return tx.sql("SELECT balance FROM Account").to_pylist()

    done = [main.transact(spend, idempotency_key="k", request=1) for _ in range(2)]
    assert seen == [0, 5]
    assert [(one.value, one.receipt.replayed) for one in done] == [
        ([{"balance": 4}], False),
        ([{"balance": 4}], True),
    ]
    with pytest.raises(ferryline.IdempotencyMismatch):
        main.transact(spend, idempotency_key="k", request=2)


@pytest.mark.parametrize("kind", [LookupError, KeyboardInterrupt])
def test_a_transaction_that_raises_commits_nothing_and_ends(main, kind):
    kept = []

    def body(tx):
        kept.append(tx)
        tx.insert("Doc", docs(1))
        raise kind

    with pytest.raises(kind):
        main.transact(body)
    with pytest.raises(ferryline.Invalid, match="has ended"):
        kept[0].get("Doc", 1)
    assert main.transact(lambda tx: tx.insert("Doc", docs(2))).value is None
    assert ids(main) == [2]


def test_loads_take_files_and_report_rejects(main):
    loaded = main.load(
        "Doc",
        io.StringIO("n,text\n1,é\nx,b\n"),
        format="csv",
        rename={"n": "id"},
        rejects=True,
        fill_missing=True,
    )
    assert (loaded.inserted, loaded.rejects[0].line, loaded.rejects[0].error.code) == (
        1,
        3,
        "invalid",
    )
    assert (
        main.load("Doc", pa.table({"id": [1], "v": [[1.0, 2.0]]}), partial=True).updated
        == 1
    )
    assert main.snapshot().get("Doc", 1) == {"id": 1, "text": "é", "v": [1, 2]}
    again = [
        main.load("Doc", pa.Table.from_pylist(docs(5)), idempotency_key="k").replayed
        for _ in range(2)
    ]
    assert again == [False, True]
    with pytest.raises(TypeError, match="delimeter"):
        main.load("Doc", b"", delimeter=";")


def test_a_stream_that_fails_commits_nothing(main):
    batch = pa.RecordBatch.from_pylist(docs(1))

    def batches():
        yield batch
        raise OSError("the source broke")

    with pytest.raises(ferryline.Invalid, match="the source broke"):
        main.load("Doc", pa.RecordBatchReader.from_batches(batch.schema, batches()))
    assert ids(main) == []


def test_searches_indexes_and_exports(main, tmp_path):
    main.insert("Doc", docs(*range(20)))
    assert (
        main.create_index("Doc", "text", "fts", language="english").indexed_rows == 20
    )
    snapshot = main.snapshot(max_staleness=timedelta(0))

    def found(column, **options):
        return [row["id"] for row in snapshot.search("Doc", column, **options)]

    assert found("v", vector=[7.1, 1], k=2, where="id > $1", params=[7]) == [8, 9]
    assert found("text", text="word3 ferries", match="all") == [3]
    assert found("v", vector=[3, 1], text="word3", text_column="text", k=1) == [3]
    assert [index.column for index in snapshot.indexes()] == ["text"]
    assert (
        snapshot.lance("Doc").count_rows()
        == {table.name: table.rows for table in snapshot.tables()}["Doc"]
        == 20
    )
    snapshot.export("Doc", tmp_path / "docs.parquet")
    snapshot.export_sql("SELECT id FROM Doc WHERE id = $1", tmp_path / "one.csv", [4])
    assert (tmp_path / "one.csv").read_text().split() == ["id", "4"]
    assert main.load("Doc", tmp_path / "docs.parquet", mode="upsert").updated == 20
    main.drop_index("Doc", "text")
    assert main.snapshot().indexes() == []


def test_branches_merges_and_restores(store, main):
    start = main.insert("Doc", docs(1)).commit
    assert store.create_tag("v1") == store.tags()[0] == ferryline.Ref("v1", start)
    store.create_branch("fix")
    store.branch("fix").update("Doc", 1, set={"text": "theirs"})
    main.write(
        ferryline.Write().update("Doc", 1, set={"text": "ours"}).insert("Doc", docs(2))
    )
    assert [
        change.after["text"]
        for change in store.diff("main", "fix", from_base=True).changes
    ] == ["theirs"]
    page = store.diff("v1", "main", limit=1)
    assert [
        change.op
        for change in page.changes + store.diff("v1", "main", cursor=page.next).changes
    ] == ["update", "insert"]
    assert [changed.name for changed in store.diff_types("v1", "main").types] == ["Doc"]
    with pytest.raises(ferryline.MergeConflict) as raised:
        main.merge("fix")
    assert raised.value.conflicts[0]["reason"] == "both_updated"
    assert main.merge("fix", on_conflict="source").outcome == "merged"
    assert main.restore("v1") == main.snapshot().commit
    assert [commit.kind for commit in main.snapshot().log(limit=2)] == [
        "restore",
        "merge",
    ]
    store.delete_branch("fix")
    store.delete_tag("v1")
    assert ([ref.name for ref in store.branches()], store.tags(), ids(main)) == (
        ["main"],
        [],
        [1],
    )


def test_schema_changes_and_maintenance(store, main, tmp_path):
    for n in range(3):
        main.insert("Doc", docs(n))
        main.checkpoint()
    wider = SCHEMA.replace("id = 'int64'", "id = 'int64', year = 'int32?'")
    assert not main.apply_schema(wider, dry_run=True).applied
    assert {
        "change": "add_column",
        "column": "year",
        "type": "Doc",
    } in main.apply_schema(wider).changes
    assert main.optimize().fragments_after == 1
    assert store.cleanup(keep=1, older_than=0, dry_run=True).commits > 0
    assert store.usage().refs[0].name == "main" and store.verify().damaged == []
    assert store.backup(tmp_path / "copy").objects > 0
    with ferryline.open(tmp_path / "copy") as copy:
        copy.check()
        assert ids(copy.branch()) == [0, 1, 2]
    assert "ferryline_commits_total" in ferryline.metrics()


def test_a_feed_resumes_at_its_cursor(main):
    feed = main.changes(types="Doc", limit=1)
    commits = [main.insert("Doc", docs(n)).commit for n in range(3)]
    main.insert("Account", {"balance": 1})
    assert next(feed).id == commits[0]
    assert [
        commit.id for commit in main.changes(cursor=feed.cursor, types="Doc")
    ] == commits[1:]
    assert [commit.id for commit in feed] == commits[1:]
    main.delete("Doc", 0)
    assert [commit.changes[0].before["id"] for commit in feed] == [0]


def test_awaited_calls_have_the_same_names_and_share_commits(location, store):
    async def deposit(tx):
        balance = (await tx.get("Account", "a"))["balance"]
        await tx.update("Account", "a", set={"balance": balance + 1})

    async def program():
        async with await ferryline.open_async(
            location, settings={"min_commit_interval": timedelta(seconds=0.05)}
        ) as awaited:
            main = awaited.branch("main")
            for ours, theirs in [
                (awaited, store),
                (main, store.branch()),
                (await main.snapshot(), store.snapshot()),
            ]:
                methods = [
                    name
                    for name in dir(theirs)
                    if name[0] != "_" and callable(getattr(theirs, name))
                ]
                assert {
                    name
                    for name in methods
                    if not inspect.iscoroutinefunction(getattr(ours, name))
                } <= {"branch", "transact"}
            follower = asyncio.create_task(anext(await main.changes(follow=True)))
            receipts = await asyncio.gather(
                *(main.insert("Doc", docs(n)) for n in range(200))
            )
            assert (await follower).id in {receipt.commit for receipt in receipts}
            assert len({receipt.commit for receipt in receipts}) < 50
            await main.transact(
                lambda tx: tx.insert("Account", {"id": "a", "balance": 0})
            )
            await asyncio.gather(*(main.transact(deposit) for _ in range(10)))

    asyncio.run(program())
    assert store.snapshot().get("Account", "a")["balance"] == 10


def test_objects_say_what_they_are(location, store, main):
    snapshot = main.snapshot()
    shown = [
        store,
        main,
        snapshot,
        snapshot.schema(),
        snapshot.sql("SELECT id FROM Doc"),
    ]
    for one, part in zip(
        shown,
        [location.name, "'main'", snapshot.commit, "'Doc'", "0 of ['id']"],
        strict=True,
    ):
        assert part in repr(one)


def test_a_feed_that_starts_after_a_commit_has_a_cursor_at_once(main):
    commits = [main.insert("Doc", docs(n)).commit for n in range(4)]
    feed = main.changes(after=commits[0])
    next(feed)
    assert [commit.id for commit in main.changes(cursor=feed.cursor)] == commits[1:]


def test_a_load_is_no_upsert_unless_it_is_asked_to_be(main):
    main.insert("Doc", docs(1))
    with pytest.raises(ferryline.Constraint):
        main.load("Doc", docs(1), params=[])
    with pytest.raises(ferryline.Invalid, match="params"):
        main.load("Doc", docs(1), where="id > $1", params=[0])
    with pytest.raises(ferryline.Invalid, match="line 2, column id"):
        main.load("Doc", iter([*docs(2), {"id": "x"}]))


def test_a_stores_author_is_the_default(location):
    with ferryline.open(location, author="ada") as store:
        main = store.branch()
        main.insert("Doc", docs(1))
        main.load("Doc", docs(2))
        main.transact(lambda tx: tx.delete("Doc", 1))
        main.delete("Doc", 2, author="bo")
        assert [commit.by[0].author for commit in main.snapshot().log(limit=4)] == [
            "bo",
            "ada",
            "ada",
            "ada",
        ]


def test_a_replayed_transaction_returns_decimals_and_bytes(main):
    def body(tx):
        tx.insert("Doc", docs(1))
        return [Decimal("4.90"), b"x"]

    values = [main.transact(body, idempotency_key="k").value for _ in range(2)]
    assert values == [[Decimal("4.90"), b"x"]] * 2


def test_a_new_type_comes_with_its_rows_which_are_found_in_order(main):
    rows = [{"id": name} for name in "abc"]
    added = main.add_types(
        "node.New.columns = { id = 'string' }",
        write=ferryline.Write().insert("New", rows),
    )
    assert main.snapshot().commit == added.commit
    assert list(main.snapshot().find("New", list("cxa"))) == [rows[2], rows[0]]


def test_an_incident_is_found_and_undone(store, main):
    main.insert("Doc", {"id": 1, "text": "good"})
    before = datetime.now()
    main.upsert("Doc", {"id": 1, "text": "bad"}, author="script")
    main.insert("Doc", {"id": 2})

    change = main.snapshot().history("Doc", 1).changes[0]
    assert (change.author, change.before["text"]) == ("script", "good")
    log = main.snapshot().log(since=before, until=0, author="script", type="Doc")
    assert [commit.id for commit in log] == [change.commit]
    then = store.snapshot(f"main@{{{before.astimezone().isoformat()}}}")
    assert then.get("Doc", 1)["text"] == "good"

    assert main.revert(change.commit, only_author="script", dry_run=True).rows == 1
    done = main.revert(change.commit)
    assert [row["text"] for row in main.snapshot().find("Doc", [1, 2])] == [
        "good",
        None,
    ]
    status = store.status()
    assert (status.branches[0].head, status.last_cleanup) == (done.commit, None)


def test_a_consumer_goes_on_where_it_last_committed(store, main):
    assert list(main.changes(consumer="indexer")) == []
    made = [main.insert("Doc", {"id": n}).commit for n in range(3)]
    store.cleanup(keep=1)
    feed = main.changes(consumer="indexer", limit=2)
    assert next(feed).id == made[0]
    feed.commit()
    assert store.consumers()[0].lag_commits == 3
    assert next(feed).id == made[1]
    feed.commit()
    assert 'consumer_lag_commits{branch="main",consumer="indexer"} 1' in store.metrics()
    assert [commit.id for commit in main.changes(consumer="indexer")] == made[2:]
    main.delete_consumer("indexer")
    assert store.consumers() == []
