"""Other libraries' spans as events. Each span is read alone, so that it does not matter how spans were batched.

A trace is a turn. Spans that tell of the same call are all stored, and the views count one.
"""

import re
import time
from functools import lru_cache

import msgspec

from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call, Usage
from turnmeter.events.turns import ToolRun, Turn
from turnmeter.otlp.decoding import Facts, Span
from turnmeter.otlp.names import OPERATIONS, PROVIDER_HOSTS, TOKEN_COUNTS
from turnmeter.wire.reply import tool_name

_KINDS = {operation: kind for kind, operations in OPERATIONS.items() for operation in operations}
_HOSTS = {provider: host for provider, host in PROVIDER_HOSTS.items() if host == host.strip(".")}
_CANCELLATIONS = ("CancelledError", "GeneratorExit", "KeyboardInterrupt")
_DAY_NS = 86_400 * 10**9
_CLOCK_SLACK_MS = 1  # a span and its first token are timed by different clocks

# An allowed attribute may still be filled with a sentence, so each must have the shape of what it stands for.
_WORD = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII)
_MODEL = re.compile(r"[\w.:/=+@-]{1,256}", re.ASCII)
_NAME = re.compile(r"(?=.{1,64}\Z)[\w.:/-]+(?: [\w.:/-]+){0,3}")


class _Parameters(msgspec.Struct):
    model: str


def kind_of(span: Span) -> str | None:
    """The key of OPERATIONS that the span stands for, if any."""
    facts = span.facts
    if facts.get("logfire_kind") == "pending_span":  # announces a span that will follow
        return None
    if facts.get("mcp_method") == "tools/call":
        return "tool_run"
    if "operation" not in facts:  # older conventions name none
        return "call" if "request_model" in facts and "input_tokens" in facts and "agent" not in facts else None
    kind = _KINDS.get(str(facts["operation"]).lower())
    return None if kind == "turn" and span.parent_span_id else kind


def event_of(span: Span, kind: str) -> TurnEvent | None:
    """None if the span lacks its ids or its times."""
    if not (span.trace_id and span.span_id and 0 < span.started_ns <= span.ended_ns < 2**64):
        return None
    facts, duration_ms = span.facts, round((span.ended_ns - span.started_ns) / 1e6, 3)
    error_type = _shaped(_WORD, facts.get("error_type")) or ("error" if span.failed else None)
    event: Turn | ToolRun | Call
    if kind == "turn":
        event = Turn(started_at=0, duration_ms=duration_ms)
    elif kind == "tool_run":
        event = ToolRun(started_at=0, duration_ms=duration_ms, tool=tool_name(_tool(span)))
    else:
        event = _call(facts, kind == "embedding", duration_ms, error_type)
    # With the output in the id, a later snapshot of a span is kept beside an earlier one.
    output_tokens = event.usage.output_tokens if isinstance(event, Call) and event.usage else None
    event.event_id = f"{span.trace_id}-{span.span_id}-{output_tokens or 0}"
    event.run_id, event.started_at = _run_id(span.started_ns // _DAY_NS), span.started_ns // 1000 / 1e6
    event.trace_id, event.span_id, event.parent_span_id = span.trace_id, span.span_id, span.parent_span_id
    event.turn_id, event.inferred, event.error_type = span.trace_id, kind != "turn", error_type
    service = _shaped(_NAME, span.service)
    event.turn_name = None if service is None or service.startswith("unknown_service") else service
    event.agent = _shaped(_NAME, facts.get("agent"))
    event.instrumentor = _shaped(_MODEL, span.instrumentor) or "unknown"
    return event


def _call(facts: Facts, embedding: bool, duration_ms: float, error_type: str | None) -> Call:
    first_token_s = facts.get("first_token_s")
    timed = isinstance(first_token_s, int | float) and 0 <= first_token_s * 1000 <= duration_ms + _CLOCK_SLACK_MS
    return Call(
        started_at=0,
        source="otlp",
        embedding=embedding,
        conversation_id=_shaped(_WORD, facts.get("conversation_id")),
        host=_shaped(_WORD, facts.get("host")) or _HOSTS.get(str(facts.get("provider"))),
        model=_shaped(_MODEL, facts.get("model")) or _shaped(_MODEL, _requested_model(facts)),
        service_tier=_shaped(_WORD, facts.get("service_tier")),
        stream=timed or facts.get("stream") is True,
        status=_count(facts.get("status")),
        outcome="ok" if error_type is None else "cancelled" if error_type.endswith(_CANCELLATIONS) else "error",
        stop_reason=_shaped(_WORD, facts.get("stop_reason")),
        max_output_tokens=_count(facts.get("max_output_tokens")),
        response_id=_shaped(_WORD, facts.get("response_id")),
        duration_ms=duration_ms,
        first_token_ms=round(facts["first_token_s"] * 1000, 1) if timed else None,
        usage=_usage(facts),
    )


def _requested_model(facts: Facts) -> object:
    try:
        return facts.get("request_model") or msgspec.json.decode(str(facts.get("parameters")), type=_Parameters).model
    except (msgspec.DecodeError, RecursionError):
        return None


def _usage(facts: Facts) -> Usage | None:
    """Totals include the cache and the reasoning. A part above its total shows a sender that left it out."""
    sent, made, read, written, reasoned = (_count(facts.get(name)) for name in TOKEN_COUNTS)
    if sent is None and made is None:
        return None
    cached = (read or 0) + (written or 0)
    return Usage(
        input_tokens=sent + cached if sent is not None and cached > sent else sent,
        output_tokens=made + reasoned if made is not None and reasoned and reasoned > made else made,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoned,
    )


def _tool(span: Span) -> str | None:
    """The MCP SDK's client span has its tool in its name alone. No other span's name is read."""
    if "tool" in span.facts or "mcp_method" not in span.facts:
        return _shaped(_WORD, span.facts.get("tool"))
    return span.name.partition("tools/call ")[2]


def _shaped(shape: re.Pattern[str], value: object) -> str | None:
    return value if isinstance(value, str) and shape.fullmatch(value) else None


def _count(value: object) -> int | None:
    if isinstance(value, str) and len(value) < 11 and value.isdecimal():
        value = int(value)
    return int(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**31 else None


@lru_cache(maxsize=8)
def _run_id(day: int) -> str:
    return time.strftime("otlp-%Y%m%d", time.gmtime(day * 86_400))
