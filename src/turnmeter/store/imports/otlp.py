"""OTLP traces: a request in JSON or protobuf, or a collector's file of many."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from gzip import GzipFile
from io import BufferedIOBase, BufferedReader

from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.events.lines import decode_line
from turnmeter.otlp import decoding, incoming
from turnmeter.otlp.decoding import LARGEST_REQUEST, Span

_HEAD_BYTES = 8192
_JSON = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\{\s*(?:"trace"\s*:\s*\{\s*)?(?:"resource_?(?i:spans|logs|metrics)"|"batches"\s*:\s*\[)'
)
# A request, perhaps behind its length, with an attribute of the standard ones.
_PROTOBUF = re.compile(rb"(?:[\0-\4]...)?\n.*?\n[\x0c-\x1f](?:service|telemetry|gen_ai|llm)\.[a-z._]+\x12", re.DOTALL)


def recognises(head: bytes) -> bool:
    return bool(_JSON.match(head) or _PROTOBUF.match(head, endpos=_HEAD_BYTES))


def events(file: BufferedReader | GzipFile) -> Iterator[Event | None]:
    if _JSON.match(head := file.peek(_HEAD_BYTES)):
        return _in_requests(_json_requests(file), decoding.from_json)
    return _in_requests(_protobuf_requests(file, framed=head[:1] != b"\n"), decoding.from_protobuf)


def in_spans(spans: Iterable[Span]) -> Iterator[Event | None]:
    """None stands for a span that is ours to read, and damaged. Spans about other things are passed over."""
    for span in incoming.with_models(spans):
        if (line := span.facts.get("event")) == "":
            continue
        if isinstance(line, str) and (own := decode_line(line.encode())):
            yield own
        elif kind := incoming.kind_of(span):
            yield incoming.event_of(span, kind)


def _in_requests(requests: Iterable[bytes], decode: Callable[[bytes], Iterator[Span]]) -> Iterator[Event | None]:
    for request in requests:
        try:
            yield from in_spans(decode(request))
        except TurnmeterError:
            yield None


def _json_requests(file: BufferedIOBase) -> Iterator[bytes]:
    """A request starts at the left margin, whether it takes one line or many."""
    request = bytearray()
    while line := file.readline(LARGEST_REQUEST + 1).removeprefix(codecs.BOM_UTF8):
        if _opens_request(line) and request.strip():
            yield bytes(request)
            request.clear()
        request += line
        _check_size(len(request))
    yield bytes(request)


def _opens_request(line: bytes) -> bool:
    return line.startswith(b"{") and (line[:4].strip() == b"{" or _JSON.match(line) is not None)


def _protobuf_requests(file: BufferedIOBase, framed: bool) -> Iterator[bytes]:
    """A collector puts four bytes of length before each request."""
    if not framed:
        _check_size(len(request := file.read(LARGEST_REQUEST + 1)))
        yield request
    while length := file.read(4):
        _check_size(size := int.from_bytes(length))
        if len(request := file.read(size)) < size:
            raise EOFError
        yield request


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        raise TurnmeterError(f"An OTLP request is over {LARGEST_REQUEST >> 20} MiB. Write it as smaller batches.")
