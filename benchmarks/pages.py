"""How long each page of the dashboard takes, from request to last byte, with nothing new to read.

    python benchmarks/pages.py [--calls 1000000] [--keep DIRECTORY]

Each figure is the median of three visits, each with a filter or an id that the server has not seen.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
from reading import Install, chats, data_options, median, say


def measure(install: Install) -> None:
    install.run("sql", "select 1")
    calls = f"FROM '{install.root}/parquet/call/*.parquet' WHERE outer_turn_ids IS NULL"
    ids = "min(DISTINCT turn_id, 9), min(response_id, 3)"
    [(turns, responses)] = duckdb.execute(f"SELECT {ids} {calls}").fetchall()
    listing = install.start("sessions", "--json", "--sort=calls", "--limit=3", stdout=subprocess.PIPE).communicate()[0]
    sessions = [row["session_id"] for row in json.loads(listing)["tables"]["sessions"]["rows"]]
    pages = {
        "turns, by cost": lambda n: f"turns?sort=cost&page={1000 * n + 1}",
        "turns of an agent": lambda n: f"turns?agent=agent{n}",
        "turns of a user": lambda n: f"turns?label=user=u{n + 70}",
        "turns of the largest tenants": lambda n: f"turns?label=tenant=t{n + 1}",
        "sessions, by cost": lambda n: f"sessions?sort=cost&page={n + 1}",
        "search for a user, and her turns": lambda n: f"search?q=u{n + 7710}",
        "search for a turn, and its receipt": lambda n: f"search?q={turns[n]}",
        "search for a response, and its receipt": lambda n: f"search?q={responses[n]}",
        "a receipt": lambda n: f"turn/{turns[n + 3]}",
        "the longest sessions": lambda n: f"session?id={sessions[n]}",
        "overview of an agent": lambda n: f"?agent=agent{n}",
        "what if": lambda n: f"whatif?keep-turns={n + 1}",
        "what changed, of an agent": lambda n: f"changes?agent=agent{n}",
    }
    with install.serving() as fetch:
        for name, path in pages.items():
            say(name, [median(install, lambda n, path=path: fetch(path(n)), new_calls=0)])


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Install(sys.executable, chats(options.keep or Path(scratch), options.calls)))
