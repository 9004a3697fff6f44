"""Advisory locks on files and directories. They need no write access, and end with their process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = False) -> Iterator[bool]:
    """Hold the lock if it can be had, and say whether it was."""
    descriptor, held = None, False
    try:
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            held = True
        yield held
    finally:
        if descriptor is not None:
            if held:  # closing would not do, if a child that was forked meanwhile has a copy
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
