"""Small programs that call the provider, to be run as real processes."""

import sys
import textwrap
import venv
from importlib.util import find_spec
from pathlib import Path

from support import sql

PRELUDE = """
import os, signal, sys, urllib3
def call():
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
    return urllib3.PoolManager().request("POST", os.environ["URL"] + "/v1/chat/completions", json=body).status
"""


def write_program(source, name="app.py"):
    Path(name).write_text(PRELUDE + textwrap.dedent(source))
    return [sys.executable, name]


def count_calls():
    return sql("SELECT count(*) AS n FROM calls")[0]["n"]


def bare_python():
    """The Python of a new environment, with urllib3 and nothing else."""
    venv.create("bare", symlinks=True)
    [packages] = Path("bare").glob("lib/*/site-packages")
    (packages / "urllib3").symlink_to(Path(find_spec("urllib3").origin).parent)
    return str(Path("bare/bin/python").absolute())
