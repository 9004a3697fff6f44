"""Finds a Python of the run that turnmeter never reached, as when a shell replaced its `PYTHONPATH`.

It counts only once it connects to something: a test runner or a build tool that calls nothing leaves no gap.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from turnmeter import notes
from turnmeter.hooks.children import BOOT_VARIABLE, ignores_python_path

# Searching takes a millisecond or more, so it grows rarer as the run goes on.
_SOONEST_SECONDS, _LATEST_SECONDS, _SHARE_OF_AGE = 0.1, 2.0, 1 / 300


class Escapes:
    def __init__(self, notes_file: str) -> None:
        self.suspects: list[psutil.Process] = []
        self._notes_file = notes_file
        self._began_at = self._search_at = time.monotonic()

    def any_connected(self, loaded: Collection[str]) -> bool:
        """`loaded` has the ids of the processes that loaded turnmeter."""
        if (now := time.monotonic()) >= self._search_at:
            self._search_at = now + min(max((now - self._began_at) * _SHARE_OF_AGE, _SOONEST_SECONDS), _LATEST_SECONDS)
            with suppress(psutil.Error, OSError):
                self.suspects = list(filter(self._lacks_boot, psutil.Process().children(recursive=True)))
        self.suspects = [each for each in self.suspects if _is_unloaded(each, loaded)]
        return any(map(_is_client, self.suspects))

    def _lacks_boot(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if (command := process.cmdline()) and os.path.basename(command[0]).lower().startswith("python"):
                environment = process.environ()
                boot = environment.get(BOOT_VARIABLE)
                if boot and environment.get(notes.VARIABLE) != self._notes_file:
                    return False  # it was left out on purpose, or is in a run of its own
                return boot not in environment.get("PYTHONPATH", "").split(os.pathsep) or ignores_python_path(command)
        return False


def _is_unloaded(process: psutil.Process, loaded: Collection[str]) -> bool:
    """Where turnmeter is installed it loads all the same. A fork is as its parent is."""
    with suppress(psutil.Error, OSError):
        lineage = process, *process.parents()
        return not any(str(each.pid) in loaded and each.cmdline() == process.cmdline() for each in lineage)
    return False


def _is_client(process: psutil.Process) -> bool:
    """Whether it has a connection on another port than those that it listens on."""
    with suppress(psutil.Error, OSError):
        ports = [(each.laddr[1:], bool(each.raddr)) for each in process.net_connections("tcp")]
        return any(is_connected and (port, False) not in ports for port, is_connected in ports)
    return False
