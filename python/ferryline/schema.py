"""A store's types."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from .calls import Blocking, finish, native, run
from .errors import invalid
from .process import current
from .values import encode

Path = str | os.PathLike[str]


class Schema:
    """Types, given as the text of a schema file, or as the dict that such a file holds."""

    def __init__(self, types: "SchemaLike") -> None:
        if isinstance(types, Schema):
            types = types._types
        elif isinstance(types, str):
            types = json.loads(native(_native.schema_from_toml, types))
        elif not isinstance(types, Mapping):
            hint = "give TOML text, or use Schema.from_arrow(name, schema, key=...)"
            raise invalid(
                f"a {type(types).__name__} does not name its type and key", hint
            )
        self._types: dict[str, Any] = copy.deepcopy(dict(types))

    @staticmethod
    def from_arrow(
        name: str, schema: Any, *, key: str | Sequence[str], **fields: Any
    ) -> "Schema":
        """One type with the columns of a pyarrow schema. `key=[]` is for rows without one.

        `fields` are the others of a schema file, such as `unique` and `checks`.
        """
        key = [key] if isinstance(key, str) else list(key)
        import pyarrow

        rows = pyarrow.RecordBatchReader.from_batches(pyarrow.schema(schema), [])
        columns = json.loads(native(_native.columns_of, rows.__arrow_c_stream__()))
        columns = {
            column: kind.removesuffix("?") if column in key else kind
            for column, kind in columns
        }
        return Schema(
            Schema(
                {"node": {name: {"key": key, "columns": columns, **fields}}}
            ).to_toml()
        )

    @staticmethod
    def infer(name: str, *files: Path, **options: Any) -> "Schema":
        """One type that the files load into. It blocks, and takes the options of `load` that say how to read them."""
        arguments = {
            **file_options(options),
            "type": name,
            "files": [os.fspath(file) for file in files],
        }
        return Schema(
            run(finish(Blocking(), native(current().library.open, encode(arguments))))[
                0
            ]
        )

    def to_toml(self) -> str:
        return native(_native.schema_to_toml, encode(self._types))

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._types)

    def __or__(self, other: "SchemaLike") -> "Schema":
        """The types of both. Of two with one name, the second stays."""
        theirs = Schema(other)._types
        return Schema(
            {
                kind: self._types.get(kind, {}) | theirs.get(kind, {})
                for kind in self._types | theirs
            }
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.to_toml() == other.to_toml()

    def __repr__(self) -> str:
        return (
            f"<Schema of {[name for types in self._types.values() for name in types]}>"
        )


SchemaLike = Schema | str | Mapping[str, Any]

_FILE_OPTIONS = {
    "format",
    "rename",
    "columns",
    "null",
    "delimiter",
    "no_quotes",
    "backslash_quotes",
    "skip_lines",
    "encoding",
    "date_format",
    "decimal",
    "spreadsheet_safe",
}


def file_options(options: Mapping[str, Any]) -> Mapping[str, Any]:
    for name in options.keys() - _FILE_OPTIONS:
        raise TypeError(
            f"there is no option {name!r}; those for files are {sorted(_FILE_OPTIONS)}"
        )
    return options
