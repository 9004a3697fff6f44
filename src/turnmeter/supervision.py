"""What `turnmeter run` does while it waits: it records which processes were not recorded, and prints spooled events."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from turnmeter import notes, segments
from turnmeter.escapes import unloaded_pythons
from turnmeter.events.turns import Gap
from turnmeter.recorder.writer import STREAMS, chosen_sink

# Searching the processes takes a millisecond or more, so looks grow rarer as the run goes on.
_SOONEST_SECONDS, _LATEST_SECONDS, _SHARE_OF_AGE = 0.03, 0.5, 1 / 300
_LAUNCH_SECONDS = 30  # in which a launcher, such as Poetry under pipx, may yet become the program that it starts
_NOTE = re.compile(rb"^(\w+) (\w{1,32})\r?$", re.MULTILINE)


class Supervisor:
    def __init__(self, folder: Path, run_id: str, on_gap: Callable[[Gap], None]) -> None:
        self._folder, self._run_id, self._on_gap = folder, run_id, on_gap
        # Open to all who know its name, since a server's workers may run as another user.
        self._notes = folder / os.urandom(16).hex()
        self._notes.touch()
        self._notes.chmod(0o622)
        folder.chmod(0o711)
        self._stream = STREAMS.get(chosen_sink())
        self.variables = {notes.VARIABLE: str(self._notes)}
        if self._stream:
            self.variables[notes.STREAM_VARIABLE] = notes.file_identity(self._stream)
        self._read_to: dict[Path, int] = {}
        self.loaded: set[str] = set()  # process ids
        self._reasons: set[str] = set()
        self._expected: set[str] = set()
        self._escaped: dict[str, float] = {}  # when each was first seen

    def look(self) -> None:
        with suppress(OSError):
            for kind, detail in _NOTE.findall(self._new_lines(self._notes)):
                self._take(kind.decode(), detail.decode())
            if self._stream:
                self._print_spooled(self._stream)

    def watch(self, ended: Event, proxied: bool) -> None:
        """A proxy records a Python that turnmeter never reached. Once a gap is known, another adds nothing."""
        began_at, rest_s = time.monotonic(), _SOONEST_SECONDS
        while not ended.wait(rest_s):
            escaped = set() if proxied or self._reasons else set(unloaded_pythons(str(self._notes), self.loaded))
            self.look()  # one may have loaded turnmeter during the search
            self._escaped = dict.fromkeys(escaped, time.monotonic()) | self._escaped
            self._judge_escapes(seen_before=time.monotonic() - _LAUNCH_SECONDS)
            rest_s = min(max((time.monotonic() - began_at) * _SHARE_OF_AGE, _SOONEST_SECONDS), _LATEST_SECONDS)

    def finish(self) -> None:
        self.look()
        self._judge_escapes(seen_before=inf)
        if self._expected - self.loaded:
            self._record_gap("isolated")

    def _judge_escapes(self, seen_before: float) -> None:
        suspects = self._escaped.keys() - self.loaded - self._expected
        if not self._reasons and any(self._escaped[id] < seen_before for id in suspects):
            self._take(notes.UNRECORDED, "escaped")

    def _take(self, kind: str, detail: str) -> None:
        if kind == notes.LOADED:
            self.loaded.add(detail)
        elif kind == notes.EXPECTED:
            self._expected.add(detail)
        elif detail not in self._reasons:
            self._reasons.add(detail)
            self._record_gap(detail)

    def _record_gap(self, reason: str) -> None:
        gap = Gap(started_at=time.time(), kind="not_observed", reason=f"process_{reason}")
        gap.event_id, gap.run_id = f"{self._run_id}-{reason}", self._run_id
        self._on_gap(gap)
        with suppress(OSError):  # then `check` will not judge this directory either
            if chosen_sink() == "file":
                segments.write_alone(segments.data_directory(), gap)
            else:
                os.write(self._stream or STREAMS["stderr"], segments.encode_line(gap))

    def _print_spooled(self, stream: int) -> None:
        for segment in sorted(segments.segment_directory(self._folder).glob("*.jsonl")):
            is_closed = segments.is_closed(segment)
            for line in self._new_lines(segment).splitlines(keepends=True):
                os.write(stream, line)  # one at a time, so that the program's own output falls between them
            if is_closed:
                segment.unlink()
                del self._read_to[segment]

    def _new_lines(self, path: Path) -> bytes:
        with path.open("rb") as file:
            start = file.seek(self._read_to.get(path, 0))
            content = file.read()
        whole = content[: content.rfind(b"\n") + 1]
        self._read_to[path] = start + len(whole)
        return whole


@contextmanager
def supervising(run_id: str, on_gap: Callable[[Gap], None], proxied: bool) -> Iterator[Supervisor]:
    with TemporaryDirectory(prefix="turnmeter-", ignore_cleanup_errors=True) as folder:
        supervisor, ended = Supervisor(Path(folder), run_id, on_gap), Event()
        (watcher := Thread(target=supervisor.watch, args=(ended, proxied), daemon=True)).start()
        try:
            yield supervisor
        finally:
            ended.set()
            watcher.join()
            supervisor.finish()
