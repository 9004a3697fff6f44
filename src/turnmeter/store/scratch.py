"""Private temporary directories. One that a killed process left behind is removed by the next."""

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
    with (
        TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name,  # Windows cannot delete an open file
        locked(path := Path(name), shared=True),
    ):
        for other in path.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                _remove_if_abandoned(other, path.stat().st_uid)
        yield path


def _remove_if_abandoned(path: Path, our_uid: int) -> None:
    status = path.lstat()
    if status.st_uid == our_uid and status.st_mtime < time.time() - _TIME_TO_LOCK_S:
        with locked(path) as abandoned:
            pass
        if abandoned:
            shutil.rmtree(path)
