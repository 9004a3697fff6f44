"""What tests share: the command line, and the public data that some of them read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shared(relative):
    """A file of the public test data, which is kept outside the project. Skips the test if it is absent."""
    path = Path(os.environ.get("TURNMETER_TEST_DATA", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"public test data is absent: {relative}", allow_module_level=True)
    return path


def turnmeter(*arguments, status=0, **options):
    """Run the real command in a process of its own."""
    command = [sys.executable, "-m", "turnmeter", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def sql(query):
    return json.loads(turnmeter("sql", "--json", query).stdout)
