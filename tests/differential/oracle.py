"""DuckDB, which holds the same rows and gives the right answers."""

from dataclasses import dataclass

import duckdb
import pyarrow as pa

from dialect import DUCKDB_SETTINGS
from tables import Table

CONFIG: dict = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}


@dataclass
class Expected:
    types: list[str]
    # Dates are days since 1970 and timestamps microseconds, as Python's own end at year 9999.
    rows: list[tuple]


class Oracle:
    def __init__(self, tables: list[Table]):
        self.tables = tables
        self.connect()

    def connect(self) -> None:
        self.connection = duckdb.connect(config=CONFIG)
        self.connection.execute(DUCKDB_SETTINGS)
        for table in self.tables:
            rows = table.arrow(table.rows)
            plain = [(f.name, without_zone(f.type)) for f in rows.schema]
            self.connection.from_arrow(rows.cast(pa.schema(plain))).create(table.name)

    def ask(self, text: str, optimize: bool = True) -> Expected | None:
        """Gives None if DuckDB fails."""
        try:
            self.connection.execute(f"PRAGMA {'enable' if optimize else 'disable'}_optimizer")
            result = self.connection.sql(text)
            types = [str(type) for type in result.types]
            columns = [plain_values(column) for column in result.to_arrow_table().columns]
            return Expected(types, list(zip(*columns)))
        except (duckdb.InternalException, duckdb.FatalException):
            # These leave the database unusable.
            self.connect()
        except (duckdb.Error, pa.ArrowException, OSError):
            pass
        return None


def without_zone(type: pa.DataType) -> pa.DataType:
    return pa.timestamp("us") if pa.types.is_timestamp(type) else type


def plain_values(column: pa.ChunkedArray) -> list:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
    return (column.cast(pa.int32()) if pa.types.is_date(column.type) else column).to_pylist()
