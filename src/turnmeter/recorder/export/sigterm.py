"""Last words before SIGTERM ends a process that has no handler of its own, which skips `atexit`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def before_termination(act: Callable[[], object]) -> Iterator[None]:
    """Our handler stands in for the default one, and the program is shown the default in its place.

    So a program that chains to the handler before its own, or restores it and raises the signal again as uvicorn does,
    goes on as it would without us.
    """
    set_handler, get_handler, process = signal.signal, signal.getsignal, os.getpid()

    def terminate(number: int, frame: object) -> None:
        set_handler(number, signal.SIG_DFL)
        try:
            act()
        finally:
            signal.raise_signal(number)
        set_handler(number, terminate)  # a container's first process survives it

    def shown(handler: Any) -> Any:
        return signal.SIG_DFL if handler is terminate else handler

    def set_ours(number: int, handler: Any) -> Any:
        is_default = number == signal.SIGTERM and handler == signal.SIG_DFL and os.getpid() == process
        return shown(set_handler(number, terminate if is_default else handler))

    def replace(old: Any, new: Any) -> None:
        with suppress(ValueError):  # only the main thread may
            if get_handler(signal.SIGTERM) == old:
                set_handler(signal.SIGTERM, new)

    replace(signal.SIG_DFL, terminate)
    signal.signal, signal.getsignal = set_ours, lambda number: shown(get_handler(number))  # type: ignore[assignment]
    if hasattr(os, "register_at_fork"):  # a pool ends its workers this way, and their parent sends what they left
        os.register_at_fork(after_in_child=lambda: replace(terminate, signal.SIG_DFL))
    try:
        yield
    finally:
        signal.signal, signal.getsignal = set_handler, get_handler
        replace(terminate, signal.SIG_DFL)
