"""How fast `ship` is, and `report` on ClickHouse beside DuckDB, over the same events.

    python benchmarks/clickhouse.py [--calls 1000000] [--keep DIRECTORY]

ClickHouse is chdb, in the command's own process, so there is no network and its start-up is counted.
Commands are timed whole. Each reading is the best of three.
"""

import tempfile
from pathlib import Path

import duckdb
from reading import command, data_options, generate


def measure(root: Path, calls: int, url: str) -> None:
    if not root.exists():
        generate(root, calls)
    command(root, "sql", "select 1", repeats=1)  # compacts
    [(events,)] = duckdb.execute(f"SELECT sum(num_rows) FROM parquet_file_metadata('{root}/parquet/*/*')").fetchall()
    seconds, _ = command(root, "ship", url, repeats=1)
    print(f"{calls:,} calls: ship {events:,} events in {seconds:.2f} s, {events / seconds:,.0f} a second")
    print(f"  ship, with nothing new {command(root, 'ship', url)[0]:6.2f} s")
    for arguments in (["report"], ["report", "--run", "latest"], ["show"]):
        local, remote = (command(root, *arguments, "--clickhouse", place)[0] for place in ("off", url))
        print(f"  {' '.join(arguments):22} {remote:6.2f} s, {remote / local:4.1f} x DuckDB's {local:.2f} s")


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for calls in (20, options.calls):
            measure(Path(options.keep or scratch, f"large-{calls}"), calls, f"chdb://{scratch}/clickhouse-{calls}")
