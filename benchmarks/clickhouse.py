"""How fast `ship` is, and reading on ClickHouse, beside another release.

    python benchmarks/clickhouse.py --release OTHER/bin/python [--calls 1000000] [--keep DIRECTORY]

ClickHouse is chdb, in the command's own process, so there is no network and its start-up is counted. Commands are timed
whole, as `reading.py` times them, and a few hundred new calls are shipped before each.
"""

import sys
import tempfile
from pathlib import Path

from reading import Install, Timing, chats, copies, data_options, median, say


def url(install: Install) -> str:
    return f"chdb://{install.root}-clickhouse"


def timed(install: Install, *arguments: str, new_calls: int = 300) -> Timing:
    def read(_: int) -> Timing:
        install.run("ship", url(install))
        return install.run(*arguments, "--clickhouse", url(install))

    return median(install, read, new_calls)


def measure(installs: list[Install]) -> None:
    for each in installs:
        each.run("sql", "select 1")  # packs
    say("ship", [each.run("ship", url(each)) for each in installs])
    say("first report", [each.run("report", "--clickhouse", url(each)) for each in installs])
    say("report, with nothing new", [timed(each, "report", new_calls=0) for each in installs])
    for arguments in (["report"], ["report", "--run", "latest"], ["show"], ["sql", "select sum(cost_usd) from calls"]):
        say(" ".join(arguments)[:36], [timed(each, *arguments) for each in installs])


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        source = chats(options.keep or Path(scratch), options.calls)
        with copies(source, [sys.executable, *filter(None, [options.release])]) as installs:
            measure(installs)
