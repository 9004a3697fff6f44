"""Finds the logs in a folder, and which of them must be read together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from turnmeter.importers import claude_code, codex, gemini_cli, mini_swe_agent
from turnmeter.importers.formats import Log

FORMATS = {each.FORMAT.program: each.FORMAT for each in (codex, gemini_cli, mini_swe_agent, claude_code)}

# Other files are never opened: these programs keep their credentials beside their logs.
_NAMES = ("*.jsonl", "session-*.json", "*.traj.json")
_HEAD_BYTES = 2**17


class File(NamedTuple):
    path: Path
    size: int
    modified: float
    version: int  # changes when the file does, and owes nothing to its name


class Family(NamedTuple):
    program: str
    logs: list[Log]
    files: list[File]


def files_in(source: Path) -> list[File]:
    """The oldest first, so that a call belongs to the log that first told of it."""
    files = []
    for path in _candidates(source) if source.is_dir() else [source]:
        if path.is_file():
            state = path.stat()
            version = xxh3_64_intdigest(b"%d %d %d" % (state.st_ino, state.st_size, state.st_mtime_ns))
            files.append(File(path, state.st_size, state.st_mtime, version))
    return sorted(files, key=lambda file: (file.modified, file.path))


def _candidates(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names if any(fnmatch(name, pattern) for pattern in _NAMES))


def families(files: Iterable[File]) -> list[Family]:
    found = [(file, *known) for file in files if (known := _identify(file.path))]
    parents = {(program, log.name): log.parent for _, program, log in found if log.parent not in (None, log.name)}
    members: dict[tuple[str, str], list[tuple[int, Log, File]]] = defaultdict(list)
    for file, program, log in found:
        line = [log.name]
        while (parent := parents.get((program, line[-1]))) and parent not in line:
            line.append(parent)
        members[program, line[-1]].append((len(line), log, file))
    ordered = ((program, sorted(each, key=lambda member: member[0])) for (program, _), each in members.items())
    return [Family(program, [log for _, log, _ in each], [file for *_, file in each]) for program, each in ordered]


def _identify(path: Path) -> tuple[str, Log] | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return next(((name, log) for name, format in FORMATS.items() if (log := format.identify(path, head))), None)
