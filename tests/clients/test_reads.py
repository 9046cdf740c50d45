"""Pages, searches, indexes, and what is refused."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from lancedb.index import FTS, Bitmap, HnswSq, IvfPq, LabelList
from lancedb.query import BooleanQuery, MatchQuery, MultiMatchQuery, Occur, PhraseQuery

WORDS = ["ferries", "night", "harbour", "fog", "island", "tide", "cargo"]


def documents(count):
    random = np.random.default_rng(0)
    numbers = random.random(count * 8, np.float32)
    return pa.table(
        {
            "id": np.arange(count),
            "title": [WORDS[n % 7] for n in range(count)],
            "text": [f"{WORDS[n % 5]}{' x' * n}" for n in range(count)],
            "even": np.arange(count) % 2 == 0,
            "tags": [["a"]] * count,
            "vector": pa.FixedSizeListArray.from_arrays(numbers, 8),
        }
    )


def ids(query):
    return query.to_arrow()["id"].to_pylist()


def test_pages_come_in_the_order_of_insertion_whatever_moves_the_rows(site, db):
    rows = documents(40)
    table, seen = db.create_table("t", rows[:10]), []
    for start in range(10, 40, 10):
        table.add(rows[start : start + 10])
    for offset in range(0, 50, 7):
        seen += ids(table.search().limit(7).offset(offset))
        table.update(f"id < {offset}", {"title": "moved"})
        site.run("optimize")
    assert seen == list(range(40))


def test_a_row_keeps_its_id(site, db):
    table = db.create_table("t", documents(20))
    before = table.search().select(["id"]).with_row_id(True).to_list()
    table.update("id < 9", {"title": "moved"})
    site.run("optimize")
    taken = table.take_row_ids([row["_rowid"] for row in before[7:11]])
    assert sorted(ids(taken)) == [7, 8, 9, 10]


def test_hybrid_and_batched_searches_agree_with_lancedb(db, embedded):
    answers = []
    for table in (one.create_table("t", documents(30)) for one in (db, embedded)):
        for column in ("text", "title"):
            table.create_index(column, config=FTS())
        hybrid = table.search(query_type="hybrid", fts_columns="text")
        hybrid = hybrid.vector([0.5] * 8).text("ferry").where("id > 2").limit(6)
        batch = table.search([[0.1] * 8, [0.9] * 8]).limit(2).select(["id"])
        both = MultiMatchQuery("fog", ["text", "title"], boosts=[1.0, 9.0])
        answers.append(
            [
                sorted(
                    (row["id"], round(row["_relevance_score"], 6))
                    for row in hybrid.to_list()
                ),
                sorted((row["query_index"], row["id"]) for row in batch.to_list()),
                sorted(ids(table.search(both).limit(4))),
                sorted(ids(table.search("fog", query_type="fts").limit(99))),
            ]
        )
    assert answers[0] == answers[1]
    assert all(answers[0])


def test_every_kind_of_index_is_served_by_the_nearest(site, db):
    table, soon = db.create_table("t", documents(300)), timedelta(seconds=60)
    table.create_index("vector", config=IvfPq(), name="near")
    table.create_index("vector", config=HnswSq(distance_type="cosine"), name="near")
    table.create_index("text", config=FTS(language="German"), wait_timeout=soon)
    table.create_index("id", config=Bitmap())
    table.create_index("even", config=Bitmap(), wait_timeout=soon)
    table.create_index("tags", config=LabelList())
    with pytest.raises(Exception, match="already exists"):
        table.create_index("id", config=Bitmap(), replace=False)
    table.add(documents(1))
    table.wait_for_index(["near"], soon)
    table.alter_columns({"path": "vector", "rename": "embedding"})
    table.drop_index("tags_idx")
    assert sorted((index.name, index.columns) for index in table.list_indices()) == [
        ("even_idx", ["even"]),
        ("id_idx", ["id"]),
        ("near", ["embedding"]),
        ("text_idx", ["text"]),
    ]
    built = site.run("index", "list")["indexes"]
    assert [(one["kind"], one["metric"], one["language"]) for one in built] == [
        ("vector", "cosine", None),
        ("fts", None, "german"),
        ("btree", None, None),
    ]
    longer = [10 * number for number in documents(300)["vector"][5].as_py()]
    assert ids(table.search(longer).limit(1)) == [5]


def test_what_is_not_supported_is_refused_by_name(db):
    table = db.create_table("t", documents(5))
    either = BooleanQuery([(Occur.SHOULD, MatchQuery("fog", "text"))])
    for name, call in [
        ("fuzziness", table.search(MatchQuery("fog", "text", fuzziness=1)).to_list),
        ("slop", table.search(PhraseQuery("a b", "text", slop=1)).to_list),
        ("boolean", table.search(either).to_list),
        ("hamming", table.search([0.0] * 8).distance_type("hamming").to_list),
        ("explain_plan", table.search().explain_plan),
        ("branches", lambda: table.branches.create("b")),
        (
            "ngram",
            lambda: table.create_index("text", config=FTS(base_tokenizer="ngram")),
        ),
        ("_rowid", lambda: table.delete("_rowid = 1")),
        ("widen", lambda: table.alter_columns({"path": "id", "data_type": pa.int8()})),
        ("namespaces", lambda: db.open_table("t", namespace_path=["a"])),
    ]:
        with pytest.raises(Exception, match=name):
            call()
