"""Where a writer's lines go. A sink that cannot take a line raises `OSError`."""

import errno
import os
import shutil
from _thread import allocate_lock, start_new_thread  # taken now, before gevent can replace them
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import RLock

from turnmeter import notes, segments

_RESERVE_BYTES = 64 * 2**20  # or a twentieth of a small disk
_MEASURE_EVERY_BYTES = 2**16
_MEASURE_WAIT_SECONDS = 0.05


class Sink:
    def append(self, line: bytes) -> None:
        raise NotImplementedError

    def check(self) -> None:
        """About once a second while there are events, under the recorder's lock."""

    def close(self) -> None:
        """It may be used again. A forked child calls this too, to let go of what is its parent's."""


class FileSink(Sink):
    """A segment, and then the next when that one is full, damaged or gone."""

    def __init__(self, root: Path, lock: RLock, on_open: Callable[[Path], None]) -> None:
        self._root, self._lock, self._on_open = root, lock, on_open
        self._descriptor, self._size, self._torn = -1, 0, False
        self._file = ""
        self._folder: int | None = None
        self._disk = _Disk(root)

    def append(self, line: bytes) -> None:
        try:  # the program may have closed our descriptor and got its number again; `fstat` would cost a trip on NFS
            is_where_we_left_it = os.lseek(self._descriptor, 0, os.SEEK_CUR) == self._size
        except OSError:
            is_where_we_left_it = False
        if not is_where_we_left_it:
            with self._lock:
                self.check()
        try:
            _write(self._descriptor, line)
        except OSError:
            self._torn = True
            raise
        self._size += len(line)

    def check(self) -> None:
        if not self._is_ours():
            self._descriptor = -1
        if self._descriptor < 0 or self._needs_another():
            self._open()
        self._size, self._torn = os.lseek(self._descriptor, 0, os.SEEK_END), False
        if self._disk.is_full(self._size):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        if self._is_ours():
            os.close(self._descriptor)
        self._descriptor, self._disk = -1, _Disk(self._root)

    def _is_ours(self) -> bool:
        try:
            return notes.file_identity(self._descriptor) == self._file
        except OSError:
            return False

    def _needs_another(self) -> bool:
        segment = os.fstat(self._descriptor)
        is_gone = segment.st_nlink == 0 or self._folder != self._folder_now()
        return is_gone or segment.st_size >= segments.SEGMENT_BYTES or (self._torn and segment.st_size > 0)

    def _open(self) -> None:
        opened = segments.open_segment(self._root, self._on_open)
        self._file, self._folder = notes.file_identity(opened), self._folder_now()
        if self._descriptor < 0:
            self._descriptor = opened
        else:  # swapped in place, so that threads need no lock to append
            os.dup2(opened, self._descriptor, inheritable=False)
            os.close(opened)

    def _folder_now(self) -> int | None:
        """Changes when the data directory is moved away, as by a rotation."""
        try:
            return segments.segment_directory(self._root).stat().st_ino
        except FileNotFoundError:
            return None


class _Disk:
    """Asking for free space can stall, as on NFS. So a short-lived thread asks, and a late answer is used next time."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._is_full = False
        self._measured_at_size = -_MEASURE_EVERY_BYTES
        self._measuring = allocate_lock()

    def is_full(self, segment_size: int) -> bool:
        is_due = self._is_full or not 0 <= segment_size - self._measured_at_size < _MEASURE_EVERY_BYTES
        if is_due and self._measuring.acquire(blocking=False):
            self._measured_at_size = segment_size
            try:
                start_new_thread(self._measure, ())
            except RuntimeError:  # at a limit on threads, or during shutdown
                self._measure()
            if self._measuring.acquire(timeout=_MEASURE_WAIT_SECONDS):
                self._measuring.release()
        return self._is_full

    def _measure(self) -> None:
        with suppress(OSError):
            disk = shutil.disk_usage(self._root)
            self._is_full = disk.free < min(_RESERVE_BYTES, disk.total // 20)
        self._measuring.release()


class StreamSink(Sink):
    """Stdout or stderr. If that is not the launcher's, someone is capturing it, and the launcher prints the lines."""

    def __init__(self, descriptor: int, lock: RLock, on_open: Callable[[Path], None]) -> None:
        self._descriptor = descriptor
        self._launchers = os.environ.get(notes.STREAM_VARIABLE)
        self._notes = Path(os.environ.get(notes.VARIABLE, ""))
        self._spool = FileSink(self._notes.parent, lock, on_open)

    def append(self, line: bytes) -> None:
        if self._is_captured():
            self._spool.append(line)
        else:
            _write(self._descriptor, line)

    def check(self) -> None:
        if self._is_captured():
            self._notes.stat()  # gone with the launcher, and then nobody would print them
            self._spool.check()

    def close(self) -> None:
        self._spool.close()

    def _is_captured(self) -> bool:
        if not self._launchers:
            return False
        try:
            return notes.file_identity(self._descriptor) != self._launchers
        except OSError:
            return True


class LoggingSink(Sink):
    def append(self, line: bytes) -> None:
        import logging

        logger = logging.getLogger("turnmeter.events")
        handle = logger.handle if logger.hasHandlers() else logging.StreamHandler().handle
        handle(logger.makeRecord(logger.name, logging.INFO, __file__, 0, line[:-1].decode(), (), None))


def _write(descriptor: int, line: bytes) -> None:
    if os.write(descriptor, line) < len(line):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
