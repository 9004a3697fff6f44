"""What belongs to this process alone: its ids and its warnings."""

import os
from itertools import count

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

_prefix, _salt = os.urandom(8).hex(), os.urandom(16)
_serial = count()
_warned: set[str] = set()


def new_event_id() -> str:
    """Sequential, so that it compresses to almost nothing."""
    return f"{_prefix}-{next(_serial)}"


def new_id() -> str:
    """Scattered, so that its first few digits are enough to name it."""
    return xxh3_64_hexdigest(_salt, next(_serial))


def new_id_pair() -> tuple[str, str]:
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


def reseed() -> None:
    """A forked child must not repeat its parent's ids."""
    global _prefix, _salt
    _prefix, _salt = os.urandom(8).hex(), os.urandom(16)
