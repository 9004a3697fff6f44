"""How fast the dashboard is, and how large its file, beside one bare DuckDB per-turn group-by over the same data.

    python benchmarks/dashboard.py [--calls 1000000] [--keep DIRECTORY]

Pages are timed from request to last byte, once each; drawing in the browser is not included.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import Request, urlopen

from reading import command, data_options, generate, group_by

from turnmeter.analysis import TOPICS


def fetch(url: str, newest: bool = False) -> tuple[float, str]:
    start = time.perf_counter()
    with urlopen(Request(url, headers={"Cache-Control": "no-cache"} if newest else {})) as response:
        text = response.read().decode()
    return time.perf_counter() - start, text


def measure(root: Path, calls: int, page: Path) -> None:
    if not root.exists():
        generate(root, calls)
    command(root, "sql", "select 1", repeats=1)
    baseline = group_by([str(path) for path in root.glob("parquet/call/*.parquet")])

    def say(name: str, seconds: float, size: int) -> None:
        print(f"{name:34} {seconds:6.2f} s {seconds / baseline:6.1f} x {size / 1000:8,.0f} kB")

    print(f"\n{calls:,} calls; the bare group-by takes {baseline:.3f} s")
    say("report --html", command(root, "report", "--html", str(page), repeats=1)[0], page.stat().st_size)
    environment = os.environ | {"TURNMETER_DIR": str(root), "TURNMETER_SETTINGS": ""}
    serve = [sys.executable, "-m", "turnmeter", "serve", "--port", "0"]
    with subprocess.Popen(serve, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            seconds, overview = fetch(url)
            say("overview, as the server starts", seconds, len(overview))
            seconds, text = max(fetch(url + name) for name in ("", *TOPICS))
            say("the slowest page after that", seconds, len(text))
            for name, path, newest in (
                ("a receipt", re.search(r'href="/(turn/\w+)', overview)[1], False),
                ("a new filter: the latest run", "?run=latest", False),
                ("a new filter: one model", "?model=gpt-4o-2024*", False),
                ("a reload", "", True),
                ("/metrics, first", "metrics", False),
                ("/metrics, after that", "metrics", False),
            ):
                seconds, text = fetch(url + path, newest)
                say(name, seconds, len(text))
        finally:
            server.terminate()


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in (("small", 20), (f"large-{options.calls}", options.calls)):
            measure((options.keep or Path(scratch)) / name, size, Path(scratch, "report.html"))
