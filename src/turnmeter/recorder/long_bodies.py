"""Reads a long request without parsing what it has sent before.

An agent sends its tools and its whole history on every call. Hashing those bytes is many times faster than parsing
them, so they are recognised by their hash and cut out of the body, as are the payloads of media.
"""

from functools import partial

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from turnmeter.recorder.heads import Heads
from turnmeter.recorder.prompts import Prompt, prompt_of
from turnmeter.recorder.recent import Recent
from turnmeter.wire import media
from turnmeter.wire.request import ABSENT, Request, as_text
from turnmeter.wire.routes import Route, read_request

MIN_BYTES = 8192

_TOOLS_KEY, _TOOLS_STAND_IN = b'"tools":', b'"turnmeter"'
_OPENING_BYTES = 256
_AFTER_TOOLS_BYTES = 4096  # SDKs put the tools last, but for a few options


class LongBodies:
    def __init__(self) -> None:
        self._heads = Heads()
        self._known_tools: Recent[int, tuple[int, int]] = Recent(256)  # a list's size and hash, by its opening's hash
        self._longest_tools = 0
        self._tools_from_end = 0  # where the last request had them, which the next will too if it is the same agent's

    def read(self, route: Route, whole: bytes) -> tuple[Request, Prompt] | None:
        """None if it must be read the plain way."""
        body = media.shorten(whole)
        view, (tools_at, tools, digest) = memoryview(body), self._find_known_tools(body)
        head = self._heads.find(route.api, body, tools_at)
        pieces = (
            [view[: head.start], view[head.start + head.size : tools_at]] if head and head.size else [view[:tools_at]]
        )
        if tools:
            pieces += memoryview(_TOOLS_STAND_IN), view[tools_at + len(tools) :]
        rest = b"".join(pieces) if len(pieces) > 1 else body

        request = read_request(route, rest)
        if request is None or request.unread:
            return None
        if tools:
            if request.tools != Raw(_TOOLS_STAND_IN):  # they were some other field of that name
                return None
            request.tools, request.tools_digest = tools, digest
        elif len(request.tools) >= _OPENING_BYTES:
            self._learn_tools(request.tools)
        if body is not whole and _lost_text(request):
            return None
        if head is None:
            return request, prompt_of(request.parts)

        prompt = prompt_of(request.parts, head.summary, partial(read_request, route, body) if head.size else None)
        if prompt.asked:
            self._heads.extend(head, body, rest, request.parts, prompt)
        elif head.size:  # the last reply must be read whole, with what it answered
            return None
        return request, prompt

    def _find_known_tools(self, body: bytes) -> tuple[int, Raw, int]:
        """Where they start, and their hash; or the end of the body, and nothing."""
        if not body.startswith(_TOOLS_KEY, found := len(body) - self._tools_from_end):
            found = body.rfind(_TOOLS_KEY, -self._longest_tools - _AFTER_TOOLS_BYTES)
        if found >= 0 and (at := body.find(b"[", found, found + len(_TOOLS_KEY) + 2)) >= 0:
            size, digest = self._known_tools.get(xxh3_64_intdigest(body[at : at + _OPENING_BYTES]), (0, 0))
            if xxh3_64_intdigest(tools := memoryview(body)[at : at + size]) == digest:
                self._tools_from_end = len(body) - found
                return at, Raw(tools), digest
        return len(body), ABSENT, 0

    def _learn_tools(self, tools: Raw) -> None:
        self._longest_tools = max(self._longest_tools, len(tools))
        self._known_tools[xxh3_64_intdigest(memoryview(tools)[:_OPENING_BYTES])] = len(tools), xxh3_64_intdigest(tools)


def _lost_text(request: Request) -> bool:
    """What looked like media was part of a text or of a tool, which must be measured."""
    return any(media.STAND_IN in text for text in (as_text(request.tools), *(part.text for part in request.parts)))
