"""The data directory and its segments: the contract between writers and readers.

A segment is a file of JSON lines with one writer. The kernel lets go of it however that writer ends, and from then on
it is closed: it will never grow again.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.json import Encoder

from turnmeter.events.base import LINE_PREFIX, Event
from turnmeter.events.turns import Gap
from turnmeter.locks import LOCK_FILE

RUN_ID_VARIABLE = "TURNMETER_RUN_ID"
NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)  # Windows lacks it, and lets few users make links
SEGMENT_BYTES = 4 * 2**20  # small, because every query parses each open segment again

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
_LOSS = "lost.{}.{}.{}.{}.{}"
_LOSS_PATTERN = _LOSS.format(r"(\d{1,17})", r"([\w-]+)", r"(\w+)", r"(\d{1,18})", "((?:[0-9a-f]{2})*)")

_encode = Encoder().encode


def new_run_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(3).hex()


def data_directory() -> Path:
    return Path(os.environ.get("TURNMETER_DIR") or ".turnmeter").absolute()


def segment_directory(root: Path) -> Path:
    return root / "segments"


def unsent_directory(root: Path) -> Path:
    """Holds links to the segments that the live exporter has yet to send."""
    return root / "unsent"


def create_directory(root: Path) -> None:
    """Make the data directory, private to its owner and ignored by git."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = root / ".gitignore"
    # A directory that holds other things is the user's own, and not ours to hide from git.
    if all(path.name in (ignore.name, LOCK_FILE) and not path.stat().st_size for path in root.iterdir()):
        ignore.write_text("*\n")
    segment_directory(root).mkdir(mode=0o700, exist_ok=True)


def open_segment(root: Path, on_open: Callable[[Path], None] | None = None) -> int:
    """Start a segment and return its descriptor. Closing the descriptor closes the segment."""
    create_directory(root)
    descriptor = _create(path := segment_directory(root) / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl")
    if on_open:
        on_open(path)
    return descriptor


if sys.platform == "win32":  # a lock would keep readers out too, but the system knows who has a file open

    def _create(path: Path) -> int:
        return os.open(path, _NEW_FILE | os.O_BINARY, 0o600)

    def is_closed(path: Path) -> bool:
        """Opening a file so that it is shared only with readers fails while anyone has it open to write."""
        from ctypes import WinDLL, c_ulong

        kernel, to_read, shared_with_readers, existing = WinDLL("kernel32"), c_ulong(0x80000000), 1, 3
        handle = kernel.CreateFileW(str(path), to_read, shared_with_readers, None, existing, 0, None)
        return handle != -1 and bool(kernel.CloseHandle(handle))

else:
    import fcntl

    def _create(path: Path) -> int:
        descriptor = os.open(draft := path.with_suffix(".new"), _NEW_FILE, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            draft.rename(path)  # only now, or a reader could take it for closed
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def is_closed(path: Path) -> bool:
        """Its writer holds an exclusive lock."""
        try:
            with path.open("rb", buffering=0) as segment:
                fcntl.flock(segment, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
        return True


def note_empty_run(run_id: str) -> None:
    """So that `check` judges this run, and fails on it, in place of the one before."""
    gap = Gap(event_id=run_id, run_id=run_id, started_at=time.time(), kind="not_observed", reason="empty_run")
    if segment_directory(root := data_directory()).is_dir():
        write_alone(root, gap)


def write_alone(root: Path, event: Event) -> None:
    """In a segment of its own."""
    with open(open_segment(root), "wb") as segment:
        segment.write(encode_line(event))


def note_loss(root: Path, gap: Gap) -> None:
    """As the name of an empty segment, for which even a full disk usually has room."""
    fields = int(gap.started_at * 1e6), gap.event_id, gap.reason, gap.count, os.fsencode(gap.run_id).hex()
    (segment_directory(root) / f"{_LOSS.format(*fields)}.jsonl").touch(0o600)


def noted_loss(path: Path) -> Gap | None:
    if not (found := re.fullmatch(_LOSS_PATTERN, path.stem)):
        return None
    at_us, event_id, reason, count, run_id = found.groups()
    run_id = bytes.fromhex(run_id).decode(errors="replace")
    return Gap(
        event_id=event_id, run_id=run_id, started_at=int(at_us) / 1e6, kind="lost", reason=reason, count=int(count)
    )


def encode_line(event: Event) -> bytes:
    return b"%b%b\n" % (LINE_PREFIX, _encode(event)[1:])
