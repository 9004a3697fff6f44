"""Times `import`, `export` and `prune` as whole processes, beside a bare DuckDB copy of the same events to Parquet.

python benchmarks/moving.py [--calls 100000]
"""

import argparse
import csv
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from traffic import generate

BASELINE = "import duckdb; duckdb.sql(\"COPY (FROM read_json('events.log', sample_size = -1)) TO 'bare.parquet'\")"
START = 1_780_000_000


def timed(folder: Path, data: str, *arguments: str) -> tuple[float, float]:
    """Seconds, and seconds of CPU."""
    environment = {**os.environ, "TURNMETER_DIR": data, "TURNMETER_SETTINGS": "", "PYTHONDONTWRITEBYTECODE": ""}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def write_deliveries(path: Path, rows: int, time_format: str) -> None:
    rng, agents = random.Random(0), [f"agent{number}" for number in range(12)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["message_id", "sender", "recipient", "round", "chars", "state", "sent_at"])
        for row in range(rows):
            sent_at = datetime.fromtimestamp(START + row // 3 * 7, UTC).strftime(time_format)
            state = rng.choice(["shown", "dropped"])
            writer.writerow([row // 3, *rng.sample(agents, 2), row // 30, rng.randrange(5000), state, sent_at])


def measure(folder: Path, calls: int) -> None:
    generate(folder / "recorded", calls)
    (folder / "events.log").write_bytes(b"".join(map(Path.read_bytes, sorted(folder.glob("recorded/segments/*")))))
    write_deliveries(folder / "iso.csv", calls, "%Y-%m-%d %H:%M:%S")
    write_deliveries(folder / "spreadsheet.csv", calls, "%m/%d/%Y %I:%M:%S %p")
    midway = datetime.fromtimestamp(START + 60 + calls / 6, UTC).isoformat()
    jobs = [
        ("data", "import events.log"),
        ("data", "import events.log"),  # again, with nothing to add
        ("merged", "import data"),
        ("iso", "import iso.csv"),
        ("spreadsheet", "import spreadsheet.csv"),
        *(("data", f"export {name}") for name in ("calls.parquet", "calls.csv", "calls.jsonl", "spans.otlp.jsonl")),
        ("spans", "import spans.otlp.jsonl"),
        ("data", f"prune --older-than {midway}"),
        ("data", f"prune --max-size {calls * 20}B"),
    ]
    baseline_s, baseline_cpu_s = timed(folder, "", "-c", BASELINE)
    print(f"{calls:,} calls or rows; the baseline takes {baseline_s:.2f} s, and {baseline_cpu_s:.2f} s of CPU")
    for data, command in jobs:
        seconds, cpu_s = timed(folder, data, "-m", "turnmeter", *command.split())
        print(f"  {command[:28]:28} {seconds:6.2f} s, CPU {cpu_s:6.2f} s: {cpu_s / baseline_cpu_s:.1f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    for calls in (20, parser.parse_args().calls):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), calls)
