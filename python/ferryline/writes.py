"""Operations that commit together."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .errors import invalid
from .rows import exchanged, is_arrow, is_pandas, listed, whole
from .values import encode

Names = str | Sequence[str]


class Write:
    """Operations that commit together or not at all. Each sees those before it, and each method adds one.

    Rows are a dict, a dataclass, an iterable of those, or anything with Arrow's C stream.
    """

    def __init__(self) -> None:
        self._operations: list[tuple[str, Any]] = []

    def insert(self, type: str, rows: Any) -> "Write":
        """Adds rows. A key that exists is a `Constraint` error."""
        return self._put(rows, {"op": "insert", "type": type})

    def upsert(
        self,
        type: str,
        rows: Any,
        *,
        partial: bool = False,
        only_if: str | None = None,
        on: Names | None = None,
        only_existing: bool = False,
        delete_missing: str | None = None,
        params: Sequence[Any] = (),
    ) -> "Write":
        """Adds rows, or replaces those that they match."""
        return self._put(
            rows,
            {
                "op": "upsert",
                "type": type,
                **upsert_rule(
                    partial, only_if, on, only_existing, delete_missing, params
                ),
            },
        )

    def overwrite(self, type: str, rows: Any) -> "Write":
        """Replaces all of a type's rows."""
        return self._put(rows, {"op": "overwrite", "type": type})

    def update(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        set: Mapping[str, Any] | None = None,
        set_expr: Mapping[str, str] | None = None,
        expect: int | None = None,
    ) -> "Write":
        """Gives columns the values of `set`, or of the SQL in `set_expr`. `keys` is one key or a list."""
        return self._change(
            keys,
            op="update",
            type=type,
            where=where,
            params=params,
            set=set or {},
            set_expr=set_expr or {},
            expect=expect,
        )

    def delete(
        self,
        type: str,
        keys: Any = None,
        *,
        where: str | None = None,
        params: Sequence[Any] = (),
        expect: int | None = None,
    ) -> "Write":
        """Removes rows, and the edges at them. `keys` is one key or a list."""
        return self._change(
            keys, op="delete", type=type, where=where, params=params, expect=expect
        )

    def _put(self, rows: Any, fields: dict[str, Any]) -> "Write":
        # A frame may be changed before the write is sent.
        rows = exchanged(rows.copy() if is_pandas(rows) else rows)
        # A stream can be read once, and a write may be sent again.
        self._operations.append(
            (encode(fields), whole(rows))
            if is_arrow(rows)
            else (encode({**fields, "rows": listed(rows)}), None)
        )
        return self

    def _change(self, keys: Any, **fields: Any) -> "Write":
        self._operations.append(
            (encode({**fields, "keys": None if keys is None else keys_of(keys)}), None)
        )
        return self

    def _exported(self) -> list[tuple[str, object]]:
        return [
            (text, None if rows is None else rows.__arrow_c_stream__())
            for text, rows in self._operations
        ]

    def __repr__(self) -> str:
        return f"<Write of {len(self._operations)} operations>"


def keys_of(keys: Any) -> list[Any]:
    """A tuple is one key of several columns, and so is each row of a frame."""
    keys = exchanged(keys)
    if is_arrow(keys) and hasattr(keys, "columns"):
        keys = whole(keys)
    if hasattr(keys, "to_pylist"):
        return list(keys.to_pylist())
    return [keys] if isinstance(keys, tuple) else listed(keys)


def names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def upsert_rule(
    partial: bool,
    only_if: str | None,
    on: Names | None,
    only_existing: bool,
    delete_missing: str | None,
    params: Sequence[Any],
) -> dict[str, Any]:
    if len(params) and only_if is None and delete_missing is None:
        raise invalid(
            "nothing uses `params`", "they serve `only_if` and `delete_missing`"
        )
    rule = {
        "partial": partial,
        "if": only_if,
        "on": None if on is None else names(on),
        "only_existing": only_existing,
        "delete_missing": delete_missing,
        "params": list(params) or None,
    }
    return {
        name: value
        for name, value in rule.items()
        if value is not None and value is not False
    }
