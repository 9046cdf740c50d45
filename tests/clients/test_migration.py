"""Bringing a database in, and reading tables by name with stock Lance."""

import lance
import lance_namespace
import pyarrow as pa
import pytest
from lancedb.index import FTS, BTree, IvfFlat
from test_reads import documents


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_import_brings_every_table_and_index_and_changes_nothing(site, embedded):
    docs = embedded.create_table("my-docs.v2", documents(300))
    docs.delete("id % 3 = 0")
    docs.create_index("vector", config=IvfFlat(distance_type="cosine"), name="near")
    docs.create_index("text", config=FTS(language="French"))
    docs.create_index("id", config=BTree())
    embedded.create_table(
        "empty", schema=pa.schema([("n", pa.large_string())], {"a": "b"})
    )
    blob = pa.field("file", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    source = site.folder / "embedded"
    lance.write_dataset(
        pa.table([[b"bytes"]], pa.schema([blob])),
        source / "files.lance",
        data_storage_version="2.1",
    )
    before = contents(source)

    imported = site.run("import", source)
    assert imported["types"] == ["empty", "files", "my-docs.v2"], imported
    assert (imported["indexes_left_out"], contents(source)) == ([], before)
    db = site.serve().connect()
    for name in ("empty", "my-docs.v2"):
        ours, theirs = db.open_table(name), embedded.open_table(name)
        assert ours.schema.equals(theirs.schema, check_metadata=True)
        assert ours.search().to_list() == theirs.search().to_list()
        assert {one.name for one in ours.list_indices()} == {
            one.name for one in theirs.list_indices()
        }
    assert db.open_table("files").search().to_list() == [{"file": b"bytes"}]
    built = site.run("index", "list")["indexes"]
    assert {(one["metric"], one["language"]) for one in built} == {
        ("cosine", None),
        (None, "french"),
        (None, None),
    }

    embedded.create_table("another", [{"n": 1}])
    assert site.run("import", source)["error"]["code"] == "already_exists"
    assert "another" not in db.list_tables().tables
    assert "holds no table" in site.run("import", site.folder)["error"]["message"]


def test_pylance_opens_a_table_by_name_at_its_newest_commit(site):
    server = site.serve(tokens=[("all", ["*"], ["read", "write", "admin"])])
    table = server.connect(token="all").create_table("my-docs", [{"id": 1}])
    options = {"uri": server.lancedb_url, "header.x-api-key": "all"}
    namespace = lance_namespace.connect("rest", options)

    def opened(name="my-docs", **more):
        return lance.dataset(namespace_client=namespace, table_id=[name], **more)

    first = opened()
    table.add([{"id": 2}])
    assert opened().to_table()["id"].to_pylist() == [1, 2]
    assert opened(version=first.version).count_rows() == first.count_rows() == 1
    first.checkout_latest()
    assert first.count_rows() == 2
    listing = lance_namespace.ListTablesRequest(id=[])
    assert namespace.list_tables(listing).tables == ["my-docs"]
    with pytest.raises(Exception, match="no type"):
        opened("absent")
    with pytest.raises(Exception, match="earlier versions"):
        opened(version=2)


def test_a_table_in_a_namespace_is_not_passed_over(site, embedded, tmp_path):
    embedded.create_table("plain", [{"id": 1}])
    embedded.create_namespace(["team"])
    embedded.create_table("inner", [{"id": 1}], namespace_path=["team"])
    assert "namespace" in site.run("import", tmp_path / "embedded")["error"]["message"]
