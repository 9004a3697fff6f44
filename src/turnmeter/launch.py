"""Starts a command so that every Python in it is recorded, and otherwise stays out of its way."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from turnmeter import lending, segments, settings
from turnmeter.budgets import RUN_BUDGET_VARIABLE, Budget
from turnmeter.hooks.children import BOOT_VARIABLE, with_boot_first

_BOOT = str(Path(__file__).with_name("boot"))
_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGBREAK")
_FORWARDED = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def environment(run_id: str | None = None, budget: Budget | None = None) -> dict[str, str]:
    """Paths are made absolute, since the program may change its working directory."""
    settings_file = settings.settings_file()
    added = {
        "PYTHONPATH": with_boot_first(os.environ.get("PYTHONPATH", ""), _BOOT),
        BOOT_VARIABLE: _BOOT,
        "TURNMETER_DIR": str(segments.data_directory()),
        "TURNMETER_SETTINGS": str(settings_file.absolute()) if settings_file else "",
        "TURNMETER_PACKAGES": os.pathsep.join(lending.homes()),
        "TURNMETER_PYTHON": sys.executable,
        segments.RUN_ID_VARIABLE: run_id or segments.new_run_id(),
    }
    if budget:
        added[RUN_BUDGET_VARIABLE] = msgspec.json.encode(budget).decode()
    return {**os.environ, **added}


def run(command: Sequence[str], env: dict[str, str]) -> int:
    """Wait for `command`, passing on signals. The result is negative if one killed it."""
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if not children:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYS and _in_foreground()):  # the terminal told it too
            children[0].send_signal(number)

    wanted = (getattr(signal, name) for name in _FORWARDED if hasattr(signal, name))
    before = {number: signal.signal(number, forward) for number in wanted if signal.getsignal(number) != signal.SIG_IGN}
    if sys.platform == "win32":  # which would look beside our own Python first, and only for an .exe
        command = [shutil.which(command[0]) or command[0], *command[1:]]
    try:
        children.append(child := subprocess.Popen(command, env=env, close_fds=False))
        for number in early:
            child.send_signal(number)
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_as(status: int) -> NoReturn:
    if status < 0 and sys.platform != "win32":
        sys.stderr.flush()
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(128 - status if status < 0 else status)  # a container's first process survives its own signal


def why_nothing_was_recorded(any_python_loaded: bool, proxied: bool = False) -> str:
    if proxied:
        return (
            "No model request reached the proxy. If the program sets its base URL in code, have it read "
            "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, or point it at `turnmeter proxy`."
        )
    if not any_python_loaded:
        return (
            "No Python loaded turnmeter: the command is in another language (use --proxy), or it runs Python with "
            "-I, -E or -S, or a shell replaces PYTHONPATH (add to it instead: PYTHONPATH=$PYTHONPATH:src)."
        )
    return (
        "Python ran, but sent no model request through httpx, aiohttp, requests or botocore. "
        "It may have stopped early, used a mocked transport, or used another HTTP library (use --proxy)."
    )


def _in_foreground() -> bool:
    if sys.platform == "win32":  # a console tells every process that it has
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
