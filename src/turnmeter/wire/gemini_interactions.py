"""Gemini's Interactions API."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire.reply import Count, Reply, total
from turnmeter.wire.request import (
    ABSENT,
    REPLY,
    ROLES,
    SYSTEM,
    TOOL_CALL,
    USER,
    Block,
    Content,
    Part,
    Request,
    add_content,
    add_tool_result,
    as_text,
)


class _Step(Struct, gc=False):
    """A step, a turn of the older format, or a bare piece of content."""

    type: str = ""
    role: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    text: str | None = None
    content: "str | list[_Step] | _Step | None" = None
    arguments: Raw = ABSENT
    result: Raw = ABSENT
    data: Raw = ABSENT


class _Config(Struct, gc=False):
    max_output_tokens: int | None = None


class _Request(Struct, gc=False):
    model: str | None = None
    agent: str | None = None
    system_instruction: str | None = None
    input: str | list[_Step] | _Step | None = None
    tools: Raw = ABSENT
    stream: bool | None = None
    generation_config: _Config | None = None
    previous_interaction_id: str | None = None


_decode_request = Decoder(_Request).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if not (sent.model or sent.agent):
        return None
    parts = [Part(SYSTEM, sent.system_instruction)] if sent.system_instruction else []
    for position, step in enumerate(_steps(sent.input), 1):
        _add_step(parts, USER, step, position)
    cap = sent.generation_config.max_output_tokens if sent.generation_config else None
    model, follows = sent.model or sent.agent, sent.previous_interaction_id
    return Request("gemini-interactions", model, parts, sent.tools, None, bool(sent.stream), cap, follows)


def _steps(content: str | list[_Step] | _Step | None) -> list[_Step]:
    if isinstance(content, str):
        return [_Step("text", text=content)]
    return [content] if isinstance(content, _Step) else content or []


def _add_step(parts: list[Part], kind: int, step: _Step, position: int) -> None:
    if step.type == "function_call":
        parts.append(Part(TOOL_CALL, as_text(step.arguments), position, step.id, step.name))
    elif step.type == "function_result":
        add_tool_result(parts, step.result, position, step.call_id, step.name)
    elif step.content:
        for inner in _steps(step.content):
            _add_step(parts, REPLY if step.type == "model_output" else ROLES.get(step.role, kind), inner, position)
    else:
        content: Content = [Block(step.type, step.text, data=step.data)]
        add_content(parts, kind, content, position)


class _Usage(Struct, gc=False):
    total_input_tokens: Count = None
    total_tool_use_tokens: Count = None
    total_cached_tokens: Count = None
    total_output_tokens: Count = None
    total_thought_tokens: Count = None


class _Event(Struct, gc=False):
    """An event of a stream, or a whole interaction."""

    event_type: str | None = None
    interaction: "_Event | None" = None
    step: _Step | None = None
    delta: _Step | None = None
    id: Any = None
    model: str | None = None
    status: str | None = None
    service_tier: str | None = None
    steps: list[_Step] | None = None
    outputs: list[_Step] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_event = Decoder(_Event, strict=False).decode


class InteractionsReply(Reply):
    def read(self, document: bytes) -> None:
        event = _decode_event(document)
        if step := event.step or event.delta:
            self._add_step(step)
        elif event.error:
            self.fail(event.error)
        elif event.interaction or not event.event_type:
            self._read_interaction(event.interaction or event)
            self.complete = self.complete or (not event.event_type and bool(event.status))

    def _read_interaction(self, interaction: _Event) -> None:
        self.response_id, self.model = interaction.id, interaction.model or self.model
        self.service_tier = interaction.service_tier
        if not self.has_output:
            for step in interaction.steps or interaction.outputs or ():
                self._add_step(step)
        if interaction.status != "in_progress":
            self.stop(interaction.status)
        if interaction.status == "failed":
            self.fail(None)
        if usage := interaction.usage:
            self.usage = Usage(
                input_tokens=total(usage.total_input_tokens, usage.total_tool_use_tokens),
                output_tokens=total(usage.total_output_tokens, usage.total_thought_tokens),
                cache_read_tokens=usage.total_cached_tokens,
                reasoning_tokens=usage.total_thought_tokens,
            )

    def _add_step(self, step: _Step) -> None:
        self.add_text(step.text)
        self.add_arguments(as_text(step.arguments))
        if step.type == "function_call":
            self.add_tool_call(step.name, step.id)
        elif step.type == "model_output":
            for inner in _steps(step.content):
                self.add_text(inner.text)
