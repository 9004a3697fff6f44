"""A call reduced to fingerprints: enough to recognise what follows it, with none of its text."""

from collections.abc import Hashable

from turnmeter.events.calls import CacheBreak
from turnmeter.recorder.catalogs import Catalog
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.turns import Turn
from turnmeter.wire.request import Request


class Step:
    turn: Turn
    conversation_id: str
    ended = 0.0
    answered = False  # a later call has followed from it
    failure: str | None = None
    opening: int | None = None
    first_call_id: str | None = None
    tool_calls: tuple[str, ...] = ()
    stop_reason: str | None = None
    ids: tuple[str, ...] = ()
    prompt_chars = 0
    cache_seconds: float | None = None  # how long the provider keeps its prefix, if it cached any
    prefix: tuple[CacheBreak | None, int | None, int] = (None, None, 0)

    def __init__(self, request: Request, prompt: Prompt, catalog: Catalog, worker: Hashable) -> None:
        self.model = request.model
        self.forced_tool = request.forced_tool
        self.catalog = catalog
        self.system = prompt.system
        self.history: bytes | None = prompt.history
        self.last_input = prompt.last_input()
        self.follows = request.follows
        self.worker = worker
