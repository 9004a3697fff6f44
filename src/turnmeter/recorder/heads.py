"""The first messages of long conversations, summarised once and then recognised by the hash of their bytes."""

from collections.abc import Iterator

from msgspec import Raw, Struct
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest

from turnmeter.recorder.prompts import DIGEST_BYTES, NOTHING, Prompt, Summary
from turnmeter.recorder.recent import Recent
from turnmeter.wire.request import Part

_LIST_KEYS = {"openai-responses": b'"input":', "gemini": b'"contents":'}
_OPENING_BYTES = 512
_SETTLING_MESSAGES = 5  # the last few still change, as cache markers move on
_MIN_GAIN_MESSAGES = 6
_MAX_PROBES = 256
_MAX_CONVERSATIONS = 1024


class Head(Struct, gc=False):
    """The start of a body's list of messages. It is empty where none of them is known yet."""

    api: str
    start: int
    opening: int  # the hash of its first bytes
    size: int  # in bytes, up to the start of the next message
    digest: int
    summary: Summary


class _Lists(Struct, gc=False):
    messages: list[Raw] = []
    input: list[Raw] = []
    contents: list[Raw] = []


_decode_lists = Decoder(_Lists).decode


class Heads:
    def __init__(self) -> None:
        self._latest_sizes: Recent[int, int] = Recent(_MAX_CONVERSATIONS)  # by opening
        self._sizes: Recent[int, None] = Recent(4 * _MAX_CONVERSATIONS)  # to rule most sizes out without hashing
        self._summaries: Recent[tuple[str, int], Summary] = Recent(_MAX_CONVERSATIONS)  # by API and digest

    def find(self, api: str, body: bytes, end: int) -> Head | None:
        """A known head before `end`. None for messages that are new, since most of those are never sent again."""
        key = _LIST_KEYS.get(api, b'"messages":')
        found = body.find(key, 0, end)
        if found < 0 or not (start := body.find(b"[", found, found + len(key) + 2) + 1):
            return None
        opening = xxh3_64_intdigest(body[start : start + _OPENING_BYTES])
        if (latest_size := self._latest_sizes.get(opening)) is None:
            self._latest_sizes[opening] = 0
            return None
        for size in _likely_sizes(latest_size, body, start, end):
            if opening ^ size in self._sizes:
                digest = xxh3_64_intdigest(memoryview(body)[start : start + size])
                if summary := self._summaries.get((api, digest)):
                    return Head(api, start, opening, size, digest, summary)
        return Head(api, start, opening, 0, 0, NOTHING)

    def extend(self, head: Head, body: bytes, rest: bytes, parts: list[Part], prompt: Prompt) -> None:
        """Remember a longer head, if enough messages have settled. `rest` is the body less `head`, in these parts."""
        asked = parts[-len(prompt.new) - len(prompt.reply) - 1]
        settled = min(asked.message - 1, parts[-1].message - _SETTLING_MESSAGES)
        if settled < _MIN_GAIN_MESSAGES or (gained := _size_of(settled, rest, head.start)) is None:
            return
        apart, later = [part for part in parts if not part.message], [part for part in parts if part.message > settled]
        chars = prompt.chars.copy()
        for part in apart + later:
            chars[part.kind] -= len(part.text)
        if history := prompt.history[: -len(later) * DIGEST_BYTES]:
            size = self._latest_sizes[head.opening] = head.size + gained
            digest = xxh3_64_intdigest(memoryview(body)[head.start : head.start + size])
            self._sizes[head.opening ^ size] = None
            self._summaries.pop((head.api, head.digest), None)
            self._summaries[head.api, digest] = Summary(prompt.system[len(apart) * DIGEST_BYTES :], history, chars)


def _likely_sizes(latest: int, body: bytes, start: int, end: int) -> Iterator[int]:
    """Conversations that share a system prompt open alike. Another one's head ends where some JSON object starts."""
    yield latest
    for _ in range(_MAX_PROBES):
        if (end := body.rfind(b'{"', start, end)) <= start:
            return
        yield end - start


def _size_of(count: int, body: bytes, start: int) -> int | None:
    """The bytes of the first messages, if the list is at `start` and is written on one line, as SDKs write it."""
    try:
        lists = _decode_lists(body)
    except ValueError:
        return None
    messages = lists.messages or lists.input or lists.contents
    if len(messages) <= count or not body.startswith(messages[0], start):
        return None
    separator = 2 if body.startswith(b", ", start + len(messages[0])) else 1
    size = sum(map(len, messages[:count])) + count * separator
    return size if body.startswith(messages[count], start + size) else None
