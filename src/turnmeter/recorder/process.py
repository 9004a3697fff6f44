"""What belongs to this process alone: its ids and its warnings."""

import os
from collections.abc import Callable
from itertools import count
from os import getpid
from threading import RLock

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

_pid, _prefix, _salt = getpid(), os.urandom(8).hex(), os.urandom(16)
_noticing_fork = RLock()
_fork_handlers: list[Callable[[], None]] = []
_serial = count()
_warned: set[str] = set()


def new_event_id() -> str:
    """Sequential, so that it compresses to almost nothing."""
    notice_fork()
    return f"{_prefix}-{next(_serial)}"


def new_id() -> str:
    """Scattered, so that its first few digits are enough to name it."""
    notice_fork()
    return xxh3_64_hexdigest(_salt, next(_serial))


def new_id_pair() -> tuple[str, str]:
    notice_fork()
    both = xxh3_128_hexdigest(_salt, next(_serial))
    return both[:16], both[16:]


def derived_id(*names: object) -> str:
    """The same in every process, for something that another program has named."""
    return xxh3_64_hexdigest(" ".join(map(str, names)).encode(errors="replace"))


def warn_once(name: str, message: str) -> None:
    if name not in _warned:
        _warned.add(name)
        import logging

        logging.getLogger("turnmeter").warning("turnmeter: %s [%s]", message, name)


def after_fork(handler: Callable[[], None]) -> None:
    """Call it in a forked child, before that makes its first id."""
    _fork_handlers.append(handler)


def notice_fork() -> None:
    """By the process id, since a server written in C, such as uWSGI, forks without telling Python."""
    global _pid, _prefix, _salt
    if _pid != getpid():
        with _noticing_fork:
            if _pid != getpid():
                _prefix, _salt = os.urandom(8).hex(), os.urandom(16)
                for handler in _fork_handlers:
                    handler()
                _pid = getpid()
