"""Gemini's Interactions API."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.wire import lenient
from turnmeter.wire.gemini_usage import InteractionUsage, bill_grounding
from turnmeter.wire.reply import Reply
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
    if not ((sent.model or sent.agent) and sent.input):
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
    usage: InteractionUsage | None = None
    error: Any = None


_decode_event = lenient.decoder(_Event)


class InteractionsReply(Reply):
    _other_tools: bool = False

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
        self.response_id, self.model = interaction.id or self.response_id, interaction.model or self.model
        self.service_tier = interaction.service_tier
        if not self.has_output:
            for step in interaction.steps or interaction.outputs or ():
                self._add_step(step)
        self.background = interaction.status in ("queued", "in_progress")
        if not self.background:
            self.stop(interaction.status)
        if interaction.status == "failed":
            self.error_type = "error"
        if interaction.usage:
            interaction.usage.report(self)

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        bill_grounding(self, self.model or request.model, self._other_tools)
        if self.background and self.complete:  # accepted, and to be polled
            self.stop_reason = "in_progress"
        elif self.usage or self.error_type:  # nothing in a finished one says whether it ran in the background
            self.background = self.ended = True

    def _add_step(self, step: _Step) -> None:
        self.add_text(step.text)
        self.add_arguments(as_text(step.arguments))
        if step.type == "function_call":
            self.add_tool_call(step.name, step.id)
        elif step.type == "model_output":
            for inner in _steps(step.content):
                self.add_text(inner.text)
        elif step.type.startswith(("url_context", "code_execution", "file_search")):
            self._other_tools = True
