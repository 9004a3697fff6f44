"""What root writes in someone's data directory must stay theirs, or `sudo turnmeter report` would lock them out."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def give_to_owner(path: Path) -> None:
    """To the owner of the folder that it is in."""
    if sys.platform != "win32" and os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(OSError):  # some file systems have no owners
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def make_directory(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, exist_ok=True)
        give_to_owner(path)
