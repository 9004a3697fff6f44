"""Gemini's generateContent, on the Developer API and on Vertex. Requests may spell each key in two ways."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.wire import lenient
from turnmeter.wire.gemini_usage import GeminiUsage, bill_grounding
from turnmeter.wire.reply import MAX_TOOL_CALLS, Reply
from turnmeter.wire.request import (
    ABSENT,
    ROLES,
    SYSTEM,
    TOOL_CALL,
    TOOL_RESULT,
    USER,
    Part,
    Request,
    as_text,
    media,
    wants_json,
)

# By their numbers, from 1, as Google's REST transports ask for them. The two APIs agree only on the first five:
# types/content.py in google/cloud/aiplatform_v1, and types/generative_service.py in google/ai/generativelanguage_v1
_FINISH_REASONS = ["STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER"]
_LATER_REASONS = ["BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL"]
_VERTEX_REASONS = [*_FINISH_REASONS, *_LATER_REASONS, "MODEL_ARMOR"]
_DEVELOPER_REASONS = [*_FINISH_REASONS, "LANGUAGE", *_LATER_REASONS, "IMAGE_SAFETY"]
_BLOCK_REASONS = ["SAFETY", "OTHER", "BLOCKLIST", "PROHIBITED_CONTENT", "MODEL_ARMOR"]


class _Function(Struct, gc=False):
    name: str | None = None
    id: str | None = None
    args: Raw = ABSENT
    response: Raw = ABSENT
    parts: list[Raw] | None = None


class GeminiPart(Struct, gc=False):
    text: str | None = None
    thought: bool | None = None
    functionCall: _Function | None = None
    function_call: _Function | None = None
    functionResponse: _Function | None = None
    function_response: _Function | None = None
    inlineData: Raw = ABSENT
    inline_data: Raw = ABSENT
    fileData: Raw = ABSENT
    file_data: Raw = ABSENT
    executableCode: Raw = ABSENT


class _Content(Struct, gc=False):
    role: str | None = None
    parts: list[GeminiPart] | GeminiPart | None = None

    def each_part(self) -> list[GeminiPart]:
        return [self.parts] if isinstance(self.parts, GeminiPart) else self.parts or []


class _Config(Struct, gc=False):
    maxOutputTokens: int | None = None
    max_output_tokens: int | None = None
    candidateCount: int | None = None
    candidate_count: int | None = None
    responseMimeType: Raw = ABSENT
    response_mime_type: Raw = ABSENT


class _Request(Struct, gc=False):
    contents: list[_Content] | _Content | None = None
    systemInstruction: _Content | None = None
    system_instruction: _Content | None = None
    generationConfig: _Config | None = None
    generation_config: _Config | None = None
    cachedContent: str | None = None
    tools: Raw = ABSENT


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes) -> Request:
    sent = _decode_request(body)
    parts: list[Part] = []
    if system := sent.systemInstruction or sent.system_instruction:
        add_parts(parts, SYSTEM, system.each_part(), 0)
    for position, content in enumerate(
        [sent.contents] if isinstance(sent.contents, _Content) else sent.contents or (), 1
    ):
        add_parts(parts, ROLES.get(content.role, USER), content.each_part(), position)
    config = sent.generationConfig or sent.generation_config or _Config()
    cap = config.maxOutputTokens or config.max_output_tokens
    request = Request("gemini", None, parts, sent.tools, max_output_tokens=cap, follows=sent.cachedContent)
    request.choices = config.candidateCount or config.candidate_count
    request.structured = wants_json(config.responseMimeType or config.response_mime_type)
    return request


def add_parts(parts: list[Part], kind: int, content: list[GeminiPart], position: int) -> None:
    for part in content:
        if call := part.functionCall or part.function_call:
            parts.append(Part(TOOL_CALL, as_text(call.args), position, call.id, call.name))
        elif result := part.functionResponse or part.function_response:
            text = as_text(result.response)  # google.genai.types.FunctionResponse: an "error" key marks a failure
            parts.append(Part(TOOL_RESULT, text, position, result.id, result.name, text.startswith('{"error"')))
            parts += [media(each, position) for each in result.parts or ()]
        elif part.text is not None:
            if not part.thought:
                parts.append(Part(kind, part.text, position))
        elif payload := part.inlineData or part.inline_data or part.fileData or part.file_data:
            parts.append(media(payload, position))


class _Source(Struct, gc=False):
    web: Raw = ABSENT
    maps: Raw = ABSENT


class _Grounding(Struct, rename="camel", gc=False):
    web_search_queries: list[str] | None = None
    image_search_queries: list[str] | None = None
    retrieval_queries: list[str] | None = None
    grounding_chunks: list[_Source] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | int | None = None
    grounding_metadata: _Grounding | None = None
    url_context_metadata: Raw = ABSENT


class _Feedback(Struct, rename="camel", gc=False):
    block_reason: str | int | None = None


class _Response(Struct, rename="camel", gc=False):
    response_id: Any = None
    create_time: Raw = ABSENT
    model_version: str | None = None
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: GeminiUsage | None = None
    error: Any = None


_decode_reply = lenient.decoder(_Response)


class GeminiReply(Reply):
    _queries: frozenset[str] = frozenset()
    _other_tools: bool = False

    def read(self, document: bytes) -> None:
        chunk = _decode_reply(document)
        if chunk.error:
            return self.fail(chunk.error)
        self.response_id = chunk.response_id or self.response_id
        if chunk.model_version:
            self.model = chunk.model_version.removeprefix("models/")
        for candidate in chunk.candidates or ():
            if not candidate.index:
                self._read_candidate(candidate)
                if candidate.finish_reason:
                    on_vertex = chunk.create_time or (chunk.usage_metadata and chunk.usage_metadata.traffic_type)
                    self.stop(_name(candidate.finish_reason, _VERTEX_REASONS if on_vertex else _DEVELOPER_REASONS))
            if candidate.grounding_metadata:
                self._read_grounding(candidate.grounding_metadata)
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self.stop(_name(chunk.prompt_feedback.block_reason, _BLOCK_REASONS))
        if chunk.usage_metadata:
            chunk.usage_metadata.report(self)
        return None

    def _read_candidate(self, candidate: _Candidate) -> None:
        for part in candidate.content.each_part() if candidate.content else ():
            if part.functionCall:
                self.add_arguments(as_text(part.functionCall.args))
                if part.functionCall.name:  # a nameless one continues streamed arguments
                    self.add_tool_call(part.functionCall.name, part.functionCall.id)
            elif part.thought:
                self.add_output(len(part.text or ""))
            elif part.inlineData:
                self.has_output = True
            else:
                self.add_text(part.text)
            if part.executableCode:
                self._other_tools = True
        if candidate.url_context_metadata:
            self._other_tools = True

    def _read_grounding(self, grounding: _Grounding) -> None:
        sources = grounding.grounding_chunks or ()
        if any(source.maps for source in sources):
            self.unpriced_item = "maps_grounding"
            if not any(source.web for source in sources):  # the queries were those of Maps
                return
        elif grounding.retrieval_queries:
            self.unpriced_item = "retrieval_grounding"
        if len(self._queries) < MAX_TOOL_CALLS:
            self._queries |= {*(grounding.web_search_queries or ()), *(grounding.image_search_queries or ())} - {""}

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        if self.usage and (self._queries or self.unpriced_item):
            self.usage.web_searches = len(self._queries) or None
            bill_grounding(self, self.model or request.model, self._other_tools)


def _name(value: str | int, names: list[str]) -> str:
    return names[value - 1] if isinstance(value, int) and 0 < value <= len(names) else str(value)
