"""A call reduced to what is needed to recognise the calls that follow from it."""

from collections.abc import Collection, Hashable

from msgspec import Struct

from turnmeter.events.calls import CacheBreak
from turnmeter.recorder.catalogs import CatalogDigest
from turnmeter.recorder.turns import Turn

Prefix = tuple[CacheBreak | None, int | None, int]  # the break, the rewritten message, and the characters kept


class Step(Struct, gc=False, eq=False):
    model: str | None
    forced_tool: str | None
    structured: bool
    follows: str | None
    catalog: CatalogDigest
    system: bytes
    system_chars: int
    history: bytes | None  # dropped once it is answered, or a long turn's memory would grow with its square
    last_input: bytes
    prompt_chars: int
    worker: Hashable
    requester: Hashable
    turn: Turn

    conversation_id: str = ""
    before_note: bytes = b""  # if a user's message trails other new parts, the digest of the part before it
    input: bytes = b""  # the digest of the message that began this part of its conversation
    doubted: bool = False  # it may be new input after all, so its turn's budget must not refuse it
    has_bare_result: bool = False  # its conversation has sent a tool's result with no note after it
    reads_transcript: bool = False  # it was given an earlier conversation as text, to prepare the next answer
    parent: "Step | None" = None  # the call in whose tool this conversation runs
    guesses: int = 0  # how many conversations were put in its tools on no firm evidence
    runs_commands: bool = False  # its conversation gets their output as the user's messages
    summariser: bool = False
    prefix: Prefix = (None, None, 0)
    cache_seconds: float | None = None  # how long the provider keeps its prefix, if it cached any
    cache_expires: float = float("inf")

    ended: float = 0.0
    failure: str | None = None
    opening: str = ""  # of its reply
    arguments: str | list[str] = ""  # of its tool calls, while it waits for them; parsed if they are ever needed
    first_call_id: str | None = None
    tool_calls: tuple[str, ...] = ()
    stop_reason: str | None = None
    ids: tuple[str | None, ...] = ()  # by which a later request may name it
    aliases: Collection[bytes] = ()  # the parts, besides its last, after which a later history may hold its reply
    sequel: int | None = None  # a fingerprint of the request that first brought its tools' results, even if refused
    answered: bool = False  # a later call has followed from it

    def role(self) -> tuple[bytes, int]:
        """Its instructions and tools, which tell one agent from another where nothing names them."""
        return self.system, self.catalog.in_any_order
