"""One import of a folder: finds what has changed, and plays it back on as many cores as are worth starting."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal

from msgspec import Struct, msgpack

from turnmeter.events.base import Event
from turnmeter.events.calls import Call
from turnmeter.events.deliveries import Appearance, Delivery, DeliveryUpdate
from turnmeter.events.turns import ToolRun
from turnmeter.importers.folders import FORMATS, Family, families, files_in
from turnmeter.importers.history import History
from turnmeter.importers.playback import Playback

_BYTES_PER_WORKER = 64 * 2**20  # less is read before a process has started
_MAX_WORKERS = 4


class _Played(Struct):
    events: list[Call | ToolRun | Delivery | DeliveryUpdate | Appearance]
    damaged: int


class Reading:
    """Store its `events`, and then `finish` it."""

    def __init__(self, source: Path, root: Path, with_project: bool = False) -> None:
        self._root, self._with_project = root, with_project
        self._history = History.load(root)
        files, programs = files_in(source), self._history.programs
        new = {file.version for file in files} - programs.keys()
        found = families(files) if new else []
        self._changed = [family for family in found if any(file.version in new for file in family.files)]
        programs |= dict.fromkeys(new) | {file.version: each.program for each in self._changed for file in each.files}
        self.logs = Counter(program for file in files if (program := programs[file.version]))
        self.logs_read = sum(len(family.files) for family in self._changed)
        self.total_bytes = sum(file.size for family in self._changed for file in family.files)
        self.bytes_read = self.new_calls = 0

    def events(self) -> Iterator[Event | None]:
        """Those that no earlier import stored. None stands for a broken line."""
        play = partial(_play, with_project=self._with_project)
        workers = min(self.total_bytes // _BYTES_PER_WORKER, len(self._changed), os.cpu_count() or 1, _MAX_WORKERS)
        with ExitStack() as stack:
            results: Iterator[bytes] = map(play, self._changed)
            if workers > 1:  # not forked, as the store's engine has threads
                pool = ProcessPoolExecutor(workers, get_context("spawn"), signal, (SIGINT, SIG_IGN))
                stack.callback(pool.shutdown, cancel_futures=True)
                results = pool.map(play, self._changed, chunksize=len(self._changed) // (16 * workers) + 1)
            for family, result in zip(self._changed, results, strict=True):
                played = _decode(result)
                for event in self._history.news(played.events):
                    self.new_calls += isinstance(event, Call)
                    yield event
                yield from [None] * played.damaged
                self.bytes_read += sum(file.size for file in family.files)

    def finish(self) -> None:
        if self._changed and self._root.is_dir():
            self._history.save(self._root)


_decode = msgpack.Decoder(_Played).decode


def _play(family: Family, with_project: bool) -> bytes:
    """Encoded, because that crosses from one process to another several times faster than a pickle."""
    playback = Playback(family.program, with_project)
    FORMATS[family.program].play(family.logs, playback)
    return msgpack.encode({"events": playback.events, "damaged": playback.damaged})
