"""Advisory locks on directories, which end with their process."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LOCK_FILE = ".lock"  # on Windows, in each directory that has been locked


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = False) -> Iterator[bool]:
    """Hold the lock if it can be had, and say whether it was."""
    with ExitStack() as holding:
        try:
            holding.enter_context(_lock(folder, shared, wait))
            held = True
        except OSError:
            held = False
        yield held


if sys.platform == "win32":

    @contextmanager
    def _lock(folder: Path, shared: bool, wait: bool) -> Iterator[None]:
        """Windows cannot lock a directory, so a file in it stands for it."""
        import portalocker

        flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        with open(os.open(folder / LOCK_FILE, os.O_RDONLY | os.O_CREAT), "rb") as file:
            while True:
                try:
                    portalocker.lock(file, flags if wait else flags | portalocker.LOCK_NB)
                    break
                except portalocker.LockException as error:
                    if not (wait and isinstance(error, portalocker.AlreadyLocked)):  # one wait lasts ten seconds
                        raise OSError(f"cannot lock {folder}") from error
            try:
                yield
            finally:
                with suppress(portalocker.LockException):  # closing frees it too, though perhaps not at once
                    portalocker.unlock(file)

else:
    import fcntl

    @contextmanager
    def _lock(folder: Path, shared: bool, wait: bool) -> Iterator[None]:
        """On the directory itself, which needs no write access."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            try:
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a forked child has a copy
        finally:
            os.close(descriptor)
