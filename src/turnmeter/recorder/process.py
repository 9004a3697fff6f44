"""What belongs to this process alone: its ids, its lock and its warnings."""

import os
import threading
from itertools import count

from xxhash import xxh3_64_hexdigest

# Re-entrant, because the garbage collector may close an abandoned stream while the lock is held.
lock = threading.RLock()

_prefix, _salt = os.urandom(8).hex(), os.urandom(16)
_serial = count()
_warned: set[str] = set()


def new_event_id() -> str:
    """Sequential, so that it compresses to almost nothing."""
    return f"{_prefix}-{next(_serial)}"


def new_id() -> str:
    """Scattered, so that its first few digits are enough to name it."""
    return xxh3_64_hexdigest(_salt, next(_serial))


def warn_once(name: str, message: str) -> None:
    if name not in _warned:
        _warned.add(name)
        import logging

        logging.getLogger("turnmeter").warning("turnmeter: %s [%s]", message, name)


def _forked() -> None:
    global _prefix, _salt
    _prefix, _salt = os.urandom(8).hex(), os.urandom(16)
    lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_forked)
