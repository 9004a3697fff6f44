"""Whether a request is for a model. Its path is no proof: a database has tables called messages and embeddings."""

import re
from collections.abc import Mapping
from enum import IntEnum

from msgspec import Raw
from msgspec.json import Decoder

from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import REPLY, Request
from turnmeter.wire.routes import CONVENTIONAL, DISTINCTIVE, UNMETERED, Route


class Evidence(IntEnum):
    WEAK = 0  # it only has some fields of a call
    SHAPED = 1  # it names a model, and has no field that calls lack
    LIKELY = 2  # and it asks for an answer, on a path where providers serve that API
    CERTAIN = 3  # a provider's host or SDK, or a path that no other service has


_is_provider = re.compile(
    r"(?:\w+\.)?api\.(?:openai|anthropic|cohere|voyageai|deepseek|groq|x|mistral|perplexity|together|fireworks|jina)\.\w+"
    r"|(?:[\w-]+-)?(?:aiplatform|generativelanguage)\.(?:\w+\.rep\.)?googleapis\.com|bedrock[\w-]*\.[\w.-]+"
    r"|.+\.(?:openai|services\.ai)\.azure\.com|openrouter\.ai|ollama\.com|api\.(?:[\w.]+\.)?elevenlabs\.io"
).fullmatch
# Providers' own. Other clients are named in their files in hooks/libraries.
_is_sdk = re.compile(
    r"(?:Async)?(?:Azure)?(?:OpenAI|Anthropic|Groq|Cerebras|Together)\w*/|google-genai-sdk/|ollama-(?:python|js)/"
    r"|(?:cohere|elevenlabs)/|mistral-client-"
).search
_SDK_HEADERS = ("anthropic-version", "xi-api-key")
_BEDROCK_SIGNATURE = "/bedrock/aws4_request"

_is_model_id = re.compile(r"[\w.:/@+-]{1,256}").fullmatch
_is_bedrock_id = re.compile(r"arn:aws[\w-]*:bedrock:\S+|[\w-]+(?:\.[\w:-]+)+").fullmatch
# After a version, but not that of Supabase's tables: https://supabase.com/docs/guides/api
_is_conventional = re.compile(r"(?<!/rest)/v\d\w*(?:/openai|/audio|/images|/responses)?/\w+/?$|/deployments/").search
_CALL_FIELDS = frozenset(
    """
    additionalModelRequestFields agent anthropic_beta anthropic_version background client_metadata completion_window
    context_management conversation dimensions documents encoding_format endpoint format frequency_penalty
    generation_config include inferenceConfig input input_file_id input_type instructions keep_alive max_gen_len
    max_output_tokens max_tokens messages metadata model n options output_config parallel_tool_calls
    presence_penalty previous_interaction_id previous_response_id prompt prompt_cache_key quality query questions
    reasoning response_format seconds seed service_tier size speed stop stop_sequences store stream stream_options
    system system_instruction temperature text texts think thinking toolConfig tool_choice tools top_k top_n top_p
    truncation user voice
    """.split()  # noqa: SIM905
)
_decode_fields = Decoder(dict[str, Raw]).decode


def weigh(route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, request: Request) -> Evidence:
    is_json = not body or body.lstrip()[:1] == b"{"
    if (route.telling == DISTINCTIVE and is_json) or _is_vouched_for(host, headers):
        return Evidence.CERTAIN
    fields = _fields(body)
    if route.api == UNMETERED:
        names_a_model = "model" in fields or "input_file_id" in fields
    else:
        names_a_model = bool(_is_model_id(request.model or "") and (request.parts or request.follows))
    if not (names_a_model and fields.keys() <= _CALL_FIELDS):
        return Evidence.WEAK
    conventional = _is_bedrock_id(route.model or "") if "bedrock" in route.api else _is_conventional(route.path)
    is_likely = route.telling >= CONVENTIONAL and conventional and not _may_be_a_record(route, request)
    return Evidence.LIKELY if is_likely else Evidence.SHAPED


def _may_be_a_record(route: Route, request: Request) -> bool:
    """A chat that is being saved ends with its answer, and lacks the `max_tokens` that Anthropic's API requires."""
    is_answered = bool(request.parts) and request.parts[-1].kind >= REPLY
    return is_answered or (route.path.endswith("/messages") and request.max_output_tokens is None)


def confirms(evidence: Evidence, status: int | None, reply: Reply, stream: bool) -> bool:
    """Whether a model's API sent this reply. A database may send back the row that it was given."""
    if status == 200 and (reply.usage or (reply.has_output and stream)):
        return True
    answered = status == 200 and (reply.has_output or (reply.background and reply.complete))
    return evidence >= Evidence.SHAPED and (answered or reply.error_type is not None)


def _is_vouched_for(host: str | None, headers: Mapping[str, str]) -> bool:
    return bool(
        _is_sdk(headers.get("user-agent", ""))
        or _is_provider(host or "")
        or any(name in headers for name in _SDK_HEADERS)
        or _BEDROCK_SIGNATURE in headers.get("authorization", "")
    )


def _fields(body: bytes | None) -> dict[str, Raw]:
    try:
        return _decode_fields(body or b"{}")
    except UNREADABLE:
        return {}
