"""One table of awkward values, written by each library in each format with default options."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq

UTC = dt.UTC
FLAT = pa.table(
    {
        "id": [1, 2, 3],
        "text": ['say "hi", é\nbye', "007", None],
        "flag": [True, None, False],
        "tiny": pa.array([-128, 127, None], pa.int8()),
        "huge": pa.array([0, 2**64 - 1, 5], pa.uint64()),
        "single": pa.array([0.1, -3e38, None], pa.float32()),
        "double": [0.30000000000000004, 1e-300, float("inf")],
        "money": pa.array(
            [Decimal("12345678901234567890.05"), Decimal("-0.10"), None],
            pa.decimal128(25, 2),
        ),
        "day": [dt.date(1969, 12, 31), dt.date(9999, 12, 31), None],
        "clock": [dt.time(0, 0), dt.time(23, 59, 59, 999999), None],
        "naive": [dt.datetime(2024, 2, 29, 1, 2, 3, 4), dt.datetime(1900, 1, 1), None],
        "zoned": pa.array(
            [dt.datetime(2024, 7, 1, 12, tzinfo=UTC), None, None],
            pa.timestamp("us", "Europe/Oslo"),
        ),
        "nothing": pa.array([None] * 3, pa.string()),
        "Unit price (€)": [1.5, 2.25, None],
    }
)
NESTED = {
    "span": [dt.timedelta(days=1, microseconds=1), dt.timedelta(seconds=-1), None],
    "raw": [b"\x00\xff", b"", None],
    "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
    "tags": [["a", None], [], None],
    "meta": [{"name": "ada", "at": [1, 2]}, {"name": None, "at": None}, None],
    "odd": [{"a b": 1}, {"a b": 2}, None],
    "embedding": pa.array(
        [[0.1, 0.2, 0.3, 0.4], None, [1, 2, 3, 4]], pa.list_(pa.float32())
    ),
    "ragged": pa.array([[0.1, 0.2], [0.3], []], pa.list_(pa.float32())),
}
RARE = {
    "counts": pa.array(
        [[("b", 1), ("a", None)], [], None], pa.map_(pa.string(), pa.int32())
    ),
    "numbered": pa.array([[(1, "x")], [], None], pa.map_(pa.int32(), pa.string())),
    "half": pa.array([0.1, 65504, None], pa.float32()).cast(pa.float16()),
    "uid": pa.array(
        [uuid.UUID(int=1).bytes, uuid.UUID(int=2**128 - 1).bytes, None], pa.uuid()
    ),
    "doc": pa.array(['{"b": [1, 0.1], "a": null}', '"text"', None], pa.json_()),
    "nanos": pa.array([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns", "UTC")),
    "vast": pa.array([Decimal(10**50), Decimal(1), None], pa.decimal256(60, 0)),
}


def widened(table, columns):
    for name, values in columns.items():
        table = table.append_column(
            name, values if isinstance(values, pa.Array) else pa.array(values)
        )
    return table


TYPED = widened(FLAT, NESTED)
EVERYTHING = widened(TYPED, RARE)
# JSON writers have no spelling for bytes, and differ on durations.
TEXTUAL = TYPED.drop_columns(["raw", "span"])
# Of all these, pandas' JSON writer takes only the plainest.
PLAIN = TEXTUAL.drop_columns(["day", "clock", "naive", "zoned"])


def with_duckdb(table, options="", columns="*"):
    def write(path):
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.register("given", table)
        connection.execute(f"COPY (SELECT {columns} FROM given) TO '{path}' {options}")

    return write


def int96(path):
    far = pa.array(
        [dt.datetime(9999, 12, 31, tzinfo=UTC), dt.datetime(1, 1, 1, tzinfo=UTC)],
        pa.timestamp("us", "UTC"),
    )
    pq.write_table(
        pa.table({"id": [1, 2], "far": far}),
        path,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )


def python_lines(path):
    rows = (
        PLAIN.drop_columns(["money", "embedding", "ragged"])
        .to_pandas()
        .drop(columns=["tags", "meta"])
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows.to_dict("records")))


WRITERS = {
    "pyarrow.parquet": lambda path: pq.write_table(EVERYTHING, path),
    "pyarrow.feather": lambda path: pyarrow.feather.write_feather(EVERYTHING, path),
    "pyarrow.csv": lambda path: pyarrow.csv.write_csv(FLAT, path),
    "pyarrow-folder": lambda path: pq.write_to_dataset(
        TYPED, path, partition_cols=["flag", "kind"]
    ),
    "pyarrow-int96.parquet": int96,
    "pandas.parquet": lambda path: TYPED.to_pandas().to_parquet(path),
    "pandas-index.parquet": lambda path: (
        FLAT.to_pandas().iloc[[2, 0, 1]].to_parquet(path)
    ),
    "pandas.feather": lambda path: TYPED.to_pandas().to_feather(path),
    "pandas.csv": lambda path: TYPED.to_pandas().to_csv(path),
    "pandas.json": lambda path: PLAIN.to_pandas().to_json(path),
    "pandas.jsonl": lambda path: PLAIN.to_pandas().to_json(
        path, orient="records", lines=True
    ),
    "pandas-python.jsonl": python_lines,
    "polars.parquet": lambda path: pl.from_arrow(TYPED).write_parquet(path),
    "polars.arrow": lambda path: pl.from_arrow(TYPED).write_ipc(path),
    "polars.arrows": lambda path: pl.from_arrow(TYPED).write_ipc_stream(path),
    "polars.csv": lambda path: pl.from_arrow(FLAT).write_csv(path),
    "polars.json": lambda path: pl.from_arrow(TEXTUAL).write_json(path),
    "polars.ndjson": lambda path: pl.from_arrow(TEXTUAL).write_ndjson(path),
    "polars-folder": lambda path: pl.from_arrow(TYPED).write_parquet(
        path, partition_by="flag"
    ),
    "duckdb.parquet": with_duckdb(
        EVERYTHING.drop_columns(["half", "vast", "span"]),
        columns="*, INTERVAL 36 HOUR AS span",
    ),
    "duckdb.csv": with_duckdb(TYPED),
    "duckdb.json": with_duckdb(TYPED),
    "duckdb-folder": with_duckdb(
        TYPED.drop_columns(["span"]), "(FORMAT parquet, PARTITION_BY (flag, kind))"
    ),
}
