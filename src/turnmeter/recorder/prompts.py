"""A request's messages, as sizes and fingerprints."""

from collections.abc import Callable

from msgspec import Struct
from xxhash import xxh3_64_digest

from turnmeter.wire.reply import OPENING_CHARS
from turnmeter.wire.request import MEDIA, REPLY, SYSTEM, TOOL_CALL, TOOL_RESULT, USER, Part, Request

DIGEST_BYTES = 8
DIGEST_ENCODING = "utf-16"  # twice as quick to produce as UTF-8, for text that is not ASCII


class Summary(Struct, gc=False):
    """What some messages come to, with none of their text."""

    system: bytes  # a digest for each part of the system prompt
    history: bytes  # and for each part after it
    chars: list[int]  # by kind


NOTHING = Summary(b"", b"", [0] * (TOOL_CALL + 1))


class Prompt(Summary, gc=False):
    """A request cut in four: the system prompt, what was asked before, the model's last reply and what is new."""

    reply: list[Part]
    new: list[Part]
    new_input_chars: int
    asked: bytes  # the digest of the last part before the reply
    _parts: list[Part]
    _reread: Callable[[], Request | None] | None

    @property
    def parts(self) -> list[Part]:
        """All of them, the system prompt's included. This parses any that were skipped."""
        if self._reread and (request := self._reread()):
            self._parts, self._reread = request.parts, None
        return self._parts

    @property
    def system_parts(self) -> list[Part]:
        return self.parts[: len(self.system) // DIGEST_BYTES]

    def quoted_reply(self) -> tuple[str, Part | None]:
        """The opening of the reply's text, and its first tool call."""
        text, first_call = "", None
        for part in self.reply:
            if part.kind == REPLY:
                text += part.text[:OPENING_CHARS]
            elif first_call is None:
                first_call = part
        return opening_of(text), first_call

    def results(self) -> list[Part]:
        return [part for part in self.new if part.kind == TOOL_RESULT]


def prompt_of(
    parts: list[Part], skipped: Summary = NOTHING, reread: Callable[[], Request | None] | None = None
) -> Prompt:
    """`skipped` stands for the first messages, if they were left out. Then `reread` gives the whole request."""
    chars, digests = skipped.chars.copy(), []
    start = reply_at = new_at = new_input_chars = 0
    for at, part in enumerate(parts):
        kind, text = part.kind, part.text
        chars[kind] += len(text)
        digests.append(xxh3_64_digest(text.encode(DIGEST_ENCODING)))
        if kind == USER:
            new_input_chars += len(text)
        elif kind >= REPLY:
            if new_at < at:
                reply_at = at
            new_at, new_input_chars = at + 1, 0
        elif kind == SYSTEM and start == at and not (skipped.history and part.message):
            start = reply_at = new_at = at + 1
    system, history = b"".join(digests[:start]) + skipped.system, skipped.history + b"".join(digests[start:])
    asked = digests[reply_at - 1] if reply_at > start else b""
    return Prompt(system, history, chars, parts[reply_at:new_at], parts[new_at:], new_input_chars, asked, parts, reread)


def text_chars(parts: list[Part]) -> list[int]:
    return [0 if part.kind == MEDIA else len(part.text) for part in parts]


def digest(text: str) -> bytes:
    return xxh3_64_digest(text.encode(DIGEST_ENCODING))


def opening_of(reply: str) -> str:
    return reply.lstrip()[: OPENING_CHARS // 2].rstrip()
