"""Prices for a program that borrows turnmeter from `turnmeter run`. The launcher's Python looks them up.

genai-prices cannot be lent: it needs pydantic and httpx2, of which the program may have other versions, or none.
"""

import inspect
import os
import pickle
import subprocess
from typing import Any

from turnmeter.errors import TurnmeterError

_TIMEOUT_SECONDS = 60
_ANSWER = """
import os, pickle, sys
sys.path += os.environ["TURNMETER_PACKAGES"].split(os.pathsep)
from turnmeter.prices import PriceList
overrides, key = pickle.load(sys.stdin.buffer)
pickle.dump(PriceList(overrides).bands(*key), sys.stdout.buffer, 5)
"""


class _Helper(subprocess.Popen[bytes]):
    """Started under every hook, so that nothing takes it for a command of the program's."""

    __init__ = inspect.unwrap(subprocess.Popen.__init__)


def ask(python: str, overrides: object, key: tuple[str | None, ...]) -> Any:
    command, pipe = [python, "-I", "-S", "-c", _ANSWER], subprocess.PIPE
    try:
        with _Helper(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ) as helper:
            try:
                return pickle.loads(helper.communicate(pickle.dumps((overrides, key), 5), _TIMEOUT_SECONDS)[0])
            finally:
                helper.kill()
    except (OSError, EOFError, pickle.PickleError, subprocess.TimeoutExpired) as error:
        raise TurnmeterError(f"{python} could not look up the rates ({type(error).__name__})") from None
