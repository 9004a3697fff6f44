"""Other libraries' spans as events. Each span is read alone, so that it does not matter how spans were batched.

A trace is a turn. Spans that tell of the same call are all stored, and the views count one.
"""

import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec

from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call, Compaction, Usage
from turnmeter.events.turns import ToolRun, Turn
from turnmeter.otlp.decoding import Facts, Span
from turnmeter.otlp.names import COUNTS, OPERATIONS, PROVIDER_HOSTS, SPAN_NAMES
from turnmeter.prices.rates import LOCAL
from turnmeter.wire.anthropic import UNBILLED_REFUSALS
from turnmeter.wire.counts import reconcile, total
from turnmeter.wire.reply import stop_reason_of, tool_name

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
    if span.name in SPAN_NAMES:
        kind = SPAN_NAMES[span.name]
    elif facts.get("mcp_method") == "tools/call" or "own_tool" in facts:
        kind = "tool_run"
    elif "operation" in facts:
        kind = _KINDS.get(str(facts["operation"]).lower())
    else:  # older conventions name none
        counted = "input_tokens" in facts or "bare_input_tokens" in facts
        named = "request_model" in facts or "codex_total_tokens" in facts
        kind = "call" if counted and named and "agent" not in facts else None
    return None if kind == "turn" and span.parent_span_id else kind


def with_models(batch: Iterable[Span]) -> Iterator[Span]:
    """Codex names the model only on the spans around a response. They end just after it, so its batch has them."""
    around: dict[str | None, list[Span]] = {}
    nameless = []
    for span in batch:
        if "bare_model" in span.facts:
            around.setdefault(span.trace_id, []).append(span)
        elif "codex_total_tokens" in span.facts:
            nameless.append(span)
            continue
        yield span
    for span in nameless:
        earlier = (each for each in around.get(span.trace_id, ()) if each.started_ns <= span.started_ns)
        if nearest := max(earlier, key=lambda each: (each.ended_ns >= span.ended_ns, each.started_ns), default=None):
            span.facts["bare_model"] = nearest.facts["bare_model"]
        yield span


def event_of(span: Span, kind: str) -> TurnEvent | None:
    """None if the span lacks its ids or its times."""
    if not (span.trace_id and span.span_id and 0 < span.started_ns <= span.ended_ns < 2**64):
        return None
    facts, duration_ms = span.facts, round((span.ended_ns - span.started_ns) / 1e6, 3)
    failed = span.failed or facts.get("success") is False
    error_type = _shaped(_WORD, facts.get("error_type")) or ("error" if failed else None)
    event: Turn | ToolRun | Call
    if kind == "turn":
        event = Turn(started_at=0, duration_ms=duration_ms)
    elif kind == "tool_run":
        event = ToolRun(started_at=0, duration_ms=duration_ms, tool=tool_name(_tool(span)))
    else:
        event = _call(span, kind == "embedding", duration_ms, error_type)
        error_type = event.error_type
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


def _call(span: Span, embedding: bool, duration_ms: float, error_type: str | None) -> Call:
    facts, first_token_s = span.facts, _amount(span.facts.get("first_token_s"))
    first_token_ms = _amount(facts.get("first_token_ms")) if first_token_s is None else first_token_s * 1000
    if first_token_ms is not None:
        first_token_ms = round(first_token_ms, 1) if first_token_ms <= duration_ms + _CLOCK_SLACK_MS else None
    stop_reason = _shaped(_WORD, facts.get("stop_reason"))
    error_type = error_type or (stop_reason_of(stop_reason)[1] if stop_reason else None)
    provider = str(facts.get("provider"))
    tier = "fast" if facts.get("speed") == "fast" else _shaped(_WORD, facts.get("service_tier"))
    call = Call(
        started_at=0,
        source="otlp",
        embedding=embedding,
        conversation_id=_shaped(_WORD, facts.get("conversation_id")),
        host=_shaped(_WORD, facts.get("host")) or _HOSTS.get(provider),
        model=_shaped(_MODEL, facts.get("model")) or _shaped(_MODEL, _requested_model(facts)),
        service_tier=LOCAL if provider.startswith("ollama") else tier,
        stream=first_token_ms is not None or facts.get("stream") is True,
        status=_count(facts.get("status")),
        outcome="ok" if error_type is None else "cancelled" if error_type.endswith(_CANCELLATIONS) else "error",
        error_type=error_type,
        stop_reason=stop_reason,
        max_output_tokens=_count(facts.get("max_output_tokens")),
        response_id=_shaped(_WORD, facts.get("response_id")),
        duration_ms=duration_ms,
        first_token_ms=first_token_ms,
        usage=_usage(span),
        reported_cost_usd=_amount(facts.get("cost_usd")) or None,  # senders write 0 for a model that they cannot price
    )
    read, wrote = _count(facts.get("compaction_input_tokens")), _count(facts.get("compaction_output_tokens"))
    if read and (usage := call.usage):  # Anthropic's counts leave it out
        call.compaction, call.context_tokens = Compaction(input_tokens=read, output_tokens=wrote), usage.input_tokens
        usage.input_tokens, usage.output_tokens = total(usage.input_tokens, read), total(usage.output_tokens, wrote)
    if facts.get("refusal", "") in UNBILLED_REFUSALS and call.usage and call.usage.output_tokens == 0:
        call.usage_by_model = (Usage(input_tokens=0, output_tokens=0),)
    return call


def _requested_model(facts: Facts) -> object:
    try:
        named = facts.get("request_model") or facts.get("bare_model")
        return named or msgspec.json.decode(str(facts.get("parameters")), type=_Parameters).model
    except (msgspec.DecodeError, RecursionError):
        return None


def _usage(span: Span) -> Usage | None:
    facts, usage = span.facts, Usage()
    for name in facts.keys() & COUNTS.keys():
        setattr(usage, name, _count(facts[name]))
    if usage.input_tokens is None and (bare := _count(facts.get("bare_input_tokens"))) is not None:
        cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
        # Claude Code passes on Anthropic's own count, which leaves out the cache.
        usage.input_tokens = bare + cached if span.name.startswith("claude_code.") else bare
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    return reconcile(usage, _count(facts.get("total_tokens")))


def _tool(span: Span) -> str | None:
    """The MCP SDK's client span has its tool in its name alone. No other span's name is kept."""
    if (named := span.facts.get("tool") or span.facts.get("own_tool")) or "mcp_method" not in span.facts:
        return _shaped(_WORD, named)
    return span.name.partition("tools/call ")[2]


def _shaped(shape: re.Pattern[str], value: object) -> str | None:
    return value if isinstance(value, str) and shape.fullmatch(value) else None


def _count(value: object) -> int | None:
    if isinstance(value, str) and len(value) < 11 and value.isdecimal():
        value = int(value)
    return int(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**31 else None


def _amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e9 else None


@lru_cache(maxsize=8)
def _run_id(day: int) -> str:
    return time.strftime("otlp-%Y%m%d", time.gmtime(day * 86_400))
