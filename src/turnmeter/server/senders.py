"""Notices a live exporter that falls silent before it says that it is done. It may have died with events unsent."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from turnmeter.events.turns import SENDER_SILENT, Gap
from turnmeter.otlp.names import HEARTBEAT_SECONDS

SILENT_SECONDS = 4 * HEARTBEAT_SECONDS
_MOST_SENDERS = 10_000
_is_id = re.compile("[0-9a-f]{16}").fullmatch


class _Sender(msgspec.Struct):
    run_id: str
    heard_at: float
    gap: Gap | None = None  # stands for its silence


class Senders:
    """They are saved, so that one that dies while this server is down is missed too."""

    def __init__(self, root: Path, record: Callable[[Gap], None], clock: Callable[[], float] = time.time) -> None:
        self._path, self._record, self._clock = root / "senders.json", record, clock
        self._listening_since = clock()
        self._senders: dict[str, _Sender] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._senders = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Sender])

    def heard(self, name: str, run_id: str | None, done: bool) -> None:
        if not _is_id(name):
            return
        known = self._senders.get(name)
        if known and (gap := known.gap):  # it kept its events, so the gap is taken back
            self._record(msgspec.structs.replace(gap, event_id=f"{gap.event_id}-ended", count=-gap.count))
        self._senders.pop(name, None)
        if not done:
            self._senders[name] = _Sender(run_id or (known.run_id if known else ""), self._clock())
            if len(self._senders) > _MOST_SENDERS:
                del self._senders[next(iter(self._senders))]
        if done or known is None or known.gap:
            self._save()

    def note_silences(self) -> None:
        now = self._clock()
        for name, sender in self._senders.items():
            if sender.gap is None and now - max(sender.heard_at, self._listening_since) > SILENT_SECONDS:
                gap = Gap(started_at=sender.heard_at, kind="lost", reason=SENDER_SILENT)
                gap.event_id, gap.run_id = f"{name}-{sender.heard_at}", sender.run_id
                self._record(gap)
                sender.gap = gap
        if self._senders:
            self._save()

    def _save(self) -> None:
        draft = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            draft.touch(0o600)
            draft.write_bytes(msgspec.json.encode(self._senders))
            draft.replace(self._path)
