"""Times the catalog commands as whole processes, at 1, 10 and 100 times a catalog's size, and beside other tools.

    python benchmarks/catalog.py CATALOG.json [--peers FOLDER]

CATALOG.json is an MCP listing. FOLDER holds the commands mcp-token-lint, mcp-context-budget and mcp-compat.
Each further copy of the catalog is reworded, so that no cache can answer one copy from another.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

TURNMETER = [sys.executable, "-m", "turnmeter", "catalog"]
# Without this, mcp-token-lint downloads a vocabulary.
ENVIRONMENT = {**os.environ, "MCP_TOKEN_LINT_TOKENIZER": "approx", "TURNMETER_SETTINGS": ""}
# Every program gets to keep its bytecode, as it does once installed.
ENVIRONMENT |= {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(Path(tempfile.gettempdir(), "turnmeter-bytecode")),
}
WORD = re.compile("[A-Za-z][a-z]{3,}")


def reworded(value, words, key=None):
    """Other words in the descriptions, the parameters' names and the enums, and the same structure."""
    if isinstance(value, dict):
        rename = key == "properties"
        return {
            reworded(name, words, "name") if rename else name: reworded(item, words, None if rename else name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [reworded(item, words, key) for item in value]
    if isinstance(value, str) and key in ("name", "title", "description", "required", "enum"):
        return WORD.sub(lambda word: words[word[0]], value)
    return value


def enlarged(tools, copies):
    """The new words come from the standard library's source, which has some 20,000."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lexicon = sorted({word for path in sources for word in WORD.findall(path.read_text(errors="ignore"))})
    own = sorted(set(WORD.findall(json.dumps(tools, ensure_ascii=False))))
    catalog = list(tools)
    for copy in range(1, copies):
        words = dict(zip(own, random.Random(copy).sample(lexicon, len(own)), strict=True))
        catalog += [tool | {"name": f"{tool['name']}_{copy}"} for tool in reworded(tools, words)]
    return catalog


def run(command, folder):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def seconds(commands, folder, rounds):
    """The median of each command, taken in turns so that a busy moment falls on all alike."""
    times = [[run(command, folder) for command in commands] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def project(tools, folder):
    """A repository in which every tool has changed since the baseline, which is the most work that `check` can have."""
    edited = json.loads(json.dumps(tools))
    for tool in edited:
        tool["inputSchema"].setdefault("properties", {})["added"] = {"type": "string"}
    files = {"old.json": tools, "new.json": edited, "listing.json": {"tools": edited}, "servers.json": {"a": edited}}
    for name, content in (files | {"names.json": [tool["name"] for tool in tools]}).items():
        Path(folder, name).write_text(json.dumps(content))
    run([*TURNMETER, "pull", "old.json", "--into", "tools"], folder)
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init"], ["add", "tools"], [*identity, "commit", "-m", "Baseline"]):
        run(["git", *arguments], folder)
    run([*TURNMETER, "pull", "new.json", "--into", "tools"], folder)
    run([*TURNMETER, "check", "tools", "--ratchet"], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("--peers", type=Path)
    arguments = parser.parse_args()
    listed = json.loads(arguments.catalog.read_text())["tools"]
    ours = {
        "check": [*TURNMETER, "check", "tools", "--handlers", "names.json", "--baseline", "HEAD", "--live", "new.json"],
        "weigh": [*TURNMETER, "weigh", "new.json"],
        "diff": [*TURNMETER, "diff", "old.json", "new.json"],
    }
    peers = [
        ("weigh", "mcp-token-lint", ["check", "--tools-json", "servers.json"]),
        ("weigh", "mcp-context-budget", ["scan", "--tool-list", "listing.json"]),
        ("diff", "mcp-compat", ["old.json", "new.json"]),
    ]
    for copies in (1, 10, 100):
        tools = enlarged(listed, copies)
        rivals = peers if arguments.peers else []
        commands = [*ours.values(), *([arguments.peers.absolute() / name, *rest] for _, name, rest in rivals)]
        with tempfile.TemporaryDirectory() as folder:
            project(tools, folder)
            times = seconds(commands, folder, rounds=3 if copies == 100 else 5)
        own = dict(zip(ours, times, strict=False))
        print(f"{len(tools):,} tools: " + ", ".join(f"{job} {taken:.2f} s" for job, taken in own.items()))
        for (job, name, _), taken in zip(rivals, times[len(ours) :], strict=True):
            print(f"  {name} {taken:.2f} s; {job} takes {own[job] / taken:.1f} times as long")


if __name__ == "__main__":
    main()
