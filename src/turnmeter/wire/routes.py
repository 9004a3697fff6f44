"""Which API a request may be for, by its path: gateways change the host and add prefixes. `evidence` says if it is.

An API's module has `read_request(body)` and a subclass of `Reply`, and is imported when it is first needed.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import Request

# Requests that are no calls, but tell of a bill: a look at a background response, a download of a batch's results,
# and the use of something that is billed and has no count to price.
POLL, RESULTS, UNMETERED = NO_CALLS = ("poll", "batch-results", "unmetered")

# How far a path's ending sets a model's API apart from any other service.
COMMON, CONVENTIONAL, DISTINCTIVE = range(3)

_TASKS = ("images", "speech", "transcription", "rerank")
_APIS = {
    "openai-chat": ("openai_chat", "ChatReply"),
    "openai-completions": ("openai_chat", "ChatReply"),
    "openai-responses": ("openai_responses", "ResponsesReply"),
    "openai-realtime": ("openai_responses", "ResponsesReply"),
    "openai-decisions": ("openai_decisions", "DecisionReply"),
    "anthropic": ("anthropic", "AnthropicReply"),
    "gemini": ("gemini", "GeminiReply"),
    "gemini-interactions": ("gemini_interactions", "InteractionsReply"),
    "bedrock-converse": ("bedrock_converse", "ConverseReply"),
    "bedrock-invoke": ("bedrock_invoke", "REPLIES"),
    "cohere": ("cohere", "CohereReply"),
    "ollama": ("ollama", "OllamaReply"),
    "embeddings": ("embeddings", "EmbeddingsReply"),
    **dict.fromkeys(_TASKS, ("tasks", "TaskReply")),
    "batch-file": ("batches", "FileReply"),
    "batch-job": ("batches", "JobReply"),
}
_MAX_PATH_CHARS = 4096

_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"
_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>(?!count-tokens)[^/:]+)"
_RAW_PREDICT = r":(?:raw|(?P<stream>streamRaw))Predict"
_BEDROCK = r"/model/(?P<model>arn[:%].+|[^/]+)"
_CALLS = (
    (_DEPLOYMENT + r"/chat/completions", "openai-chat", DISTINCTIVE),
    (r"/responses(?:/compact)?", "openai-responses", CONVENTIONAL),
    (r"/decisions", "openai-decisions", CONVENTIONAL),
    (r"/messages", "anthropic", CONVENTIONAL),
    (_DEPLOYMENT + r"/completions", "openai-completions", CONVENTIONAL),
    (_GOOGLE + r":(?:g|(?P<stream>streamG))enerateContent", "gemini", DISTINCTIVE),
    (r"/anthropic" + _GOOGLE + _RAW_PREDICT, "anthropic", DISTINCTIVE),
    (_GOOGLE + _RAW_PREDICT, "openai-chat", COMMON),
    (r"/interactions", "gemini-interactions", CONVENTIONAL),
    (_BEDROCK + r"/converse(?P<stream>-stream)?", "bedrock-converse", CONVENTIONAL),
    (_BEDROCK + r"/invoke(?P<stream>-with-response-stream)?", "bedrock-invoke", CONVENTIONAL),
    (r"/api/(?:chat|generate)", "ollama", COMMON),
    (_DEPLOYMENT + r"/(?:embed|(?:multimodal|contextualized)?embeddings)", "embeddings", CONVENTIONAL),
    (_GOOGLE + r":(?:embedContent|batchEmbedContents)", "embeddings", DISTINCTIVE),
    (r"/models/(?P<model>[^/:]*embedding[^/:]*):predict", "embeddings", DISTINCTIVE),
    (r"/models/(?P<model>imagen[^/:]*):predict", "images", DISTINCTIVE),
    (r"/v[12]/chat", "cohere", COMMON),
    (r"/invocations(?:-response-stream)?", "invocations", COMMON),  # Databricks and SageMaker
    (_DEPLOYMENT + r"/images/(?:generations|edits|variations)", "images", CONVENTIONAL),
    (_DEPLOYMENT + r"/audio/speech", "speech", CONVENTIONAL),
    (_DEPLOYMENT + r"/audio/(?:transcriptions|translations)", "transcription", CONVENTIONAL),
    (r"/v1/text-to-speech/[^/]+(?:/stream)?", "speech", COMMON),
    (r"/v1/speech-to-text", "transcription", COMMON),
    (r"/rerank", "rerank", CONVENTIONAL),
)
# From the resources of the openai, anthropic, google-genai, mistralai, elevenlabs and botocore packages.
_UNMETERED = {
    "batches": r"/batches|/batch/jobs|/batchPredictionJobs|:batchGenerateContent|:asyncBatchEmbedContent"
    r"|/model-invocation-job|/embed-jobs",
    "videos": r"/videos(?:/edits|/extensions|/generations|/[^/]+/remix)?|:predictLongRunning|/async-invoke",
    "predictions": r"/publishers/google/models/[^/]+:predict|/ai/run/.+|/v1/(?:classify|complete|generate)",
    "hosted_agents": r"/threads(?:/[^/]+)?/runs(?:/[^/]+/submit_tool_outputs)?|/sessions/[^/]+/events|/agents/sessions"
    r"|/chatkit/sessions|/deployments/[^/]+/run|/dreams|/triggers/[^/]+/executions"
    r"|/agentAliases/[^/]+/sessions/[^/]+/text|/flows/[^/]+/aliases/[^/]+(?:/executions)?|^/agents/[^/]+",
    "retrieval": r"/retrieveAndGenerate(?:Stream)?|/agenticRetrieveStream|/knowledgebases/[^/]+/retrieve"
    r"|/generateQuery|/vector_stores/[^/]+/search|^/search",
    "stored_files": r"/vector_stores(?:/[^/]+/(?:files|file_batches))?|:importFile|:uploadToFileSearchStore",
    "cache_storage": r"/cachedContents",
    "code_containers": r"/containers",
    "voice": r"/realtime/calls(?:/[^/]+/accept)?|/live/sessions(?:/[^/]+/(?:accept|fork))?|/with-timestamps"
    r"|/invoke-with-bidirectional-stream|/v1/(?:sound-generation|music|dubbing|text-to-dialogue|speech-to-speech/.+)",
    "training_and_evals": r"/fine_tuning/jobs|/tuningJobs|/tunedModels|/evals/[^/]+/runs|/graders/run|/optimize-prompt",
    "guardrails": r"/guardrail/.+/apply|/guardrail-checks/invoke",
    "ocr": r"/v1/ocr",
}
_FETCHES = (
    (r"/responses/resp_[^/]+", DISTINCTIVE, POLL, "openai-responses"),
    (r"/v1\w*/(?:projects/.+/)?interactions/[^/]+", COMMON, POLL, "gemini-interactions"),
    (r"/messages/batches/[^/]+/results", DISTINCTIVE, RESULTS, "batch-file"),
    (r"/(?:v1\w*|openai)/files/[^/]+(?:/content|:download)", COMMON, RESULTS, "batch-file"),
    (r"/v1\w*/batches/[^/]+", COMMON, RESULTS, "batch-job"),
)


class Route(Struct, frozen=True):
    api: str
    path: str = ""
    telling: int = COMMON
    model: str | None = None
    stream: bool = False
    subject: str | None = None  # for what is no call: the API of its reply, or the thing that is billed


@lru_cache(maxsize=256)
def find_route(method: str, path: str) -> Route | None:
    """`path` has no query, and may be percent-encoded."""
    if len(path) > _MAX_PATH_CHARS or method not in ("GET", "POST"):
        return None
    if method == "GET" or path.endswith("/cancel"):
        return _find_fetch(path.removesuffix("/cancel"))
    for ending, api, telling in _CALLS:
        if match := re.search(ending + "/?$", path):
            named = match.groupdict()
            model = unquote(named["model"]) if named.get("model") else None
            return Route(api, path, telling, model, bool(named.get("stream")))
    things = (thing for thing, endings in _UNMETERED.items() if re.search(f"(?:{endings})/?$", path))
    return Route(UNMETERED, path, CONVENTIONAL, subject=thing) if (thing := next(things, None)) else None


def _find_fetch(path: str) -> Route | None:
    for ending, telling, api, reply in _FETCHES:
        if re.search(f"(?:{ending})$", path):
            return Route(api, path, telling, subject=reply)
    return None


def read_request(route: Route, body: bytes | None) -> Request | None:
    """None if the body shows that this is no model call. `body` is None where reading it would consume it."""
    if route.subject:
        return Request(route.api, dialect=route.subject)
    try:
        request = _reader(route.api, route.model)(body) if body is not None else _unread(route)
    except UNREADABLE:
        request = _unread(route)
    if request and route.model:
        request.model = route.model
        request.stream = request.stream or route.stream
    return request


@lru_cache(maxsize=256)
def _reader(api: str, model: str | None) -> Callable[[bytes], Request | None]:
    if api == "invocations":
        return _read_invocation
    read: Callable[..., Request | None] = _module(api).read_request
    if api == "bedrock-invoke":  # only the model tells the body's format
        return partial(read, model=model)
    return partial(read, api=api) if api in _TASKS else read


def _read_invocation(body: bytes) -> Request | None:
    embeds = b'"input"' in body and b'"messages"' not in body
    return _reader("embeddings" if embeds else "openai-chat", None)(body)


def _unread(route: Route) -> Request:
    """A call whose request cannot be read still counts, and its reply still has the bill."""
    return Request("openai-chat" if route.api == "invocations" else route.api, unread=True)


@cache
def reply_class(api: str, dialect: str | None) -> type[Reply]:
    if api in NO_CALLS:
        return Reply if api == UNMETERED else reply_class(dialect or "", None)
    found: type[Reply] | dict[str | None, type[Reply]] = getattr(_module(api), _APIS[api][1])
    return found[dialect] if isinstance(found, dict) else found


def _module(api: str) -> Any:
    return import_module(f"turnmeter.wire.{_APIS[api][0]}")
