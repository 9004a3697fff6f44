"""A call reduced to fingerprints: enough to recognise what follows it, with none of its text."""

from collections.abc import Hashable

from msgspec import Struct

from turnmeter.events.calls import CacheBreak
from turnmeter.recorder.catalogs import Catalog
from turnmeter.recorder.turns import Turn

Prefix = tuple[CacheBreak | None, int | None, int]  # the break, the rewritten message, and the characters kept


class Step(Struct, gc=False, eq=False):
    model: str | None
    forced_tool: str | None
    follows: str | None
    catalog: Catalog
    system: bytes
    system_chars: int
    history: bytes | None  # dropped once it is answered, or a long turn's memory would grow with its square
    last_input: bytes
    prompt_chars: int
    worker: Hashable
    requester: Hashable
    turn: Turn

    conversation_id: str = ""
    prefix: Prefix = (None, None, 0)
    cache_seconds: float | None = None  # how long the provider keeps its prefix, if it cached any

    ended: float = 0.0
    failure: str | None = None
    opening: int | None = None
    first_call_id: str | None = None
    tool_calls: tuple[str, ...] = ()
    stop_reason: str | None = None
    ids: tuple[str | None, ...] = ()  # by which a later request may name it
    answered: bool = False  # a later call has followed from it
