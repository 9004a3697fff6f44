"""OpenAI Responses, whose items and events Realtime shares."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from turnmeter.events.calls import Compaction, Usage
from turnmeter.wire import hosted, lenient
from turnmeter.wire.counts import Count
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import ARGUMENT_CHARS, MAX_TOOL_CALLS, Reply, model_name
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
    forced_tool,
    wants_json,
)

_CLIENT_CALLS = frozenset(
    ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
)
_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress")
_UNFINISHED = ("queued", "in_progress")


class _Environment(Struct, gc=False):
    type: str | None = None


class Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    content: Content = None
    name: str | None = None
    call_id: str | None = None
    execution: str | None = None
    environment: _Environment | None = None
    arguments: Any = None
    input: Any = None
    action: Raw = ABSENT
    output: Raw = ABSENT
    tools: Raw = ABSENT

    def runs_on_client(self) -> bool:
        if self.type == "tool_search_call":
            return self.execution == "client"
        return self.type in _CLIENT_CALLS and (self.environment is None or self.environment.type == "local")

    def tool(self) -> str:
        return self.name or (self.type or "").removesuffix("_call")

    def argument_text(self) -> str:
        arguments = self.arguments or self.input or as_text(self.action)
        return arguments if isinstance(arguments, str) else encode(arguments).decode()


class _Conversation(Struct, gc=False):
    id: str | None = None


class _Request(Struct, gc=False):
    model: str | None = None
    instructions: str | None = None
    input: str | list[Item] | None = None
    prompt: Raw = ABSENT  # a stored prompt names its own model
    tools: Raw = ABSENT
    tool_choice: Any = None
    stream: bool | None = None
    max_output_tokens: int | str | None = None  # "inf" in Realtime
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    text: Raw = ABSENT


_decode_request = Decoder(_Request).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if not (sent.model or sent.prompt or sent.input):
        return None
    parts = [Part(SYSTEM, sent.instructions)] if sent.instructions else []
    if isinstance(sent.input, str):
        parts.append(Part(USER, sent.input, 1))
    else:
        for position, item in enumerate(sent.input or (), 1):
            add_item(parts, item, position)
    conversation = sent.conversation.id if isinstance(sent.conversation, _Conversation) else sent.conversation
    cap = sent.max_output_tokens if isinstance(sent.max_output_tokens, int) else None
    forced, follows = forced_tool(sent.tool_choice), sent.previous_response_id or conversation
    request = Request(
        "openai-responses", sent.model, parts, sent.tools, forced, bool(sent.stream), cap, follows, conversation
    )
    if sent.prompt_cache_key or sent.prompt_cache_retention:
        request.cache_asked = "long" if sent.prompt_cache_retention == "24h" else "on"
    if sent.text:
        request.structured = wants_json(sent.text)
    return request


def add_item(parts: list[Part], item: Item, position: int) -> None:
    kind = item.type or "message"
    if kind == "message":
        if isinstance(item.content, str):
            parts.append(Part(ROLES.get(item.role, USER), item.content, position))
        else:
            add_content(parts, ROLES.get(item.role, USER), item.content, position)
    elif item.runs_on_client():
        parts.append(Part(TOOL_CALL, item.argument_text(), position, item.call_id, item.tool()))
    elif kind.endswith(("_output", "_approval_response")) and item.execution != "server":
        add_tool_result(parts, item.output or as_text(item.tools), position, item.call_id)
    elif item.output or item.tools:  # the work of the provider's own tools
        parts.append(Part(REPLY, as_text(item.output or item.tools), position))


class _Reason(Struct, gc=False):
    reason: str | None = None
    error: Any = None


class _ImageTool(OpenAIUsage, gc=False):
    cached_tokens_details: dict[str, Count] | None = None


class _Searches(Struct, gc=False):
    num_requests: Count = None


class _ToolUsage(Struct, gc=False):
    """What the hosted tools billed, apart from `usage`: ToolUsage in openai/types/responses/response.py"""

    image_gen: _ImageTool | None = None
    web_search: _Searches | None = None


class _Kind(Struct, gc=False):
    """A tool, or the action of a search."""

    type: str | None = None
    model: str | None = None


class _Tools(Struct, gc=False):
    tools: list[_Kind] = []


class _Response(Struct, gc=False):
    id: Any = None
    object: str | None = None
    model: str | None = None
    status: str | int | None = None
    service_tier: str | None = None
    background: bool | None = None
    incomplete_details: _Reason | None = None
    status_details: _Reason | None = None  # Realtime
    output: list[Item] | None = None
    usage: OpenAIUsage | None = None
    tool_usage: _ToolUsage | None = None
    tools: Raw = ABSENT
    error: Any = None


class _Event(_Response, gc=False):
    """An event of a stream or, where it has no `type`, a whole response."""

    type: str = ""
    delta: Any = None
    item: Item | None = None
    response: _Response | None = None
    code: Any = None


_decode_event = lenient.decoder(_Event)
_decode_kind, _decode_tools = lenient.decoder(_Kind), lenient.decoder(_Tools)


class ResponsesReply(Reply):
    _items_seen: bool = False
    _searches: int = 0
    _file_searches: int = 0
    _hosted: tuple[hosted.Started, ...] = ()  # the MCP calls that have been named

    def read(self, document: bytes) -> None:
        event = _decode_event(document)
        if isinstance(event.delta, str):
            if event.type == "response.output_text.delta":
                self.add_text(event.delta)
            elif event.type.endswith(("audio.delta", "image.delta")):
                self.has_output = True
            else:
                self.add_output(len(event.delta))
        elif event.item and event.type == "response.output_item.added":
            self.has_output = self.has_output or event.item.runs_on_client()
            if event.item.type == "mcp_call":
                self._hosted = (*self._hosted[-MAX_TOOL_CALLS:], hosted.announced(document))
        elif event.item and event.type == "response.output_item.done":
            self._items_seen = True
            self._add_item(event.item)
        elif event.response:
            if event.type in _OPENING_EVENTS and event.response.status not in _UNFINISHED:
                event.response.status = "in_progress"
            self._read_response(event.response)
        elif event.type in ("error", "response.error"):
            self.fail(event.error or {"code": event.code})
            self.ended = True
        elif not event.type:
            self._read_response(event)
            self.complete = self.complete or event.status in _UNFINISHED  # a background response, accepted
        elif self._hosted and event.type.startswith("response.mcp_call"):
            self._mark_hosted(event.type, document)

    def _mark_hosted(self, kind: str, document: bytes) -> None:
        """`in_progress` starts no clock: it comes before the model has written the arguments."""
        event = hosted.decode_event(document)
        if kind == "response.mcp_call_arguments.done":
            if call := next((call for call in reversed(self._hosted) if call.call_id == event.item_id), None):
                call.argument_chars = len(event.arguments)
                self.hosted_marks += (call,)
        elif kind.endswith((".completed", ".failed")):
            self.hosted_marks += (hosted.Ended(event.item_id, kind.endswith(".failed")),)

    def _read_response(self, response: _Response) -> None:
        self.response_id, self.model = response.id or self.response_id, response.model or self.model
        self.service_tier = response.service_tier
        details = response.incomplete_details or response.status_details or _Reason()
        status = response.status if isinstance(response.status, str) else None
        self.background = self.background or bool(response.background)
        if status in _UNFINISHED:
            self.stop_reason = status if self.background else None
            return
        if response.object == "response.compaction":  # its output repeats the input
            self.complete = True
        elif not self._items_seen:
            streamed_chars = self.chars
            for item in response.output or ():
                self._add_item(item)
                self._measure(item)
            self.chars = streamed_chars or self.chars
        if response.usage:
            response.usage.report(self)
        if self.usage:
            self._bill_tools(self.usage, response)
            if response.object == "response.compaction":
                self.compaction = Compaction(
                    input_tokens=self.usage.input_tokens, output_tokens=self.usage.output_tokens
                )
        self.stop(details.reason or status)
        self.complete = self.ended = self.complete or bool(response.output or response.usage)
        if response.error or status == "failed":
            self.error_type = None
            self.fail(response.error or details.error)

    def _bill_tools(self, usage: Usage, response: _Response) -> None:
        usage.web_searches, usage.file_searches = (
            usage.web_searches or self._searches or None,
            self._file_searches or None,
        )
        if (tools := response.tool_usage) is None:
            return
        if tools.web_search and tools.web_search.num_requests is not None:
            usage.web_searches = tools.web_search.num_requests or None
        if tools.image_gen and tools.image_gen.output_tokens:
            declared = _decode_tools(b'{"tools":%b}' % bytes(response.tools or b"[]")).tools
            model = next((model_name(tool.model) for tool in declared if tool.type == "image_generation"), None)
            if model is None:
                self.unpriced_item = "image_generation"
                return
            drawn = tools.image_gen.tokens(model)
            drawn.output_image_tokens = drawn.output_image_tokens or drawn.output_tokens
            drawn.cache_read_image_tokens = (tools.image_gen.cached_tokens_details or {}).get("cached_image_tokens")
            self.usage_by_model = usage, drawn
            if self.unpriced_item == "image_generation":
                self.unpriced_item = None

    def _add_item(self, item: Item) -> None:
        if item.runs_on_client():
            self.add_tool_call(item.tool(), item.call_id)
            self.arguments = (self.arguments + item.argument_text())[:ARGUMENT_CHARS]
        elif item.type == "web_search_call":
            action = bytes(item.action)  # opening a page, or looking in one, is free
            self._searches += not action.startswith(b"{") or _decode_kind(action).type in ("search", None)
        elif item.type == "file_search_call":
            self._file_searches += 1
        elif item.type in ("code_interpreter_call", "shell_call"):  # a container is billed by the session
            self.unpriced_item = "code_container"
        elif item.type == "image_generation_call":
            self.unpriced_item = self.unpriced_item or "image_generation"
        elif item.type == "compaction":
            self.compaction = Compaction()

    def _measure(self, item: Item) -> None:
        if item.runs_on_client():
            self.add_output(len(item.argument_text()))
        elif item.type == "message" and isinstance(item.content, list):
            for block in item.content:
                self.add_text(block.text if isinstance(block, Block) else block)
