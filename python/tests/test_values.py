"""Every value comes back as it went in, by every way in and out."""

import dataclasses
import math
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import ids

import ferryline

NAIVE = datetime.fromisoformat("9999-12-31T23:59:59.999999")
VALUES = {
    "string": "it's \"\0\U0001f6a2",
    "bool": True,
    "int64": -(2**63),
    "uint64": 2**64 - 1,
    "float32": 0.10000000149011612,
    "float64": -math.inf,
    "decimal<38,10>": Decimal("1234567890123456789012345678.0123456789"),
    "date": date(1, 1, 1),
    "time": time(23, 59, 59, 999999),
    "timestamp": datetime(2024, 1, 1, 0, 0, 0, 1, timezone(timedelta(hours=-9.5))),
    "datetime": NAIVE,
    "duration": timedelta(days=-3, microseconds=1),
    "uuid": UUID(int=2**127 + 5),
    "binary": b"\0\xff",
    "json": {"a": [1, None, "x"], "b": 2**63},
    "vector<2>": [0.5, -2.0],
    "list<uuid?>": [UUID(int=1), None],
    "struct<at: date, raw: binary, more: json?>": {
        "at": date(2024, 2, 29),
        "raw": b"",
        "more": [1],
    },
    "map<string, decimal<4,2>>": {"tea": Decimal("1.10")},
}


def table_of(main, kind):
    main.add_types(
        {"node": {"T": {"key": ["id"], "columns": {"id": "int64", "x": f"{kind}?"}}}}
    )


def stored(main):
    return main.snapshot().sql("SELECT * FROM T ORDER BY id")


@pytest.mark.parametrize(("kind", "value"), VALUES.items(), ids=list(VALUES))
def test_a_value_is_exact_on_every_path(main, kind, value):
    table_of(main, kind)
    rows = [{"id": 1, "x": value}, {"id": 2, "x": None}]
    main.insert("T", rows)
    answer, row = stored(main), dataclasses.make_dataclass("Row", ["id", "x"])
    assert answer.to_pylist() == rows
    assert main.snapshot().get("T", 1) == rows[0]
    forms = [
        answer,
        answer.to_arrow(),
        answer.to_arrow().to_reader(),
        answer.to_dataclasses(row),
        answer.to_polars(),
        answer.to_pandas(),
        iter(rows),
    ]
    for form in forms:
        main.delete("T", [1, 2], expect=2)
        main.insert("T", form)
        assert stored(main).to_pylist() == rows, type(form)
    for form in [rows, answer]:
        main.load("T", form, mode="overwrite")
        assert stored(main).to_pylist() == rows, type(form)
    main.update("T", 2, set={"x": value})
    assert main.snapshot().get("T", 2)["x"] == value
    if not isinstance(value, list | dict):
        assert len(main.snapshot().sql("SELECT id FROM T WHERE x = $1", [value])) == 2


@pytest.mark.parametrize(
    ("kind", "given", "meant"),
    [
        ("int64", np.int64(2**63 - 1), 2**63 - 1),
        ("bool", np.True_, True),
        ("float32", np.float32(0.1), 0.10000000149011612),
        ("vector<2>", np.array([0.5, 1], "float16"), [0.5, 1]),
        ("date", np.datetime64("2024-02-29"), date(2024, 2, 29)),
        ("datetime", np.datetime64("9999-12-31T23:59:59.999999"), NAIVE),
        ("list<date>", np.array(["1970-01-02"], "M8[ns]"), [date(1970, 1, 2)]),
        (
            "timestamp",
            pd.Timestamp("2024-01-01T01:00+01:00"),
            datetime(2024, 1, 1, tzinfo=timezone.utc),
        ),
        ("duration", np.timedelta64(-1000, "ns"), timedelta(microseconds=-1)),
        ("duration", pd.Timedelta(hours=1), timedelta(hours=1)),
        ("timestamp", pd.NaT, None),
        ("int64", pd.NA, None),
        ("decimal<6,2>", Decimal("1E+3"), 1000),
        ("binary", bytearray(b"a"), b"a"),
    ],
)
def test_other_libraries_scalars_stand_for_pythons(main, kind, given, meant):
    table_of(main, kind)
    main.insert("T", {"id": 1, "x": given})
    assert stored(main).to_pylist() == [{"id": 1, "x": meant}]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("decimal<6,2>", Decimal("0.001")),
        ("int64", 2**63),
        ("timestamp", pd.Timestamp("2024-01-01T00:00:00.000000001Z")),
        ("duration", pd.Timedelta(1)),
        ("duration", np.timedelta64(1, "M")),
        ("datetime", datetime(2024, 1, 1, tzinfo=timezone.utc)),
        ("string", b"bytes"),
        ("json", [b"bytes"]),
        ("string", Decimal(1)),
        ("string", "\ud800"),
        ("string", object()),
    ],
)
def test_a_value_that_would_change_is_refused(main, kind, value):
    table_of(main, kind)
    with pytest.raises(ferryline.Invalid) as raised:
        main.insert("T", {"id": 1, "x": value})
    assert raised.value.hint and not len(stored(main))


