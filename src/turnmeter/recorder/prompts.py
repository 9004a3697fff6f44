"""A request's messages, as sizes and fingerprints."""

from collections.abc import Callable

from msgspec import Struct
from xxhash import xxh3_64_digest

from turnmeter.wire.reply import OPENING_CHARS
from turnmeter.wire.request import MEDIA, REPLY, SYSTEM, TOOL_CALL, TOOL_RESULT, Part, Request

DIGEST_BYTES = 8


class Summary(Struct, frozen=True, gc=False):
    """What some messages come to, with none of their text."""

    system: bytes  # a digest for each part of the system prompt
    history: bytes  # and for each part after it
    chars: list[int]  # by kind


NOTHING = Summary(b"", b"", [0] * (TOOL_CALL + 1))


def summarise(parts: list[Part], before: Summary = NOTHING) -> Summary:
    """`before` stands for messages that were left out. A system prompt given apart from the messages precedes them."""
    chars, digests = before.chars.copy(), []
    for part in parts:
        text = part.text
        chars[part.kind] += len(text)
        digests.append(xxh3_64_digest(text.encode()))
    start = 0
    while start < len(parts) and parts[start].kind == SYSTEM and not (before.history and parts[start].message):
        start += 1
    return Summary(b"".join(digests[:start]) + before.system, before.history + b"".join(digests[start:]), chars)


class Prompt:
    """A request cut in four: the system prompt, what was asked before, the model's last reply and what is new.

    Its first messages may be known only by their summary. Then `reread` gives the whole request, if that is needed.
    """

    __slots__ = ("_parts", "_reread", "chars", "history", "new", "reply", "reply_at", "system")

    def __init__(
        self, request: Request, before: Summary = NOTHING, reread: Callable[[], Request | None] | None = None
    ) -> None:
        parts = self._parts = request.parts
        self._reread = reread
        whole = summarise(parts, before)
        self.system, self.history, self.chars = whole.system, whole.history, whole.chars
        start, new_at = len(parts) - (len(self.history) - len(before.history)) // DIGEST_BYTES, len(parts)
        while new_at > start and parts[new_at - 1].kind < REPLY:
            new_at -= 1
        reply_at = new_at
        while reply_at > start and parts[reply_at - 1].kind >= REPLY:
            reply_at -= 1
        self.reply, self.new = parts[reply_at:new_at], parts[new_at:]
        self.reply_at = len(before.history) // DIGEST_BYTES + reply_at - start

    @property
    def system_parts(self) -> list[Part]:
        return self._whole()[: len(self.system) // DIGEST_BYTES]

    @property
    def parts(self) -> list[Part]:
        """Those after the system prompt."""
        return self._whole()[len(self.system) // DIGEST_BYTES :]

    def _whole(self) -> list[Part]:
        if self._reread and (request := self._reread()):
            self._parts, self._reread = request.parts, None
        return self._parts

    @property
    def media_count(self) -> int:
        return self.chars[MEDIA] // (2 * DIGEST_BYTES)  # a media part's text is its digest, in hex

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
