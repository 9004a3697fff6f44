"""How long a child process stays in the turn that started it.

The child may be a worker that goes on to serve other users. So it leaves when the turn ends in its parent, and for as
long as it has a job that another turn queued.
"""

import mmap
import os
from contextlib import suppress
from typing import Any

job_sender: str | None = None  # the outermost turn that queued what this process last took from a queue


class Lifeline:
    """A forked child shares a byte with its parent. A spawned one gets a pipe, which closes."""

    def __init__(self, outermost_id: str) -> None:
        self._outermost_id, self._parent = outermost_id, os.getpid()
        self._byte = mmap.mmap(-1, 1)
        self._pipe: tuple[Any, ...] = ()

    def cut(self) -> None:
        if os.getpid() == self._parent:
            self._byte[0] = 1
            for end in self._pipe:
                end.close()

    def has_left(self) -> bool:
        """Never true in the parent, where work may linger."""
        return os.getpid() != self._parent and (job_sender not in (None, self._outermost_id) or self._is_cut())

    def _is_cut(self) -> bool:
        with suppress(OSError):  # as Windows reports a closed pipe
            return bool(self._byte[0]) or (len(self._pipe) == 1 and self._pipe[0].poll())
        return True

    def __getstate__(self) -> tuple[str, int, Any]:
        from multiprocessing import Pipe

        if self._is_cut():
            return self._outermost_id, self._parent, None
        self._pipe = self._pipe or Pipe(duplex=False)
        return self._outermost_id, self._parent, self._pipe[0]

    def __setstate__(self, state: tuple[str, int, Any]) -> None:
        self._outermost_id, self._parent, reader = state
        self._byte, self._pipe = mmap.mmap(-1, 1), (reader,) if reader else ()
        self._byte[0] = reader is None
