"""How long `whatif` takes, as a whole process, and how far its sample can be trusted.

python benchmarks/whatif.py [--calls 1000000] [--keep DIRECTORY]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from reading import Install, chats, data_options

CHANGES = ("--cache off", "--cap-result *=1000 --keep-turns 4 --fix unused_tools", "--model gpt-4o-mini")


def main(install: Install) -> None:
    install.run("sql", "select 1")  # builds the cache
    for change in CHANGES:
        timing = sorted(install.run("whatif", *change.split()) for _ in range(3))[1]
        answer = json.loads(install.start("whatif", *change.split(), "--json", stdout=subprocess.PIPE).communicate()[0])
        print(f"{change:56}{timing}  saves {answer['saving_usd']:,.0f} +/- {answer['margin_usd'] or 0:,.0f}")


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Install(sys.executable, chats(options.keep or Path(scratch), options.calls)))
