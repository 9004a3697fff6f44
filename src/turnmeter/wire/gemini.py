"""Gemini's generateContent, on the Developer API and on Vertex. Requests may spell each key in two ways."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire.reply import Count, Reply, total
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

_TIERS = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


class _Function(Struct, gc=False):
    name: str | None = None
    id: str | None = None
    args: Raw = ABSENT
    response: Raw = ABSENT
    parts: list[Raw] | None = None


class _Part(Struct, gc=False):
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


class _Content(Struct, gc=False):
    role: str | None = None
    parts: list[_Part] | _Part | None = None

    def each_part(self) -> list[_Part]:
        return [self.parts] if isinstance(self.parts, _Part) else self.parts or []


class _Config(Struct, gc=False):
    maxOutputTokens: int | None = None
    max_output_tokens: int | None = None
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
        _add_content(parts, SYSTEM, system, 0)
    for position, content in enumerate(
        [sent.contents] if isinstance(sent.contents, _Content) else sent.contents or (), 1
    ):
        _add_content(parts, ROLES.get(content.role, USER), content, position)
    config = sent.generationConfig or sent.generation_config or _Config()
    cap = config.maxOutputTokens or config.max_output_tokens
    request = Request("gemini", None, parts, sent.tools, max_output_tokens=cap, follows=sent.cachedContent)
    request.structured = wants_json(config.responseMimeType or config.response_mime_type)
    return request


def _add_content(parts: list[Part], kind: int, content: _Content, position: int) -> None:
    for part in content.each_part():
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


class _Modality(Struct, rename="camel", gc=False):
    modality: str | None = None
    token_count: Count = None


class GeminiUsage(Struct, rename="camel", gc=False):
    prompt_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    cached_content_token_count: Count = None
    candidates_token_count: Count = None
    thoughts_token_count: Count = None
    prompt_tokens_details: list[_Modality] | None = None
    candidates_tokens_details: list[_Modality] | None = None
    service_tier: str | None = None
    traffic_type: str | None = None


class _Candidate(Struct, rename="camel", gc=False):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | int | None = None


class _Feedback(Struct, rename="camel", gc=False):
    block_reason: str | int | None = None


class _Response(Struct, rename="camel", gc=False):
    response_id: Any = None
    model_version: str | None = None
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: GeminiUsage | None = None
    error: Any = None


_decode_reply = Decoder(_Response, strict=False).decode


class GeminiReply(Reply):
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
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self.stop(str(chunk.prompt_feedback.block_reason))
        if chunk.usage_metadata and chunk.usage_metadata.prompt_token_count is not None:
            self._read_usage(chunk.usage_metadata)  # each chunk's counts replace the last's, and can be lower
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
        if candidate.finish_reason:
            self.stop(str(candidate.finish_reason))

    def _read_usage(self, usage: GeminiUsage) -> None:
        self.service_tier = usage.service_tier or _TIERS.get(usage.traffic_type or "")
        if usage.tool_use_prompt_token_count:
            self.context_tokens = usage.prompt_token_count
        self.usage = Usage(
            input_tokens=total(usage.prompt_token_count, usage.tool_use_prompt_token_count),
            output_tokens=total(usage.candidates_token_count, usage.thoughts_token_count) or 0,  # zeros are omitted
            cache_read_tokens=usage.cached_content_token_count,
            reasoning_tokens=usage.thoughts_token_count,
            input_audio_tokens=_audio(usage.prompt_tokens_details),
            output_audio_tokens=_audio(usage.candidates_tokens_details),
        )


def _audio(details: list[_Modality] | None) -> int | None:
    return next((each.token_count for each in details or () if each.modality == "AUDIO"), None)
