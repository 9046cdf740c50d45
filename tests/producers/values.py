"""What a file holds, read without Ferryline, and whether a loaded value is still that."""

import base64
import csv
import datetime as dt
import json
import math
import struct
import uuid
from decimal import Decimal, InvalidOperation

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq


def rows_of(path):
    """Each row by column name. Text files give text, or JSON's own types."""
    if path.suffix == ".csv":
        with path.open(newline="") as file:
            as_text = dict.fromkeys(next(csv.reader(file)), pa.string())
        nulls = {
            "null_values": [""],
            "strings_can_be_null": True,
            "quoted_strings_can_be_null": False,
        }
        converting = pyarrow.csv.ConvertOptions(column_types=as_text, **nulls)
        parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
        return pyarrow.csv.read_csv(
            path, parse_options=parsing, convert_options=converting
        ).to_pylist()
    if "json" in path.suffix:
        return json_rows(path.read_text())
    if path.is_dir():
        # Polars keeps a partition's column in its files too, which pyarrow then cannot unite.
        partitioning = None if "polars" in path.name else "hive"
        return (
            pyarrow.dataset.dataset(path, partitioning=partitioning)
            .to_table()
            .to_pylist()
        )
    if path.name == "duckdb.parquet":
        # pyarrow reads an interval as its bytes.
        spans = duckdb.sql(f"SELECT span FROM '{path}'").fetchall()
        return [
            row | {"span": span}
            for row, (span,) in zip(pq.read_table(path).to_pylist(), spans, strict=True)
        ]
    if path.suffix == ".parquet":
        return pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist()
    opened = pa.ipc.open_stream if path.suffix == ".arrows" else pa.ipc.open_file
    return opened(path).read_all().to_pylist()


def json_rows(text):
    values = [json.loads(line, parse_float=Decimal) for line in text.splitlines()]
    match values:
        case [list(rows)]:
            return rows
        case [dict(columns)]:
            return [
                {name: column[label] for name, column in columns.items()}
                for label in columns["id"]
            ]
    return values


def instant(value):
    time = (
        pd.Timestamp(value)
        if "9999" not in str(value) and "0001" not in str(value)[:4]
        else None
    )
    if time is None:
        time = (
            value
            if isinstance(value, dt.datetime)
            else dt.datetime.fromisoformat(str(value))
        )
    return time if time.tzinfo else time.replace(tzinfo=dt.UTC)


def is_same_number(given, loaded, kind):
    if code := {"float16": "e", "float32": "f", "vector": "f"}.get(
        kind.removeprefix("list<").split("<")[0].strip("?>")
    ):
        return struct.pack(code, float(given)) == struct.pack(code, float(loaded))
    if isinstance(given, float):
        return given == float(loaded)
    return Decimal(str(given)) == Decimal(str(loaded))


def is_intact(given, loaded, kind):
    """`loaded` is as Ferryline prints it in JSON, and `kind` is its column's type."""
    if isinstance(given, float) and math.isnan(given):
        return loaded in ("NaN", None)
    if given is None or loaded is None:
        return given is loaded
    match given, loaded:
        case str(), _ if kind.startswith("json") and given != loaded:
            return is_intact(json.loads(given, parse_float=Decimal), loaded, "")
        case str(), list():
            return is_intact(json.loads(given, parse_float=Decimal), loaded, kind)
        case list(), dict():
            return is_intact(dict(given), loaded, kind)
        case tuple(), dict():
            return is_intact(list(given), list(loaded.values()), kind)
        case dict(), dict():
            return given.keys() == loaded.keys() and all(
                is_intact(given[key], loaded[key], kind) for key in given
            )
        case list(), list():
            return len(given) == len(loaded) and all(
                is_intact(*pair, kind) for pair in zip(given, loaded, strict=True)
            )
        case _, bool():
            return str(given).lower() == str(loaded).lower()
        case bytes(), _:
            return given == base64.b64decode(loaded)
        case dt.timedelta(), _:
            return given == dt.timedelta(
                microseconds=int(Decimal(loaded.replace("PT", "").rstrip("S")) * 10**6)
            )
        case uuid.UUID(), _:
            return str(given) == loaded
        case dt.datetime(), _:
            return instant(given) == instant(loaded)
        case _, _ if kind.startswith(("timestamp", "date")):
            return instant(str(given)) == instant(loaded)
        case _, _ if kind.startswith("time"):
            return dt.time.fromisoformat(str(given)) == dt.time.fromisoformat(loaded)
        case str(), str() if (
            kind.startswith(("string", "uuid", "json", "struct", "list", "map"))
            or not kind
        ):
            return given == loaded
    try:
        return is_same_number(given, loaded, kind)
    except (InvalidOperation, ValueError):
        return False
