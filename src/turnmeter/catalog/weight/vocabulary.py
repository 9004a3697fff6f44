"""The o200k_base vocabulary, filed by hash so that a look-up unpacks a dozen of its 200,000 tokens."""

from functools import cache
from pathlib import Path
from zlib import crc32

import msgspec

from turnmeter.errors import TurnmeterError

PATH = Path(__file__).with_name("o200k_base.msgpack")
NO_RANK = 2**31  # above every token's

_SHELVES = 2**14
_unpack = msgspec.msgpack.Decoder(dict[bytes, int]).decode


def rank(token: bytes) -> int:
    return _shelf(crc32(token) % _SHELVES).get(token, NO_RANK)


def ranks() -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for shelf in _shelves():
        found |= _unpack(shelf)
    return found


def packed(ranks: dict[bytes, int]) -> bytes:
    """What the file holds. The tests make it again from this, and check it against the published vocabulary."""
    shelves: list[dict[bytes, int]] = [{} for _ in range(_SHELVES)]
    for token in sorted(ranks):
        shelves[crc32(token) % _SHELVES][token] = ranks[token]
    return msgspec.msgpack.encode([msgspec.msgpack.encode(shelf) for shelf in shelves])


@cache
def _shelf(number: int) -> dict[bytes, int]:
    return _unpack(_shelves()[number])


@cache
def _shelves() -> list[bytes]:
    try:
        return msgspec.msgpack.decode(PATH.read_bytes(), type=list[bytes])
    except (OSError, msgspec.DecodeError):
        raise TurnmeterError(f"{PATH} is damaged; reinstall turnmeter") from None
