"""A call reduced to fingerprints: enough to recognise what follows it, with none of its text."""

from collections.abc import Hashable

from xxhash import xxh3_64_digest

from turnmeter.events.calls import CacheBreak
from turnmeter.recorder.catalogs import Catalog
from turnmeter.recorder.turns import Turn
from turnmeter.wire.reply import OPENING_CHARS
from turnmeter.wire.request import MEDIA, REPLY, SYSTEM, TOOL_CALL, TOOL_RESULT, Part, Request

DIGEST_BYTES = 8


class Prompt:
    """A request cut in four: the system prompt, what was asked before, the model's last reply and what is new."""

    __slots__ = ("chars", "history", "media_count", "new", "parts", "reply", "reply_at", "system", "system_parts")

    def __init__(self, request: Request) -> None:
        parts = request.parts
        self.chars = chars = [0] * (TOOL_CALL + 1)  # by kind
        digests = []
        for part in parts:
            text = part.text
            chars[part.kind] += len(text)
            digests.append(xxh3_64_digest(text.encode()))
        self.media_count = chars[MEDIA] // (2 * DIGEST_BYTES)  # a media part's text is its digest, in hex
        start, new_at = 0, len(parts)
        while start < new_at and parts[start].kind == SYSTEM:
            start += 1
        while new_at > start and parts[new_at - 1].kind < REPLY:
            new_at -= 1
        reply_at = new_at
        while reply_at > start and parts[reply_at - 1].kind >= REPLY:
            reply_at -= 1
        self.system_parts, self.parts = parts[:start], parts[start:]
        self.reply, self.new = parts[reply_at:new_at], parts[new_at:]
        self.reply_at = reply_at - start
        self.system, self.history = b"".join(digests[:start]), b"".join(digests[start:])

    def digest_before(self, index: int) -> bytes:
        return self.history[(index - 1) * DIGEST_BYTES : index * DIGEST_BYTES]

    def last_input(self) -> bytes:
        return self.history[-DIGEST_BYTES:] if self.new else self.digest_before(self.reply_at)

    def quoted_reply(self) -> tuple[int | None, Part | None]:
        """The fingerprint of the reply's text, and its first tool call."""
        text, first_call = "", None
        for part in self.reply:
            if part.kind == REPLY:
                text += part.text[:OPENING_CHARS]
            elif first_call is None:
                first_call = part
        return opening_fingerprint(text), first_call

    def results(self) -> list[Part]:
        return [part for part in self.new if part.kind == TOOL_RESULT]


def opening_fingerprint(text: str) -> int | None:
    opening = text.lstrip()[: OPENING_CHARS // 2].rstrip()
    return hash(opening) if opening else None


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
