"""Lets a worker find the last call of a conversation that another worker on the machine served.

Each final answer leaves one entry in a table of fixed size, in the temporary folder. The entry is found and sealed by
a hash of the exchange, keyed with a secret that the workers share, so the table confirms no guess at a text.
"""

import os
import struct
from _blake2 import blake2b  # `hashlib` would load OpenSSL into every recorded process
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

from xxhash import xxh32_intdigest

from turnmeter.recorder.catalogs import CatalogDigest
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turns
from turnmeter.secret import key_of, table_path
from turnmeter.segments import NO_FOLLOW

_SLOTS = 2**18
_SLOT_BYTES = 64
_CONTEXT_BYTES = 3 * DIGEST_BYTES  # many users say "thanks" and get the same answer, but not after the same exchange
_LOW = 2**32 - 1
_LAYOUT = struct.Struct("<I8s8s7Idf")


class _Entry(NamedTuple):
    zero: int  # which shows that the right key has opened it
    session_id: bytes
    conversation_id: bytes
    model: int
    tools_in_order: int
    tools_in_any_order: int
    system: int
    history: int
    history_bytes: int
    prompt_chars: int
    ended_at: float
    cache_seconds_left: float


class Exchanges:
    def __init__(self, secret: str, turns: Turns) -> None:
        self._key, self._path, self._turns = key_of(secret), table_path(secret), turns

    def add(self, step: Step) -> None:
        session_id, history, catalog = step.turn.root().session_id, step.history or b"", step.catalog
        with suppress(OSError, ValueError, struct.error):  # then the next worker only knows less
            is_ours = session_id and not step.turn.root().session_is_named
            entry = _LAYOUT.pack(
                0,
                bytes.fromhex(session_id) if session_id and is_ours else b"",
                bytes.fromhex(step.conversation_id),
                xxh32_intdigest(str(step.model).encode()),
                catalog.in_order & _LOW,
                catalog.in_any_order & _LOW,
                xxh32_intdigest(step.system),
                xxh32_intdigest(history),
                len(history),
                step.prompt_chars,
                self._turns.clock.timestamp(),
                step.cache_expires - step.ended,
            )
            offset, seal = self._slot(history, step.opening)
            with self._open() as table:
                table.seek(offset)
                table.write(_sealed(entry, seal))

    def answered_by(self, step: Step, prompt: Prompt, now: float) -> Step | None:
        """A stand-in for the call whose reply this request quotes. It differs from `step` where that call did."""
        history = prompt.history[: -(len(prompt.reply) + len(prompt.new)) * DIGEST_BYTES]
        offset, seal = self._slot(history, prompt.quoted_reply()[0])
        try:
            with self._open() as table:
                table.seek(offset)
                entry = _Entry(*_LAYOUT.unpack(_sealed(table.read(_LAYOUT.size), seal)))
        except OSError:
            return None
        if entry.zero:
            return None
        turn = self._turns.open("joined")
        turn.session_id = entry.session_id.hex() if any(entry.session_id) else None
        kept = prompt.history[: entry.history_bytes]
        earlier = Step(
            step.model if entry.model == xxh32_intdigest(str(step.model).encode()) else None,
            None,
            False,
            None,
            _catalog_like(step.catalog, entry),
            step.system if entry.system == xxh32_intdigest(step.system) else b"another",
            step.system_chars,
            kept if entry.history == xxh32_intdigest(kept) else history[-DIGEST_BYTES:],
            history[-DIGEST_BYTES:],
            entry.prompt_chars,
            worker=object(),
            requester=object(),
            turn=turn,
            conversation_id=entry.conversation_id.hex(),
            ended=now - max(self._turns.clock.timestamp() - entry.ended_at, 0),
        )
        earlier.cache_expires = earlier.ended + entry.cache_seconds_left
        return earlier

    def _slot(self, history: bytes, opening: str) -> tuple[int, bytes]:
        exchange = history[-_CONTEXT_BYTES:] + opening.encode(errors="replace")
        keyed = blake2b(exchange, key=self._key).digest()
        return int.from_bytes(keyed[_LAYOUT.size :]) % _SLOTS * _SLOT_BYTES, keyed[: _LAYOUT.size]

    def _open(self) -> FileIO:
        """Each time, so that the program can close any descriptor, and nobody else's link is followed."""
        return FileIO(os.open(self._path, os.O_RDWR | os.O_CREAT | NO_FOLLOW, 0o600), "r+")


def _sealed(entry: bytes, seal: bytes) -> bytes:
    """Sealing it again opens it."""
    return (int.from_bytes(entry) ^ int.from_bytes(seal)).to_bytes(len(seal))


def _catalog_like(catalog: CatalogDigest, entry: _Entry) -> CatalogDigest:
    if entry.tools_in_order == catalog.in_order & _LOW:
        return catalog
    other = CatalogDigest(None)
    other.in_order = -1
    other.in_any_order = catalog.in_any_order if entry.tools_in_any_order == catalog.in_any_order & _LOW else -1
    return other
