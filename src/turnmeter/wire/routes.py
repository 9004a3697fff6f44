"""Which API a request is for. Only the path tells: gateways change the host and add prefixes.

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

POLL = "poll"  # a look at a background response, which is no call

_APIS = {
    "openai-chat": ("openai_chat", "ChatReply"),
    "openai-completions": ("openai_chat", "ChatReply"),
    "openai-responses": ("openai_responses", "ResponsesReply"),
    "openai-realtime": ("openai_responses", "ResponsesReply"),
    "openai-decisions": ("openai_decisions", "DecisionReply"),
    POLL: ("openai_responses", "ResponsesReply"),
    "anthropic": ("anthropic", "AnthropicReply"),
    "gemini": ("gemini", "GeminiReply"),
    "gemini-interactions": ("gemini_interactions", "InteractionsReply"),
    "bedrock-converse": ("bedrock_converse", "ConverseReply"),
    "bedrock-invoke": ("bedrock_invoke", "REPLIES"),
    "ollama": ("ollama", "OllamaReply"),
    "embeddings": ("embeddings", "EmbeddingsReply"),
}
_MAX_PATH_CHARS = 4096

_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"
_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>(?!count-tokens)[^/:]+)"
_RAW_PREDICT = r":(?:raw|(?P<stream>streamRaw))Predict"
# How a path ends, its API, and whether it is distinctive: no other kind of service is likely to have it.
_PATHS = (
    (_DEPLOYMENT + r"/chat/completions", "openai-chat", True),
    (r"/responses(?:/compact)?", "openai-responses", False),
    (r"/decisions", "openai-decisions", False),
    (r"/messages", "anthropic", False),
    (_DEPLOYMENT + r"/completions", "openai-completions", False),
    (_GOOGLE + r":(?:g|(?P<stream>streamG))enerateContent", "gemini", True),
    (r"/anthropic" + _GOOGLE + _RAW_PREDICT, "anthropic", True),
    (_GOOGLE + _RAW_PREDICT, "openai-chat", False),
    (r"/interactions", "gemini-interactions", False),
    (r"/model/(?P<model>.+)/converse(?P<stream>-stream)?", "bedrock-converse", True),
    (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?", "bedrock-invoke", True),
    (r"/api/(?:chat|generate)", "ollama", False),
    (_DEPLOYMENT + r"/embed(?:dings)?", "embeddings", False),
    (_GOOGLE + r":(?:embedContent|batchEmbedContents)", "embeddings", True),
    (r"/models/(?P<model>[^/:]*embedding[^/:]*):predict", "embeddings", True),
)


class Route(Struct, frozen=True):
    api: str
    distinctive: bool = True
    model: str | None = None
    stream: bool = False


@lru_cache(maxsize=256)
def find_route(method: str, path: str) -> Route | None:
    """`path` has no query, and may be percent-encoded."""
    if "/responses/resp_" in path:
        is_poll = method == ("POST" if path.endswith("/cancel") else "GET") and not path.endswith("/input_items")
        return Route(POLL) if is_poll else None
    if method != "POST" or len(path) > _MAX_PATH_CHARS:
        return None
    for ending, api, distinctive in _PATHS:
        if match := re.search(ending + "/?$", path):
            named = match.groupdict()
            model = unquote(named["model"]) if named.get("model") else None
            return Route(api, distinctive, model, bool(named.get("stream")))
    return None


def read_request(route: Route, body: bytes | None) -> Request | None:
    """None if the body shows that this is no model call. `body` is None where reading it would consume it."""
    try:
        request = _reader(route.api, route.model)(body) if body is not None else _unread(route, True)
    except UNREADABLE:
        request = _unread(route, body is not None and b'"model"' in body)
    if request and route.model:
        request.model = route.model
        request.stream = request.stream or route.stream
    return request


@lru_cache(maxsize=256)
def _reader(api: str, model: str | None) -> Callable[[bytes], Request | None]:
    if api == POLL:
        return lambda body: Request(POLL)
    read: Callable[..., Request | None] = _module(api).read_request
    return partial(read, model=model) if api == "bedrock-invoke" else read  # only the model tells the body's format


def _unread(route: Route, plausible: bool) -> Request | None:
    """A call whose request cannot be read still counts, and its reply still has the bill."""
    return Request(route.api, unread=True) if route.distinctive or plausible else None


@cache
def reply_class(api: str, dialect: str | None) -> type[Reply]:
    found: type[Reply] | dict[str | None, type[Reply]] = getattr(_module(api), _APIS[api][1])
    return found[dialect] if isinstance(found, dict) else found


def _module(api: str) -> Any:
    return import_module(f"turnmeter.wire.{_APIS[api][0]}")
