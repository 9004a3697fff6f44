"""Files as they were at a git revision."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from turnmeter.catalog.documents import MAX_BYTES, TOO_LARGE
from turnmeter.errors import TurnmeterError


def files_at(revision: str, path: Path, wanted: Callable[[str], bool]) -> dict[str, bytes]:
    """The wanted files below `path`, by relative name. If `path` is itself a file, its name is ""."""
    path = path.resolve()
    folder = next(parent for parent in (path, *path.parents) if parent.is_dir())
    target = path.relative_to(folder).as_posix()
    if revision.startswith("-"):
        raise TurnmeterError(f"{revision!r} is not a git revision")
    blobs, total = {}, 0
    for entry in _git(folder, revision, "ls-tree", "-rlz", revision, "--", target).split(b"\0")[:-1]:
        details, _, raw_name = entry.partition(b"\t")
        _, kind, blob, size = details.split()
        name = raw_name.decode(errors="replace")
        name = "" if name == target else name.removeprefix(f"{target}/")
        if kind == b"blob" and (not name or wanted(name)):
            blobs[name] = (blob, int(size))
            total += int(size)
    if total > MAX_BYTES:
        raise TurnmeterError(f"{path} at {revision} {TOO_LARGE}")
    ids = b"".join(blob + b"\n" for blob, _ in blobs.values())
    output = _git(folder, revision, "cat-file", "--batch", "--buffer", stdin=ids)
    files, end = {}, 0
    for name, (_, length) in blobs.items():
        start = output.index(b"\n", end) + 1
        files[name], end = output[start : start + length], start + length + 1
    return files


def _git(folder: Path, revision: str, *arguments: str, stdin: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", "--literal-pathspecs", *arguments], cwd=folder, input=stdin, capture_output=True)
    except OSError as error:
        raise TurnmeterError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise TurnmeterError(f"git cannot read {revision!r}: {reason}. In CI, fetch that revision first")
    return done.stdout