def test_a_pandas_index_is_a_column_only_if_it_has_a_name(main):
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "text": list("abcd")})
    main.insert("Doc", frame.iloc[[2, 0, 1]])
    main.insert("Doc", frame[3:].set_index("id"))
    assert ids(main) == [1, 2, 3, 4]


def test_a_schema_comes_from_arrow_or_from_files(tmp_path):
    frame = pl.DataFrame({"b": [2, 1], "a": ["x", "y"]})
    schema = ferryline.Schema.from_arrow(
        "T", frame.to_arrow().schema, key="b", unique=[["a"]]
    )
    assert list(schema.to_dict()["node"]["T"]["columns"].items()) == [
        ("b", "int64"),
        ("a", "string?"),
    ]
    (tmp_path / "u.csv").write_text("id;price\nx;1,5\n")
    options = {"delimiter": ";", "decimal": "comma"}
    schema |= ferryline.Schema.infer("U", tmp_path / "u.csv", **options)
    with ferryline.create(tmp_path / "store", schema) as store:
        store.branch().load("U", tmp_path / "u.csv", **options)
        store.branch().insert("T", frame)
        assert store.snapshot().get("U", "x")["price"] == 1.5
        assert store.snapshot().schema() == schema == ferryline.Schema(schema.to_toml())
    with pytest.raises(ferryline.Invalid, match="from_arrow"):
        ferryline.create(tmp_path / "other", pa.schema({"a": pa.int64()}))


def test_a_frame_of_python_objects_is_exact(main):
    columns = {"id": "uuid", "price": "decimal<6,2>", "v": "vector<2>"}
    main.add_types({"node": {"T": {"key": ["id"], "columns": columns}}})
    main.insert(
        "T",
        pd.DataFrame(
            {"id": [UUID(int=1)], "price": [Decimal("1.5")], "v": [np.ones(2)]}
        ),
    )
    assert main.snapshot().get("T", UUID(int=1)) == {
        "id": UUID(int=1),
        "price": Decimal("1.50"),
        "v": [1, 1],
    }


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("call", ["insert", "load"])
def test_an_array_may_be_reused_once_its_call_has_returned(main, call, count):
    table_of(main, "int64")
    numbers = np.arange(count)
    getattr(main, call)("T", pa.table({"id": numbers, "x": numbers}))
    numbers[:] = -1
    assert stored(main).to_pylist() == [{"id": n, "x": n} for n in range(count)]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("json", [{"a": 1}, {"b": 2}]),
        ("json", [1, "x"]),
        ("map<string, int64>", [{"a": 1}, None]),
    ],
)
def test_a_frames_objects_are_not_made_alike(main, kind, cells):
    table_of(main, kind)
    main.insert("T", pd.DataFrame({"id": [1, 2], "x": cells}))
    assert [row["x"] for row in stored(main)] == cells


def test_nan_stays_apart_from_null_through_pandas(main):
    table_of(main, "float64")
    main.insert("T", {"id": 1, "x": math.nan})
    main.upsert("T", stored(main).to_pandas())
    assert math.isnan(main.snapshot().get("T", 1)["x"])


def test_a_write_takes_a_frame_as_it_is_then(main):
    frame, write = pd.DataFrame({"id": [0]}), ferryline.Write()
    for n in range(3):
        frame.loc[0, "id"] = n
        write.insert("Doc", frame)
    main.write(write)
    assert ids(main) == [0, 1, 2]


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda keys: pd.Series(keys["id"]),
        lambda keys: set(keys["id"]),
    ],
)
def test_keys_come_in_frames_too(main, form):
    main.insert("Account", [{"id": name, "balance": 0} for name in "abc"])
    assert main.delete("Account", form({"id": ["a", "b"]})).deleted == 2


def test_an_array_may_be_reused_after_a_write_that_went_to_a_file(location):
    with ferryline.open(location, settings={"stage_bytes": 1}) as store:
        table_of(store.branch(), "int64")
        numbers = np.arange(5000)
        store.branch().insert("T", pa.table({"id": numbers, "x": numbers}))
        numbers[:] = -1
        assert store.snapshot().get("T", 7) == {"id": 7, "x": 7}


def test_arrow_is_not_copied_on_its_way_in(main):
    numbers = np.arange(3)

    def insert_and_change_the_memory(tx):
        tx.insert("Doc", pa.table({"id": numbers}))
        numbers[0] = 7

    main.transact(insert_and_change_the_memory)
    rows = main.snapshot().sql("SELECT id FROM Doc ORDER BY id")
    assert rows.to_arrow()["id"].to_pylist() == [1, 2, 7]


def test_arrow_is_not_copied_on_its_way_out(main):
    before = pa.total_allocated_bytes()
    table = main.snapshot().sql("SELECT value FROM range(1000000)").to_arrow()
    assert table.nbytes == 8_000_000
    assert pa.total_allocated_bytes() - before < 100_000
