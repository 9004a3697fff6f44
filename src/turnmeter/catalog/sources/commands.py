"""Runs a command that the user named, without a shell."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import IO

from turnmeter.errors import TurnmeterError

TIMEOUT_S = 600


def words(command: str) -> list[str]:
    try:
        found = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise TurnmeterError(f"cannot read the command: {error}") from None
    if not found:
        raise TurnmeterError("a command should follow the colon")
    return found


def run(command: str, folder: Path, stdout: IO[bytes] | int, environment: dict[str, str] | None = None) -> None:
    program, *arguments = words(command)
    try:
        done = subprocess.run([program, *arguments], cwd=folder, env=environment, stdout=stdout, timeout=TIMEOUT_S)
    except OSError as error:
        raise TurnmeterError(f"cannot run {program}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise TurnmeterError(f"{program} did not finish within {TIMEOUT_S} s") from None
    if done.returncode:
        raise TurnmeterError(f"{program} exited with status {done.returncode}, so what it gave may be incomplete")
