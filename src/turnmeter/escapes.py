"""Finds a Python of the run that turnmeter never reached, as when a shell replaced its `PYTHONPATH`."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from turnmeter import notes
from turnmeter.hooks.children import BOOT_VARIABLE, ignores_python_path


def unloaded_pythons(notes_file: str, loaded: Collection[str]) -> Iterator[str]:
    """The ids of those below this process that could call a model. `loaded` has those that loaded turnmeter."""
    with suppress(psutil.Error, OSError):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if str(process.pid) not in loaded and _lacks_boot(process, notes_file) and _could_call(process):
                    yield str(process.pid)


def _lacks_boot(process: psutil.Process, notes_file: str) -> bool:
    command = process.cmdline()
    if not (command and os.path.basename(command[0]).lower().startswith("python")):
        return False
    environment = process.environ()
    boot = environment.get(BOOT_VARIABLE)
    if boot and environment.get(notes.VARIABLE) != notes_file:  # it was left out on purpose, or is in a run of its own
        return False
    return boot not in environment.get("PYTHONPATH", "").split(os.pathsep) or ignores_python_path(command)


def _could_call(process: psutil.Process) -> bool:
    """Every HTTP library imports `ssl`. Where that leaves no sign, as on macOS, a socket must do."""
    maps = process.memory_maps() if hasattr(process, "memory_maps") else []
    return any(os.path.basename(each.path).startswith("_ssl.") for each in maps) or bool(process.net_connections("tcp"))
