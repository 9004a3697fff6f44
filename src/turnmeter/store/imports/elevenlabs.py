"""ElevenLabs conversations, as its API or its webhooks give them. Of their text, only sizes are kept."""

import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Annotated, Any, Protocol
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.events.calls import Call, ToolResult, Usage
from turnmeter.events.turns import ToolRun
from turnmeter.events.voice import VoiceLatency
from turnmeter.recorder.tool_results import is_stock_phrase
from turnmeter.wire.counts import summed, total
from turnmeter.wire.reply import identifier, tool_name

MAX_BYTES = 512 * 2**20
_UNFINISHED = ("initiated", "in-progress", "processing")
_MARK = re.compile(
    r'"(start_?time_?unix_?secs|time_?in_?call_?secs|conversation_?initiation_?client_?data|call_?successful)"\s*:',
    re.IGNORECASE,
)
_NEXT_DOCUMENT = re.compile(r"[^\s\ufeff]")
_PATH = "/v1/convai/conversations"


Seconds = Annotated[float, Meta(ge=0, lt=2**33)]


class Api(Protocol):
    def get(self, path: str) -> dict[str, Any]: ...

    def items(self, path: str, key: str, **query: Any) -> Iterator[dict[str, Any]]: ...


class _Tokens(Struct):
    tokens: Annotated[int, Meta(ge=0, lt=2**40)] | None = None
    price: Annotated[float, Meta(ge=0, lt=2**40)] | None = None


class _ModelUsage(Struct):
    input: _Tokens | None = None
    input_cache_read: _Tokens | None = None
    input_cache_write: _Tokens | None = None
    output_total: _Tokens | None = None
    output_total_reasoning_portion: _Tokens | None = None


class _LlmUsage(Struct):
    model_usage: dict[str, _ModelUsage] | None = None


class _Tool(Struct):
    """A tool's call or its result."""

    tool_name: str
    request_id: str | None = None
    params_as_json: str | None = None
    result_value: str | None = None
    is_error: bool | None = None
    tool_has_been_called: bool | None = None
    tool_latency_secs: Seconds | None = None


class _Agent(Struct):
    agent_id: str | None = None
    version_id: str | None = None


class _Entry(Struct):
    role: str
    time_in_call_secs: Seconds | None = None
    message: str | None = None
    agent_metadata: _Agent | None = None
    producing_llm: str | None = None
    llm_usage: _LlmUsage | None = None
    conversation_turn_metrics: dict[str, Any] | None = None
    tool_calls: list[_Tool] | None = None
    tool_results: list[_Tool] | None = None

    def elapsed_ms(self, name: str) -> float | None:
        metrics = self.conversation_turn_metrics or {}
        inner = metrics.get("metrics")
        record = (inner if isinstance(inner, dict) else metrics).get(name)
        seconds = record.get("elapsed_time") if isinstance(record, dict) else None
        return None if seconds is None else round(msgspec.convert(seconds, Seconds, strict=False) * 1000, 1)


class _Generations(Struct):
    initiated_generation: _LlmUsage | None = None


class _Charging(Struct):
    llm_usage: _Generations | None = None
    llm_price: Annotated[float, Meta(ge=0, lt=2**40)] | None = None


class _Metadata(Struct):
    start_time_unix_secs: Seconds
    conversation_initiation_source: str | None = None
    charging: _Charging | None = None


class _Conversation(Struct):
    conversation_id: str
    agent_id: str
    metadata: _Metadata
    transcript: list[_Entry]
    status: str | None = None
    version_id: str | None = None


# The JavaScript SDK writes the same keys in camel case.
_RECORDS = _Tokens, _ModelUsage, _LlmUsage, _Tool, _Agent, _Entry, _Generations, _Charging, _Metadata, _Conversation
_KEYS = ["elapsed_time", *(name for record in _RECORDS for name in record.__struct_fields__)]
_SNAKE = {re.sub("_(.)", lambda match: match[1].upper(), name): name for name in _KEYS}
_parse = json.JSONDecoder(object_pairs_hook=lambda pairs: {_SNAKE.get(k, k): v for k, v in pairs}).raw_decode


def recognises(head: bytes) -> bool:
    text = head.decode(json.detect_encoding(head), "replace")
    return text.lstrip().startswith(tuple("{[/#`")) and '"turnmeter"' not in text and _MARK.search(text) is not None


def events(file: BufferedIOBase) -> Iterator[Event | None]:
    conversations = [each for document in _documents(file) for each in _conversations(document)]
    if all(isinstance(each, dict) and "transcript" not in each for each in conversations):
        raise TurnmeterError(
            "This lists conversations without their transcripts. Save each from"
            " /v1/convai/conversations/ID, or run: turnmeter import elevenlabs:AGENT_ID"
        )
    finished = [each for each in conversations if not (isinstance(each, dict) and each.get("status") in _UNFINISHED)]
    if not finished:
        raise TurnmeterError("This holds no finished conversation. Save it again once its status is done.")
    for conversation in finished:
        yield from _conversation_events(conversation)


