"""A round's tables: their columns, and the commits that make their rows."""

from dataclasses import dataclass
from random import Random

import pyarrow as pa

from tree import BINARY, BOOL, DATE, FLOAT32, FLOAT64, INT32, INT64, TEXT, TIMESTAMP, Type
from values import Pool

# For each type: the name of its column, its name in a schema, and its Arrow type.
STORED = {
    BOOL: ("b", "bool", pa.bool_()),
    INT32: ("i", "int32", pa.int32()),
    INT64: ("n", "int64", pa.int64()),
    FLOAT32: ("f", "float32", pa.float32()),
    FLOAT64: ("d", "float64", pa.float64()),
    TEXT: ("s", "string", pa.string()),
    DATE: ("dt", "date", pa.date32()),
    TIMESTAMP: ("ts", "timestamp", pa.timestamp("us", "UTC")),
    BINARY: ("x", "binary", pa.binary()),
}


@dataclass
class Column:
    name: str
    type: Type
    nulls: float  # The share of nulls, which is 0 for a required column.


@dataclass
class Commit:
    upserted: list[dict]
    deleted: list[int]


@dataclass
class Table:
    name: str
    columns: list[Column]
    commits: list[Commit]
    rows: list[dict]

    def schema(self) -> str:
        """Queries use neither `v`, which is there to search by, nor `mark`, which writes set."""
        lines = [f"[node.{self.name}]", 'key = ["id"]', f"[node.{self.name}.columns]"]
        lines += [f'{c.name} = "{STORED[c.type][1]}{"?" * (c.nulls > 0)}"' for c in self.columns]
        return "\n".join([*lines, 'v = "vector<2>"', 'mark = "int64"', ""])

    def arrow(self, rows: list[dict]) -> pa.Table:
        fields = [(column.name, STORED[column.type][2]) for column in self.columns]
        return pa.Table.from_pylist(rows, pa.schema(fields))

    def file(self, rows: list[dict], mark: int = 0) -> bytes:
        """Arrow IPC, which unlike JSON keeps the sign of a NaN."""
        vectors = pa.array([[row["id"], 1] for row in rows], pa.list_(pa.float32(), 2))
        marks = pa.array([mark] * len(rows), pa.int64())
        table = self.arrow(rows).append_column("v", vectors).append_column("mark", marks)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()


def make_tables(rng: Random, pool: Pool) -> list[Table]:
    sizes = [rng.randint(20, 44), rng.randint(6, 24), rng.choice([0, 1, 2, 5, 10])]
    count = rng.choice([2, 3, 3])
    return [make_table(rng, pool, name, size) for name, size in zip("TUV"[:count], sizes)]


def make_table(rng: Random, pool: Pool, name: str, size: int) -> Table:
    columns = make_columns(rng)
    keys = rng.sample(range(-2, size + 4), size)
    rows: dict[int, dict] = {}
    commits = []
    for added in (keys[: size // 2], keys[size // 2 : size * 3 // 4], keys[size * 3 // 4 :]):
        replaced = [key for key in rows if rng.random() < 0.15]
        upserted = [make_row(rng, pool, columns, key) for key in added + replaced]
        rows.update((row["id"], row) for row in upserted)
        deleted = [key for key in rows if rng.random() < 0.06]
        rows = {key: row for key, row in rows.items() if key not in deleted}
        commits.append(Commit(upserted, deleted))
    return Table(name, columns, commits, list(rows.values()))


def make_columns(rng: Random) -> list[Column]:
    named = [(name, type) for type, (name, _, _) in STORED.items()]
    named += [(name + "2", type) for name, type in rng.sample(named, 2)]
    shares = [0, 0, 0, 0.1, 0.2, 0.2, 0.2, 0.3, 0.3, 0.9]
    return [Column("id", INT64, 0), *(Column(*each, rng.choice(shares)) for each in named)]


def make_row(rng: Random, pool: Pool, columns: list[Column], key: int) -> dict:
    row = {c.name: None if rng.random() < c.nulls else pool.pick(rng, c.type) for c in columns}
    return row | {"id": key}
