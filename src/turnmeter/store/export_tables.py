"""A view as Parquet, CSV or JSON Lines."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from turnmeter.errors import TurnmeterError
from turnmeter.store.snapshot import PUBLIC_VIEWS, Store
from turnmeter.store.sql import literal

TABLES = PUBLIC_VIEWS
_TIMES = "TIMESTAMPFORMAT '%Y-%m-%dT%H:%M:%S.%fZ'"
FORMATS = {
    "parquet": "FORMAT parquet, COMPRESSION zstd",
    "csv": f"FORMAT csv, HEADER, {_TIMES}",
    "jsonl": f"FORMAT json, {_TIMES}",
}
# Where a spreadsheet would begin a formula: at a cell's start, or after what some locales take for its end.
FORMULA = r"(^|[;\t\r\n])([\s\x22]*[=+@-])"


def write_table(store: Store, table: str, format: str, path: Path) -> int:
    """Write the view's selected rows, oldest first, and count them."""
    kinds = {row["column_name"]: row["column_type"] for row in store.user_query(f"DESCRIBE {table}").rows}
    cells = [f'{_cell(name, kind) if format == "csv" else _quoted(name)} AS "{name}"' for name, kind in kinds.items()]
    order = [f"s.{name}" for name in ("started_at", "event_id", "turn_id", "session_id") if name in kinds] or ["ALL"]
    return copy(store, f"SELECT * FROM {table}", format, path, ", ".join(cells), f"ORDER BY {', '.join(order)}")


def copy(store: Store, select: str, format: str, path: Path, cells: str = "*", order: str = "") -> int:
    return store.copy(select, cells, order, path, f"{FORMATS[format]}, USE_TMP_FILE false")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the file's place only if all goes well."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise TurnmeterError(f"{path} is not a regular file. To write to stdout, use -.")
    if not os.access(path.parent, os.W_OK):
        raise TurnmeterError(f"{path.parent} does not exist, or cannot be written to.")
    with TemporaryDirectory(prefix=".turnmeter-", dir=path.parent) as folder:
        yield (draft := Path(folder, "draft"))
        draft.replace(path)


def _quoted(name: str) -> str:
    return f'"{name}"'


def _cell(name: str, kind: str) -> str:
    """An apostrophe tells a spreadsheet that what follows is text."""
    if kind == "VARCHAR" or kind.endswith("[]") or kind.startswith(("STRUCT", "MAP")):
        text = _quoted(name) if kind == "VARCHAR" else f"CAST(to_json({_quoted(name)}) AS VARCHAR)"
        return rf"regexp_replace({text}, {literal(FORMULA)}, '\1''\2', 'g')"
    return _quoted(name)
