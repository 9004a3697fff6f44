"""How fast the reading commands and the dashboard are, beside another release.

    python benchmarks/reading.py --release OTHER/bin/python [--calls 1000000] [--times 10] [--keep DIRECTORY]

Commands are timed whole, as processes, and pages from request to last byte. Before each, a few hundred new calls
arrive. Each figure is the median of three, or one reading where that takes over ten seconds.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import duckdb
from traffic import Chats, arrive, generate, repeat

NEW_CALLS = 300
_ONGOING = Chats()  # so that new calls carry on conversations that were read before


class Timing(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.cpu_s:6.2f} CPU" + (f"{self.peak_mb:5.0f} MB" if self.peak_mb else " " * 8)


class Install(NamedTuple):
    python: str
    root: Path

    def start(self, *arguments: str, **options) -> subprocess.Popen:
        environment = os.environ | {"TURNMETER_DIR": str(self.root), "TURNMETER_SETTINGS": ""}
        return subprocess.Popen([self.python, "-m", "turnmeter", *arguments], env=environment, **options)

    def run(self, *arguments: str) -> Timing:
        start = time.perf_counter()
        _, status, usage = os.wait4(self.start(*arguments, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0, arguments
        return Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    @contextmanager
    def serving(self) -> Iterator[Callable[[str], Timing]]:
        def cpu_s() -> float:
            user, system = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
            return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        def fetch(path: str) -> Timing:
            start, cpu_before_s = time.perf_counter(), cpu_s()
            with urlopen(url + path) as response:
                assert b"Nothing matches" not in response.read(), path
            return Timing(time.perf_counter() - start, cpu_s() - cpu_before_s)

        with self.start("serve", "--port", "0", stderr=subprocess.PIPE, text=True) as server:
            try:
                url = server.stderr.readline().split()[-1]
                fetch("")
                yield fetch
            finally:
                server.terminate()


def median(
    install: Install, read: Callable[[int], Timing], new_calls: int = NEW_CALLS, turn: Callable = _ONGOING
) -> Timing:
    timings: list[Timing] = []
    while len(timings) < 3 and not (timings and timings[0].seconds > 10):
        arrive(install.root, new_calls, turn)
        timings.append(read(len(timings)))
    return sorted(timings)[len(timings) // 2]


def say(name: str, timings: list[Timing]) -> None:
    ours, theirs = timings[0], timings[-1]
    ratio = f" {ours.seconds / theirs.seconds:5.2f} x, {ours.cpu_s / theirs.cpu_s:.2f} x CPU" if timings[1:] else ""
    print(f"{name:36}", *timings, ratio, flush=True)


@contextmanager
def copies(source: Path, pythons: list[str]) -> Iterator[list[Install]]:
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        yield [
            Install(python, shutil.copytree(source, Path(folder, str(number)), copy_function=os.link))
            for number, python in enumerate(pythons)
        ]


def measure(installs: list[Install], calls: int) -> None:
    print(f"\n{calls:,} calls")
    say("first reading", [each.run("report") for each in installs])
    sizes = (sum(path.stat().st_size for path in each.root.rglob("*") if path.is_file()) for each in installs)
    print(f"{'bytes a call, on disk':36}", *(f"{size / calls:8.0f}{'':20}" for size in sizes))
    turns = f"FROM '{installs[0].root}/parquet/turn/*.parquet' WHERE outer_turn_ids IS NULL"
    [(ids, last_s)] = duckdb.execute(f"SELECT min(turn_id, 3), max(started_at) {turns}").fetchall()
    for name, arguments in (("report", lambda n: ["report"]), ("show ID", lambda n: ["show", ids[n]])):
        say(name, [median(each, lambda n, each=each, given=arguments: each.run(*given(n))) for each in installs])
    say("report, with nothing new", [median(each, lambda n, each=each: each.run("report"), 0) for each in installs])

    # Each visit has a filter that the server has not seen.
    filters = {
        "time": lambda n: f"since={datetime.fromtimestamp(last_s - 86_400 * 7 - 4000 * n, UTC):%FT%T}",
        "model": lambda n: "model=gpt-4o-2024" + "*" * (n + 1),
        "agent": lambda n: "agent=agent1" + "*" * (n + 1),
        "label": lambda n: f"label=tenant=t{n + 3}",
    }
    timings: dict[str, list[Timing]] = {}
    for each in installs:
        with each.serving() as fetch:
            for name, query in filters.items():
                for new_calls in (NEW_CALLS, 0) if each is installs[0] else (NEW_CALLS,):
                    row = f"overview by {name}" + ", with nothing new" * (not new_calls)
                    timing = median(each, lambda n, query=query, fetch=fetch: fetch(f"?{query(n)}"), new_calls)
                    timings.setdefault(row, []).append(timing)
    for name, found in timings.items():
        say(name, found)


def data_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="generate the data here, or reuse it")
    parser.add_argument("--release", help="the Python of another release's environment")
    parser.add_argument("--times", type=int, default=1, help="measure only a store so many times as large")
    return parser.parse_args()


def chats(folder: Path, calls: int) -> Path:
    """Segments that nothing has read yet."""
    if not (root := folder / f"chats-{calls}").exists():
        generate(root, calls, turn=Chats(), pace_s=8)
    return root


def main(options: argparse.Namespace, folder: Path) -> None:
    pythons = [sys.executable, *filter(None, [options.release])]
    if options.times > 1:
        if not (root := folder / f"chats-{options.calls}-times-{options.times}").exists():
            with copies(chats(folder, options.calls), pythons[-1:]) as [once]:
                once.run("sql", "select 1")
                repeat(once.root, root, options.times)
        with copies(root, pythons) as installs:
            return measure(installs, options.calls * options.times)
    with copies(chats(folder, 20), pythons) as installs:
        for name, new_calls in (("report, 20 calls", 0), ("the same, with 20 more each time", 20)):
            say(name, [median(each, lambda n, each=each: each.run("report"), new_calls) for each in installs])
    with copies(chats(folder, options.calls), pythons) as installs:
        return measure(installs, options.calls)


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(options, options.keep or Path(scratch))