def agent_events(api: Api, agent_id: str) -> Iterator[Event | None]:
    """Every finished conversation of one agent or, with no id, of the whole workspace."""
    for listed in api.items(_PATH, "conversations", agent_id=agent_id or None):
        if listed.get("status") not in _UNFINISHED:
            yield from _conversation_events(api.get(f"{_PATH}/{quote(str(listed.get('conversation_id')), safe='')}"))


def _documents(file: BufferedIOBase) -> Iterator[Any]:
    """One JSON value, or several in a row."""
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise TurnmeterError(f"This is larger than the limit of {MAX_BYTES // 2**20} MiB. Split it.")
    text, position = data.decode(json.detect_encoding(data), "replace"), 0
    while start := _NEXT_DOCUMENT.search(text, position):
        try:
            document, position = _parse(text, start.start())
        except (ValueError, RecursionError) as error:
            raise TurnmeterError(f"This is not valid JSON: {error}") from None
        yield document


def _conversations(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("conversations") or document.get("data") or document
    found = document if isinstance(document, list) else [document]
    return [each.get("data", each) if isinstance(each, dict) else each for each in found]


def _conversation_events(document: Any) -> list[Event | None]:
    """A damaged conversation gives one None, and none of its events."""
    try:
        return [*_events(msgspec.convert(document, _Conversation, strict=False))]
    except (msgspec.ValidationError, UnicodeError):
        return [None]


def _events(conversation: _Conversation) -> list[Event]:
    key = xxh3_64_hexdigest(conversation.conversation_id.encode())
    client = identifier(conversation.metadata.conversation_initiation_source)
    made: list[Event] = []
    asked: dict[str | None, _Tool] = {}
    results: list[ToolResult] = []
    last: Call | None = None  # in this turn
    model: str | None = None  # an answer with no usage names none
    unanswered: list[_Entry] | None = None  # the entries since the caller spoke, until one is heard
    turn = 0
    for number, entry in enumerate(conversation.transcript):
        if entry.role == "user" and not entry.tool_results:
            turn, last, results, unanswered = number + 1, None, [], []
            continue
        speaker = entry.agent_metadata or _Agent()
        agent = identifier(speaker.agent_id or conversation.agent_id)
        version = identifier(speaker.version_id or conversation.version_id)
        shared: dict[str, Any] = {
            "run_id": "-".join(filter(None, [agent or "elevenlabs", version])),
            # The transcript counts whole seconds, so milliseconds are added to keep its order.
            "started_at": conversation.metadata.start_time_unix_secs + (entry.time_in_call_secs or 0) + number / 1000,
            "turn_id": xxh3_64_hexdigest(f"{key}-{turn}".encode()),
            "inferred": True,
            "agent": agent,
            "labels": {name: value for name, value in (("client", client), ("version", version)) if value} or None,
        }
        call = _call(entry, event_id=f"{key}-{number}", conversation_id=key, **shared)
        if call.usage or call.first_token_ms is not None or (call.tool_calls and (last is None or results)):
            call.cause, call.tool_results = "tool_result" if results else "first", tuple(results)
            model = call.model = call.model or model
            made.append(last := call)
            results = []
        elif last:  # the speech and the tool calls of one answer may be two entries
            last.tool_calls += call.tool_calls
        asked |= {tool.request_id: tool for tool in entry.tool_calls or ()}
        for index, tool in enumerate(entry.tool_results or ()):
            text = tool.result_value or ""
            stock = is_stock_phrase(text)
            results.append(ToolResult(tool=tool_name(tool.tool_name), chars=len(text), stock=stock))
            if tool.tool_has_been_called is not False:
                request = asked.get(tool.request_id)
                made.append(_run(tool, request, stock, event_id=f"{key}-{number}-{index}", **shared))
        if unanswered is not None:
            unanswered.append(entry)
            if latency := _latency(unanswered, event_id=f"{key}-{number}-voice", **shared):
                made.append(latency)
                unanswered = None
    calls = [event for event in made if isinstance(event, Call)]
    if calls and (dropped := _dropped_generations(conversation.metadata, calls, f"{key}-dropped")):
        made.append(dropped)
    return made


def _latency(entries: list[_Entry], **shared: Any) -> VoiceLatency | None:
    """The total is ElevenLabs' own. A model that began during the silence gets only what the other stages leave."""
    *silent, spoken = entries
    if (whole_ms := spoken.elapsed_ms("convai_ttf_audio_since_silence")) is None:
        return None
    silences = (entry.elapsed_ms("convai_turn_silence_before_initiation") for entry in entries)
    runs = ([1000 * (tool.tool_latency_secs or 0) for tool in entry.tool_results or ()] for entry in silent)
    asking = (entry.elapsed_ms("convai_llm_tool_request_generation_latency") for entry in silent)
    answering = spoken.elapsed_ms("convai_llm_service_ttf_sentence") or spoken.elapsed_ms("convai_llm_service_ttfb")
    stages = {
        "end_of_turn_ms": next(filter(None, silences), None),
        "synthesis_ms": spoken.elapsed_ms("convai_tts_service_ttfb"),
        "tools_ms": sum(max(side_by_side, default=0) for side_by_side in runs),
        "model_ms": sum(filter(None, [*asking, answering])),
    }
    latency, left_ms = VoiceLatency(duration_ms=whole_ms, **shared), whole_ms
    for stage, ms in stages.items():
        if ms:
            setattr(latency, stage, round(min(ms, left_ms), 1))
            left_ms = max(left_ms - ms, 0)
    return latency


def _dropped_generations(metadata: _Metadata, calls: list[Call], event_id: str) -> Call | None:
    """Every generation that was begun is billed, but the transcript has only those that were kept.

    The rest are known only as a sum, so they are one cancelled call in no turn. Source: `llm_price` in
    elevenlabs/types/conversation_charging_common_model.py, and llm_category_usage.py beside it.
    """
    charging = metadata.charging or _Charging()
    rest = _call(
        _Entry("agent", llm_usage=(charging.llm_usage or _Generations()).initiated_generation),
        **{name: getattr(calls[-1], name) for name in ("run_id", "started_at", "conversation_id", "agent", "labels")},
    )
    rest.event_id, rest.outcome, rest.usage_by_model = event_id, "cancelled", ()
    if rest.usage:
        for name in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"):
            kept = sum(getattr(call.usage, name) or 0 for call in calls if call.usage)
            setattr(rest.usage, name, max((getattr(rest.usage, name) or 0) - kept, 0))
    billed_usd = charging.llm_price or rest.reported_cost_usd
    kept_usd = [call.reported_cost_usd for call in calls if call.usage]
    rest.reported_cost_usd = None
    if billed_usd and None not in kept_usd:
        rest.reported_cost_usd = max(round(billed_usd - sum(filter(None, kept_usd)), 9), 0)
    has_tokens = rest.usage and (rest.usage.input_tokens or rest.usage.output_tokens)
    return rest if has_tokens or rest.reported_cost_usd else None


def _call(entry: _Entry, **shared: Any) -> Call:
    billed = (entry.llm_usage and entry.llm_usage.model_usage) or {}
    usages = tuple(_usage(model, counts) for model, counts in billed.items())
    by_model = ((m.input, m.input_cache_read, m.input_cache_write, m.output_total) for m in billed.values())
    prices = [part.price for parts in by_model for part in parts if part and part.tokens]
    durations = map(
        entry.elapsed_ms, ("convai_llm_service_tt_last_sentence", "convai_llm_tool_request_generation_latency")
    )
    return Call(
        source="elevenlabs",
        model=_model(entry.producing_llm) or next((usage.model for usage in usages), None),
        stream=True,
        first_token_ms=entry.elapsed_ms("convai_llm_service_ttfb"),
        duration_ms=max(filter(None, durations), default=None),
        usage=summed([*usages]) if usages else None,
        usage_by_model=usages if len(usages) > 1 else (),
        reported_cost_usd=None if None in prices else sum(filter(None, prices)) or None,
        tool_calls=tuple(tool_name(tool.tool_name) for tool in entry.tool_calls or ()),
        reply_chars=len(entry.message or ""),
        **shared,
    )


def _model(name: str | None) -> str | None:
    """Some names end in `@` and a date."""
    return name if name and identifier(name.replace("@", "-")) else None


def _usage(model: str, counts: _ModelUsage) -> Usage:
    plain, read, written, output, reasoning = (part and part.tokens for part in msgspec.structs.astuple(counts))
    return Usage(
        model=_model(model),
        input_tokens=total(plain, read, written),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )


def _run(result: _Tool, request: _Tool | None, stock: bool, **shared: Any) -> ToolRun:
    """Where the model got a stock phrase, the transcript tells neither what the app returned nor when."""
    seconds = result.tool_latency_secs
    return ToolRun(
        tool=tool_name(result.tool_name),
        duration_ms=None if seconds is None or (stock and not seconds) else round(seconds * 1000, 1),
        argument_chars=len(request.params_as_json or "") if request else None,
        result_chars=None if stock or result.is_error else len(result.result_value or ""),
        error_type="tool_error" if result.is_error else None,
        **shared,
    )
