"""Keeps the processes that a program starts within `turnmeter run`, though it gives them another environment.

This is loaded at the start of every Python in a run, so it imports next to nothing.
"""

import os
from collections.abc import Callable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any

from turnmeter import notes

BOOT_VARIABLE = "TURNMETER_BOOT"
WITHHELD_VARIABLE = "TURNMETER_WITHHELD"

# What recording needs. An environment may be emptied to keep credentials from a child, so none is among them.
_NAMES = ("BOOT", "BUDGET", "DIR", "NOTES", "PACKAGES", "PYTHON", "RUN_ID", "SETTINGS", "SINK", "STREAM")
_inherited = {name: os.environ[name] for name in map("TURNMETER_{}".format, _NAMES) if name in os.environ}
# Where a child is to count and send, with the variable of any credentials that go with it.
_ADDRESSES = {"TURNMETER_BUDGET_STORE": "", "TURNMETER_OTLP_ENDPOINT": "TURNMETER_OTLP_HEADERS"}
IN_RUN = BOOT_VARIABLE in _inherited


def with_boot_first(python_path: str, boot: str) -> str:
    """Python runs only the first `sitecustomize` on its path. Ours then runs the next."""
    return os.pathsep.join([boot, *(entry for entry in python_path.split(os.pathsep) if entry != boot and python_path)])


def ignores_python_path(command: Any) -> bool:
    """Whether this runs a Python program with -I, -E or -S. Tools use those with -c, to ask a Python about itself."""
    if not isinstance(command, list | tuple) or not os.path.basename(os.fsdecode(command[0])).startswith("python"):
        return False
    words, flags = map(os.fsdecode, command[1:]), ""
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or flags.endswith(("c", "m")):
            break
        elif word[1:2] not in "WX-":
            flags += "".join(word.partition("m")[:2])
    return "c" not in flags and any(flag in flags for flag in "IES")


def _addresses() -> dict[str, str]:
    """Of one that needs a credential, the child is told only that it lacks it."""
    found = {name: os.environ[name] for name in _ADDRESSES if os.environ.get(name)}
    secret = [name for name, url in found.items() if "@" in url or "?" in url or os.environ.get(_ADDRESSES[name])]
    passed = {name: url for name, url in found.items() if name not in secret}
    return passed | ({WITHHELD_VARIABLE: " ".join(secret)} if secret else {})


def _repaired(env: Mapping[Any, Any]) -> dict[str, Any]:
    repaired = {os.fsdecode(name): value for name, value in env.items()}
    if notes.VARIABLE not in repaired:
        repaired = _inherited | _addresses() | repaired
    boot = os.fsdecode(repaired.get(BOOT_VARIABLE) or _inherited[BOOT_VARIABLE])  # a run inside this one has its own
    return repaired | {"PYTHONPATH": with_boot_first(os.fsdecode(repaired.get("PYTHONPATH", "")), boot)}


def hook_os(module: Any) -> None:
    """`os.environ` goes on showing what the program set. Only the real environment, which children get, differs."""
    putenv, unsetenv, execve = module.putenv, module.unsetenv, module.execve

    @wraps(putenv)
    def put(name: Any, value: Any, /) -> None:
        is_path = os.fsdecode(name) == "PYTHONPATH"
        putenv(name, with_boot_first(os.fsdecode(value), _inherited[BOOT_VARIABLE]) if is_path else value)

    @wraps(unsetenv)
    def unset(name: Any, /) -> None:
        put(name, "") if os.fsdecode(name) == "PYTHONPATH" else unsetenv(name)

    @wraps(execve)
    def execute(path: Any, argv: Any, env: Mapping[Any, Any]) -> Any:
        return execve(path, argv, _repaired(env))

    module.putenv, module.unsetenv, module.execve = put, unset, execute


def hook_subprocess(module: ModuleType) -> None:
    original: Callable[..., None] = module.Popen.__init__

    @wraps(original)
    def start(child: Any, /, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None:
            kwargs["env"] = _repaired(kwargs["env"])
        original(child, *args, **kwargs)
        if ignores_python_path(child.args):
            notes.tell(notes.EXPECTED, child.pid)

    module.Popen.__init__ = start
