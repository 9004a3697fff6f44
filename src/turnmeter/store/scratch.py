"""Private temporary directories. One that a killed process left behind is removed by the next."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from turnmeter.locks import locked

_PREFIX = "turnmeter-scratch-"
_TIME_TO_LOCK_S = 60


@contextmanager
def scratch_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix=_PREFIX) as name, locked(path := Path(name), shared=True):
        for other in path.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                _remove_if_abandoned(other)
        yield path


def _remove_if_abandoned(path: Path) -> None:
    status = path.lstat()
    if status.st_uid == os.getuid() and status.st_mtime < time.time() - _TIME_TO_LOCK_S:
        with locked(path) as abandoned:
            if abandoned:
                shutil.rmtree(path)
