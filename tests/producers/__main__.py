"""Usage: python tests/producers FERRYLINE FOLDER

Has pandas, Polars, DuckDB and pyarrow write files into FOLDER, loads each into the schema that is
inferred from it, and compares every value.
"""

import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from files import WRITERS
from values import is_intact, rows_of


def folded(name):
    return re.sub(r"[\W_]", "", name) or "column1"


def faults_of(command, path):
    def ferryline(*arguments, text=None):
        store = ["--store", f"{path}.store", "--json"]
        ran = subprocess.run(
            [command, *arguments, *store],
            input=text,
            capture_output=True,
            text=True,
            check=False,
        )
        if ran.returncode:
            raise RuntimeError(f"{arguments[0]}: {ran.stdout}{ran.stderr}")
        return json.loads(ran.stdout, parse_float=Decimal)

    printed = subprocess.run(
        [command, "schema", "infer", path, "--type", "T"],
        capture_output=True,
        text=True,
        check=False,
    )
    if printed.returncode:
        raise RuntimeError(printed.stderr)
    ferryline("init", "--schema", "-", text=printed.stdout)
    ferryline("load", "T", path)
    kinds = ferryline("schema", "show")["schema"]["node"]["T"]["columns"]
    kinds = {folded(name): kind for name, kind in kinds.items()}
    if path.suffix == ".parquet" and not kinds.get("embedding", "vector<4>").startswith(
        "vector<4>"
    ):
        yield f"embedding is {kinds['embedding']}"
    loaded = ferryline("sql", "SELECT * FROM T ORDER BY id")["rows"]
    for given, row in zip(
        sorted(rows_of(path), key=lambda row: int(row["id"])), loaded, strict=True
    ):
        row = {folded(name): value for name, value in row.items()}
        for name, value in given.items():
            if not is_intact(value, row[folded(name)], kinds[folded(name)]):
                yield f"{name} ({kinds[folded(name)]}): {value!r} became {row[folded(name)]!r}"


def main(command, folder):
    Path(folder).mkdir(parents=True)
    failed = 0
    for name, write in WRITERS.items():
        path = Path(folder, name)
        write(path)
        try:
            faults = list(faults_of(command, path))
        except RuntimeError as refusal:
            faults = [str(refusal)]
        failed += bool(faults)
        for fault in faults:
            print(f"{name}: {fault}")
    print(f"{len(WRITERS)} files, {failed} failed")
    return failed


sys.exit(main(*sys.argv[1:]))
