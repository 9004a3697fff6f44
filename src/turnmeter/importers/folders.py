"""Finds the logs in a folder, and which of them must be read together."""

import os
import re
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
_find_time = re.compile(rb'"timestamp"\s*:\s*"([^"]+)"').search


class File(NamedTuple):
    path: Path
    size: int
    modified: float
    version: int  # changes when the file does, and owes nothing to its name


class Family(NamedTuple):
    program: str
    logs: list[Log]
    files: list[File]


class _Found(NamedTuple):
    began: bytes
    file: File
    program: str
    log: Log


def files_in(source: Path) -> list[File]:
    files = []
    for path in _candidates(source) if source.is_dir() else [source]:
        if path.is_file():
            state = path.stat()
            version = xxh3_64_intdigest(b"%d %d %d" % (state.st_ino, state.st_size, state.st_mtime_ns))
            files.append(File(path, state.st_size, state.st_mtime, version))
    return files


def _candidates(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder, onerror=_fail):
        yield from (Path(parent, name) for name in names if any(fnmatch(name, pattern) for pattern in _NAMES))


def _fail(error: OSError) -> None:
    raise error


def families(files: Iterable[File]) -> list[Family]:
    """The oldest first, so that a call belongs to the log that first told of it, and not to a copy."""
    found = sorted(filter(None, map(_identify, files)), key=lambda each: (each.began, each.file.modified, each.log))
    parents = {(program, log.name): log.parent for _, _, program, log in found if log.parent not in (None, log.name)}
    members: dict[tuple[str, str], list[tuple[int, Log, File]]] = defaultdict(list)
    for _, file, program, log in found:
        line = [log.name] if not log.parent or log.parent == log.name else [log.name, log.parent]  # names may repeat
        while (parent := parents.get((program, line[-1]))) and parent not in line:
            line.append(parent)
        members[program, line[-1]].append((len(line), log, file))
    ordered = ((program, sorted(each, key=lambda member: member[0])) for (program, _), each in members.items())
    return [Family(program, [log for _, log, _ in each], [file for *_, file in each]) for program, each in ordered]


def _identify(file: File) -> _Found | None:
    with file.path.open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    for program, format in FORMATS.items():
        if log := format.identify(file.path, head):
            return _Found(time[1] if (time := _find_time(head)) else b"", file, program, log)
    return None
