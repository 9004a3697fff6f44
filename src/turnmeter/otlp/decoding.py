"""An OTLP trace request, in JSON or protobuf, as spans that hold only allowed attributes."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from turnmeter.errors import TurnmeterError
from turnmeter.otlp.names import ATTRIBUTES, SPAN_NAMES

# A collector's batches are a few megabytes, or tens with prompts in them.
LARGEST_REQUEST = 64 * 2**20

Facts = dict[str, Any]  # by the keys of ATTRIBUTES; a value is of whatever type the sender chose

_FACTS = {name: (fact, rank) for fact, names in ATTRIBUTES.items() for rank, name in enumerate(names)}
_FAILED = (2, "STATUS_CODE_ERROR")
_OLDER_KEYS = {
    "batches": "resourceSpans",
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibrary": "scope",
}
_FIRST_TOKEN = "First Token Stream Event"  # OpenInference has no attribute for it


class Span(NamedTuple):
    trace_id: str | None  # in lower-case hex; None if absent or malformed
    span_id: str | None
    parent_span_id: str | None
    name: str  # may be the user's text
    started_ns: int
    ended_ns: int
    failed: bool
    facts: Facts
    instrumentor: str
    service: object


class _Message(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Has the field names of its counterpart in `protobuf`, so that one walk reads both."""


class _Array(_Message, frozen=True):
    values: "tuple[_Value, ...]" = ()


class _Value(_Message, frozen=True):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: _Array | None = None


class _KeyValue(_Message, frozen=True):
    key: str = ""
    value: _Value | None = None


class _Named(_Message, frozen=True):
    """A resource, a scope or a span's event."""

    name: str = ""
    attributes: tuple[_KeyValue, ...] = ()
    time_unix_nano: int = 0


class _Status(_Message, frozen=True):
    code: int | str = 0


class _Span(_Named, frozen=True):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: tuple[_Named, ...] = ()
    status: _Status = _Status()


class _ScopeSpans(_Message, frozen=True):
    scope: _Named = _Named()
    spans: tuple[_Span, ...] = ()


class _ResourceSpans(_Message, frozen=True):
    resource: _Named = _Named()
    scope_spans: tuple[_ScopeSpans, ...] = ()


class _Request(_Message, frozen=True):
    resource_spans: tuple[_ResourceSpans, ...] = ()


_decode = msgspec.json.Decoder(_Request, strict=False).decode


def from_json(body: bytes) -> Iterator[Span]:
    try:
        with suppress(msgspec.DecodeError, UnicodeError):
            request = _decode(body)
            if request.resource_spans and all(each.scope_spans for each in request.resource_spans):
                return _spans(request, _json_value)
        return _spans(_decode(_mended(body)), _json_value)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise TurnmeterError("This is not an OTLP trace request in JSON.") from None


def _mended(body: bytes) -> bytes:
    """A sender's length limit may cut a text inside a character, and null may stand for any field's default.

    Tempo spells the outer keys as older versions of OTLP did, or wraps the request, and protobuf allows snake case.
    """
    request = json.loads(
        body.decode(errors="replace"),
        object_pairs_hook=lambda pairs: {_respelt(key): value for key, value in pairs if value is not None},
    )
    if isinstance(request, dict):
        request = request.get("trace", request)
    return json.dumps(request, ensure_ascii=False).encode(errors="replace")


@lru_cache(maxsize=256)
def _respelt(key: str) -> str:
    key = re.sub("_([a-z])", lambda match: match[1].upper(), key)
    return _OLDER_KEYS.get(key, key)


def from_protobuf(body: bytes) -> Iterator[Span]:
    from turnmeter.otlp import protobuf

    try:
        return _spans(protobuf.Request.FromString(body), _protobuf_value)
    except protobuf.DecodeError:
        raise TurnmeterError("This is not an OTLP trace request in protobuf.") from None


def _spans(request: Any, value_of: Callable[[Any], object]) -> Iterator[Span]:
    for resource in request.resource_spans:
        service = _facts(resource.resource.attributes, value_of).get("service")
        for scope in resource.scope_spans:
            instrumentor = scope.scope.name
            for span in scope.spans:
                facts, started_ns = _facts(span.attributes, value_of), span.start_time_unix_nano
                if not facts and span.name not in SPAN_NAMES:
                    continue
                failed = span.status.code in _FAILED
                for event in span.events:
                    if event.name == _FIRST_TOKEN and 0 <= event.time_unix_nano - started_ns < 2**63:
                        facts.setdefault("first_token_s", (event.time_unix_nano - started_ns) / 1e9)
                    elif failed and event.name == "exception":
                        facts.setdefault("error_type", _facts(event.attributes, value_of).get("error_type"))
                ids = _id(span.trace_id, 16), _id(span.span_id, 8), _id(span.parent_span_id, 8)
                yield Span(*ids, span.name, started_ns, span.end_time_unix_nano, failed, facts, instrumentor, service)


def _facts(attributes: Iterable[Any], value_of: Callable[[Any], object]) -> Facts:
    facts: Facts = {}
    ranks: dict[str, int] = {}
    for attribute in attributes:
        if known := _FACTS.get(attribute.key):
            fact, rank = known
            if rank <= ranks.get(fact, rank):
                facts[fact], ranks[fact] = value_of(attribute.value), rank
    return facts


def _json_value(value: _Value | None) -> object:
    """Of an array, the first item: the only one that we read is a stop reason for each choice."""
    if value is None:
        return None
    if value.array_value and value.array_value.values:
        value = value.array_value.values[0]
    for scalar in (value.string_value, value.int_value, value.double_value):
        if scalar is not None:
            return scalar
    return value.bool_value


def _protobuf_value(value: Any) -> object:
    for field, held in value.ListFields():
        return next(map(_protobuf_value, held.values), None) if field.name == "array_value" else held
    return None


def _id(given: bytes | str | None, size: int) -> str | None:
    """OTLP's JSON has ids in hex, but protobuf's own conversion to JSON puts them in base64."""
    if isinstance(given, str):
        try:
            given = bytes.fromhex(given) if len(given) == 2 * size else base64.b64decode(given, validate=True)
        except ValueError:
            return None
    return given.hex() if given and len(given) == size and any(given) else None
