"""Tables, their columns and their versions."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from lancedb.index import FTS

ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


def rows(table):
    return table.search().to_list()


def test_each_mode_of_creating(db):
    assert db.list_tables().tables == []
    first = db.create_table("2024-logs.v1", ROWS)
    with pytest.raises(ValueError, match="already exists"):
        db.create_table(first.name, ROWS)
    assert rows(db.create_table(first.name, ROWS[:1], exist_ok=True)) == ROWS
    with pytest.raises(Exception, match="does not match"):
        db.create_table(first.name, [{"other": 1}], exist_ok=True)
    replaced = db.create_table(first.name, [{"id": "text"}], mode="overwrite")
    assert rows(replaced) == [{"id": "text"}]
    empty = db.create_table("empty", schema=pa.schema([("n", pa.int8())]))
    assert (empty.count_rows(), empty.schema.types) == (0, [pa.int8()])
    db.rename_table(first.name, "renamed")
    page = db.list_tables(limit=1)
    assert page.tables + db.list_tables(page_token=page.page_token).tables == [
        "empty",
        "renamed",
    ]
    for name in ("renamed", "empty"):
        db.drop_table(name)
    with pytest.raises(ValueError, match="not found"):
        db.open_table("renamed")


def test_a_table_with_a_bad_row_is_neither_made_nor_replaced(db):
    too_fine = pa.table({"at": pa.array([1], pa.timestamp("ns"))})
    kept = db.create_table("kept", ROWS)
    for name in ("new", "kept"):
        with pytest.raises(ValueError, match="microsecond"):
            db.create_table(name, too_fine, mode="overwrite")
    assert (db.list_tables().tables, rows(kept)) == (["kept"], ROWS)


def test_racing_creations_on_two_replicas_lose_no_table(site):
    dbs = [site.serve().connect(), site.serve().connect()]

    def create(number):
        return dbs[number % 2].create_table(f"t{number // 2}", ROWS, exist_ok=True)

    with ThreadPoolExecutor(12) as threads:
        assert [rows(table) for table in threads.map(create, range(12))] == [ROWS] * 12
    assert len(dbs[0].list_tables().tables) == 6


def test_types_come_back_as_they_were_given(db):
    now = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    given = pa.table(
        {
            "Unnamed: 0": pa.array([1, None], pa.uint16()),
            "price ($)": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
            "zoned": pa.array([now, None], pa.timestamp("ms", "Europe/Paris")),
            "day": pa.array([date(2024, 1, 2), None], pa.date64()),
            "blob": pa.array([b"\0", None], pa.large_binary()),
            "hash": pa.array([b"abc", None], pa.binary(3)),
            "doubles": pa.array([[0.1, 0.2], None], pa.list_(pa.float64(), 2)),
            "nothing": pa.nulls(2),
            "nothings": pa.array([[None], []], pa.large_list(pa.null())),
            "kind": pa.array(["x", None]).dictionary_encode(),
        },
        metadata={"embedding_functions": "[]"},
    )
    table = db.create_table("t", given)
    table.add(given)
    table.add(table.search().limit(1).to_arrow())
    found = table.search().to_arrow()
    assert table.schema.equals(given.schema, check_metadata=True)
    assert found.schema == given.schema
    assert found.to_pylist() == given.to_pylist() * 2 + given.to_pylist()[:1]
    table.create_scalar_index("price ($)")
    assert table.count_rows("`price ($)` > 1") == 3


def test_a_type_that_has_a_key_keeps_it(site, db):
    schema = "node.T = { key = ['id'], columns = { id = 'int64', name = 'string?' } }"
    site.run("schema", "apply", "-", stdin=schema)
    table = db.create_table("T", ROWS, mode="overwrite")
    with pytest.raises(Exception, match="400.*constraint"):
        table.add(ROWS[:1])
    with pytest.raises(ValueError, match="has a key"):
        db.create_table("T", [{"other": 1}], mode="overwrite")
    assert table.search().limit(1).offset(1).to_list() == ROWS[1:]


def test_a_restore_leaves_the_other_tables_alone(db):
    one = db.create_table("one", ROWS)
    first, other = one.version, db.create_table("other", ROWS)
    added = one.add([{"id": 3, "name": "c"}]).version
    assert one.version == added > first
    one.add_columns({"twice": "id * 2"})
    other.add_columns({"thrice": "id * 3"})
    one.checkout(first)
    one.restore()
    assert (rows(one), [row["thrice"] for row in rows(other)]) == (ROWS, [3, 6])
    versions = [entry["version"] for entry in one.list_versions()]
    assert (len(versions), versions[:2], versions[-1]) == (
        4,
        [first, added],
        one.version,
    )
    with pytest.raises(Exception, match="Version .* no longer exists"):
        other.checkout(first)


def test_a_tag_outlives_a_cleanup_and_goes_with_its_table(site, db):
    table = db.create_table("t", ROWS)
    first, second = table.version, table.add(ROWS).version
    table.tags.create("v1", second)
    table.tags.update("v1", first)
    for _ in range(2):
        table.add(ROWS)
    site.run("cleanup", "--keep", "1")
    table.checkout("v1")
    assert rows(table) == ROWS
    with pytest.raises(Exception, match="expired"):
        table.checkout(second)
    db.drop_table("t")
    assert db.create_table("t", ROWS).tags.list() == {}
    assert site.run("tag", "list")["tags"] == []


def test_the_database_is_the_branch(site):
    server = site.serve()
    main = server.connect().create_table("t", ROWS)
    main.add(ROWS)
    site.run("branch", "create", "team/fix")
    fix = server.connect("team/fix").open_table("t")
    start = fix.version
    assert fix.delete("id = 9").version == start < fix.delete("id = 1").version
    assert (fix.count_rows(), main.count_rows()) == (2, 4)
    assert [entry["version"] for entry in fix.list_versions()] == [start, fix.version]
    fix.checkout(start)
    assert fix.count_rows() == 4


def test_neither_tags_nor_indexes_are_lost_in_silence(db):
    table = db.create_table("T", ROWS)
    table.tags.create("v1", table.version)
    with pytest.raises(Exception, match="has the tag v1"):
        db.rename_table("T", "U")
    table.create_index("name", config=FTS(), name="one")
    with pytest.raises(Exception, match="drop one first"):
        table.create_index("name", config=FTS(stem=False), name="other")
    with pytest.raises(Exception, match="whitespace"):
        table.create_index("name", config=FTS(base_tokenizer="whitespace"))
    assert [index.name for index in table.list_indices()] == ["one"]
