"""Reads a long conversation without parsing again the messages that it has sent before.

An agent sends its whole history on every call. Hashing those bytes is twenty times faster than parsing them, so the
head of the list of messages is summarised once, recognised by its hash, and cut out of later bodies.
"""

from functools import partial
from typing import NamedTuple

from msgspec import Raw, Struct
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest

from turnmeter.recorder.prompts import DIGEST_BYTES, NOTHING, Prompt, Summary, summarise
from turnmeter.wire.request import Request
from turnmeter.wire.routes import Route, read_request

MIN_BODY_BYTES = 8192
_LIST_KEYS = {"openai-responses": b'"input":', "gemini": b'"contents":'}
_OPENING_BYTES, _ENDING_BYTES = 512, 64
_SETTLING_MESSAGES = 4  # the last few still change, as cache markers move on
_MIN_GAIN_MESSAGES = 4
_MAX_HEADS = 1024


class _Head(NamedTuple):
    size: int  # in bytes, up to the start of the next message
    ending: int  # the hash of its last bytes, which rules out most heads at once
    whole: int
    summary: Summary


class _Lists(Struct, gc=False):
    messages: list[Raw] = []
    input: list[Raw] = []
    contents: list[Raw] = []


_decode_lists = Decoder(_Lists).decode
_heads: dict[tuple[str, int], list[_Head]] = {}  # by API and opening bytes
_count = 0


def read_prompt(route: Route, body: bytes | None) -> tuple[Request, Prompt] | None:
    """None if this is no model call."""
    if body and len(body) >= MIN_BODY_BYTES and (start := _list_start(route, body)):
        opening = route.api, xxh3_64_intdigest(body[start : start + _OPENING_BYTES])
        if (heads := _heads.get(opening)) is None:  # a request that is sent only once is not worth summarising
            _make_room()
            _heads[opening] = []
        elif found := _read_after_head(route, body, start, heads):
            return found
    request = read_request(route, body)
    return (request, Prompt(request)) if request else None


def _list_start(route: Route, body: bytes) -> int | None:
    key = _LIST_KEYS.get(route.api, b'"messages":')
    after = body.find(key) + len(key)
    bracket = body.find(b"[", after, after + 2)
    return bracket + 1 if after >= len(key) and bracket >= 0 else None


def _read_after_head(route: Route, body: bytes, start: int, heads: list[_Head]) -> tuple[Request, Prompt] | None:
    messages = memoryview(body)[start:]
    head = next((each for each in heads[::-1] if _begins_with(messages, each)), None)
    before, rest = (head.summary, body[:start] + messages[head.size :]) if head else (NOTHING, body)
    request = read_request(route, rest)
    if request is None or request.unread:
        return None
    prompt = Prompt(request, before, partial(read_request, route, body) if head else None)
    if not prompt.reply or prompt.reply_at <= len(before.history) // DIGEST_BYTES:
        return None if head else (request, prompt)  # the last reply must be read whole, with what it answered
    last_asked = request.parts[-len(prompt.new) - len(prompt.reply) - 1]
    settled = min(last_asked.message - 1, request.parts[-1].message - _SETTLING_MESSAGES)
    if settled >= _MIN_GAIN_MESSAGES and (gained := _size_of(settled, rest, start)):
        summary = summarise([part for part in request.parts if 0 < part.message <= settled], before)
        if summary.history:
            size = (head.size if head else 0) + gained
            _make_room(replaces=head is not None)
            longer = _Head(size, _ending(messages, size), xxh3_64_intdigest(messages[:size]), summary)
            heads[:] = [*(each for each in heads if each is not head), longer]
    return request, prompt


def _ending(messages: memoryview, size: int) -> int:
    return xxh3_64_intdigest(messages[max(size - _ENDING_BYTES, 0) : size])


def _begins_with(messages: memoryview, head: _Head) -> bool:
    return _ending(messages, head.size) == head.ending and xxh3_64_intdigest(messages[: head.size]) == head.whole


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


def _make_room(replaces: bool = False) -> None:
    global _count
    _count += not replaces
    if _count > _MAX_HEADS:
        _heads.clear()
        _count = 0
