"""Rows on their way in and out. Arrow crosses as it is, through its C interface."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

T = TypeVar("T")


def is_arrow(rows: Any) -> bool:
    return hasattr(rows, "__arrow_c_stream__")


def is_pandas(rows: Any) -> bool:
    return hasattr(rows, "iloc") and hasattr(rows, "columns")


def exchanged(rows: Any) -> Any:
    """A pandas frame as Arrow, or as dicts if Arrow would change it. Anything else as it is."""
    if not is_pandas(rows):
        return rows
    import pyarrow

    # An index with no name only counts pandas' rows.
    named = [name for name in rows.index.names if name is not None and name not in rows]
    frame = rows.reset_index(named) if named else rows
    # Arrow has no type for mixed objects, and would give every dict the keys of all the others.
    with contextlib.suppress(pyarrow.ArrowException, OverflowError):
        table = pyarrow.Table.from_pandas(frame, preserve_index=False)
        guessed = (
            kind
            for kind, given in zip(table.schema.types, frame.dtypes, strict=True)
            if given == "object"
        )
        if not any("struct<" in str(kind) for kind in guessed):
            return table
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def whole(stream: Any) -> "pyarrow.Table":
    import pyarrow

    return pyarrow.RecordBatchReader.from_stream(stream).read_all()


def received(capsule: object) -> "pyarrow.Table":
    return whole(SimpleNamespace(__arrow_c_stream__=lambda _=None: capsule))


def listed(rows: Any) -> list[Any]:
    is_one = isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable)
    return [rows] if is_one else list(rows)


class Rows:
    """The rows of an answer. Iterating gives dicts, and anything that reads Arrow's C stream takes it."""

    def __init__(
        self,
        table: "pyarrow.Table",
        commit: str | None = None,
        types_read: Iterable[str] = (),
    ) -> None:
        self._table = table
        self.commit = commit
        self.types_read = list(types_read)

    def to_arrow(self) -> "pyarrow.Table":
        return self._table

    def to_pandas(self) -> "pandas.DataFrame":
        """A column that numpy would change, such as integers with nulls, stays Arrow within the frame."""
        import pandas

        columns = zip(self._table.column_names, self._table.columns, strict=True)
        return pandas.DataFrame(
            {
                name: column.to_pandas(
                    types_mapper=None if _suits_numpy(column) else pandas.ArrowDtype
                )
                for name, column in columns
            }
        )

    def to_polars(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self._table)

    def to_pylist(self) -> list[dict[str, Any]]:
        """Dicts, with `UUID`s for a `uuid`, and the values themselves for `json`."""
        rows: list[dict[str, Any]] = self._table.to_pylist()
        revive = _record(self._table.schema)
        return [revive(row) for row in rows] if revive else rows

    def to_dataclasses(self, kind: type[T]) -> list[T]:
        """Columns that the class has no field for are left out."""
        fields = {field.name for field in dataclasses.fields(kind) if field.init}  # type: ignore[arg-type]
        return [
            kind(**{name: value for name, value in row.items() if name in fields})
            for row in self
        ]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.to_pylist())

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"<Rows: {len(self)} of {self._table.column_names}>"


def _suits_numpy(column: Any) -> bool:
    import pyarrow

    kind, kinds = column.type, pyarrow.types
    if kinds.is_floating(kind):
        import pyarrow.compute

        # To pandas, numpy's NaN is null.
        return not pyarrow.compute.any(column.is_nan()).as_py()
    if kinds.is_integer(kind):
        return not column.null_count
    has_parts = kinds.is_nested(kind) or isinstance(kind, pyarrow.JsonType)
    return not has_parts or kinds.is_fixed_size_list(kind)


Reviver = Callable[[Any], Any] | None
"""Turns what pyarrow gives into what was written. None if that is the same."""


def _record(fields: Any) -> Reviver:
    parts = {field.name: revive for field in fields if (revive := _reviver(field.type))}
    if not parts:
        return None
    return lambda row: row | {name: revive(row[name]) for name, revive in parts.items()}


def _reviver(kind: Any) -> Reviver:
    revive = _of_present(kind)
    return revive and (lambda value: None if value is None else revive(value))


def _of_present(kind: Any) -> Reviver:
    import pyarrow

    if kind == pyarrow.binary(16):
        return lambda value: UUID(bytes=value)
    if isinstance(kind, pyarrow.JsonType):
        return json.loads
    if isinstance(kind, pyarrow.StructType):
        return _record(kind)
    if isinstance(kind, pyarrow.MapType):
        entry = _reviver(kind.item_type)
        return (
            (lambda pairs: {key: entry(value) for key, value in pairs})
            if entry
            else dict
        )
    item = _reviver(kind.value_type) if isinstance(kind, pyarrow.ListType) else None
    return item and (lambda items: [item(value) for value in items])
