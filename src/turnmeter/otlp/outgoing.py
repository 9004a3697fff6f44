"""Events as spans, in OTLP's JSON. Turns, calls and tool runs follow the GenAI conventions."""

from collections.abc import Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from turnmeter.events.base import Event, TurnEvent
from turnmeter.events.calls import Call
from turnmeter.events.turns import ToolRun, Turn
from turnmeter.otlp.names import ATTRIBUTES, COUNTS, OPERATIONS, PROVIDER_HOSTS
from turnmeter.segments import encode_line

Span = dict[str, Any]

SPANS_PER_REQUEST = 1000

_INTERNAL, _CLIENT, _ERROR = 1, 3, 2
_WRITTEN = {fact: names[0] for fact, names in ATTRIBUTES.items()}


def span_of(event: Event, more: Mapping[str, object] | None = None, *, inferred_turns: bool = False) -> Span:
    """`more` is keyed by fact or by attribute. `inferred_turns` says that those get spans too, to be nested under."""
    if not isinstance(event, Call | ToolRun | Turn):
        return _carrier(event, inferred_turns)
    if isinstance(event, Call):
        operation, subject, facts = OPERATIONS["embedding" if event.embedding else "call"][0], event.model, _call(event)
    elif isinstance(event, ToolRun):
        operation, subject, facts = OPERATIONS["tool_run"][0], event.tool, {"tool": event.tool}
    else:
        operation, subject, facts = OPERATIONS["turn"][0], event.turn_name, {"workflow": event.turn_name}
    facts |= {"operation": operation, "agent": event.agent, "error_type": event.error_type}
    facts |= {"turnmeter.run.id": event.run_id, "turnmeter.turn.id": event.turn_id}
    facts |= {f"turnmeter.label.{key}": value for key, value in (event.labels or {}).items()}
    failed = event.outcome == "error" if isinstance(event, Call) else event.error_type is not None
    if failed and not event.error_type:
        facts["error_type"] = str(facts.get("status") or "_OTHER")
    facts["event"] = encode_line(event)[:-1].decode()
    facts |= more or {}
    started_ns = _started_ns(event)
    return {
        **_ids(event, inferred_turns),
        "name": f"{operation} {subject}" if subject else operation,
        "kind": _CLIENT if isinstance(event, Call) else _INTERNAL,
        "startTimeUnixNano": str(started_ns),
        "endTimeUnixNano": str(started_ns + round(max(event.duration_ms or 0, 0) * 1e6)),
        "attributes": _attributes(facts),
        "status": {"code": _ERROR} if failed else {},
    }


def _carrier(event: Event, inferred_turns: bool) -> Span:
    """A span of no length for an event that the conventions have no word for, such as a catalog or a breach."""
    placed = event if isinstance(event, TurnEvent) else TurnEvent(event_id=event.event_id, started_at=0)
    return {
        **_ids(placed, inferred_turns),
        "name": f"turnmeter.{event.__struct_config__.tag}",
        "kind": _INTERNAL,
        "startTimeUnixNano": str(_started_ns(event)),
        "endTimeUnixNano": str(_started_ns(event)),
        "attributes": _attributes({"event": encode_line(event)[:-1].decode()}),
        "status": {},
    }


def _ids(event: TurnEvent, inferred_turns: bool) -> dict[str, str]:
    """They follow from the events, so every process and every export gives a turn the same trace."""
    root_turn_id = event.outer_turn_ids[0] if event.outer_turn_ids else event.turn_id
    return {
        "traceId": event.trace_id or trace_of(root_turn_id or event.event_id),
        "spanId": event.span_id or _span_id(event.turn_id if _is_first_end(event) else event.event_id),
        "parentSpanId": event.parent_span_id or _span_id(_turn_above(event, inferred_turns)),
    }


def trace_of(turn_id: str) -> str:
    """The trace of an outermost turn that was recorded in none."""
    return xxh3_128_hexdigest(turn_id.encode())


def _started_ns(event: Event) -> int:
    return round(event.started_at * 1e6) * 1000


def request_of(spans: list[Span], resource: Mapping[str, object]) -> bytes:
    scope_spans = [{"scope": {"name": "turnmeter"}, "spans": spans}]
    resource_spans = [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": scope_spans}]
    return msgspec.json.encode({"resourceSpans": resource_spans})


def _call(call: Call) -> dict[str, object]:
    provider = next((name for name, host in PROVIDER_HOSTS.items() if host in (call.host or "")), None)
    return {
        "provider": provider or (call.api or "").partition("-")[0] or None,
        "host": call.host,
        "request_model": call.model,  # only one is recorded, and back ends differ in which they read
        "model": call.model,
        "service_tier": call.service_tier,
        "stream": call.stream or None,
        "max_output_tokens": call.max_output_tokens,
        "status": call.status,
        "stop_reason": [call.stop_reason] if call.stop_reason else None,
        "response_id": call.response_id,
        "first_token_s": None if call.first_token_ms is None else call.first_token_ms / 1000,
        # The conventions keep their attribute for an id that the application gave, and ours are inferred.
        "conversation_id" if call.span_id else "turnmeter.conversation.id": call.conversation_id,
        "turnmeter.cause": call.cause,
        "turnmeter.outcome": call.outcome,
        "turnmeter.cache_break": call.cache_break,
        **{name: getattr(call.usage, name, None) for name in COUNTS},
    }


def _is_first_end(event: TurnEvent) -> bool:
    return isinstance(event, Turn) and event.resumes is None


def _turn_above(event: TurnEvent, inferred_turns: bool) -> str | None:
    if event.span_id:  # it keeps the place that its sender gave it
        return None
    if isinstance(event, Turn):
        return event.outer_turn_ids[-1] if event.outer_turn_ids else None
    return event.turn_id if inferred_turns or not event.inferred else None


def _span_id(name: str | None) -> str:
    return xxh3_64_hexdigest(name.encode()) if name else ""


def _attributes(facts: Mapping[str, object]) -> list[dict[str, object]]:
    return [{"key": _WRITTEN.get(key, key), "value": _value(fact)} for key, fact in facts.items() if fact is not None]


def _value(value: object) -> dict[str, object]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"doubleValue": value}
