"""Which API a request is for. Only the path tells: gateways change the host and add prefixes."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from urllib.parse import unquote

from msgspec import DecodeError, Struct

from turnmeter.wire import (
    anthropic,
    bedrock_converse,
    bedrock_invoke,
    embeddings,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_responses,
)
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import Request

POLL = "poll"  # a look at a background response, which is no call


class Route(Struct, frozen=True):
    api: str
    read: Callable[[bytes], Request | None]
    distinctive: bool = True  # no other kind of service is likely to have this path
    model: str | None = None
    stream: bool = False


_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"
_GOOGLE = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)"
_ROUTES = [
    (re.compile(pattern + r"/?$"), route)
    for pattern, route in (
        (_DEPLOYMENT + r"/chat/completions", Route("openai-chat", openai_chat.read_request)),
        (_DEPLOYMENT + r"/completions", Route("openai-completions", openai_chat.read_request, False)),
        (r"/responses(?:/compact)?", Route("openai-responses", openai_responses.read_request, False)),
        (r"/messages", Route("anthropic", anthropic.read_request, False)),
        (
            r"/anthropic/models/(?P<model>(?!count-tokens)[^/:]+):(?:raw|(?P<stream>streamRaw))Predict",
            Route("anthropic", anthropic.read_request),
        ),
        (
            _GOOGLE + r":(?:raw|(?P<stream>streamRaw))Predict(?<!count-tokens:rawPredict)",
            Route("openai-chat", openai_chat.read_request, False),
        ),
        (_GOOGLE + r":(?:g|(?P<stream>streamG))enerateContent", Route("gemini", gemini.read_request)),
        (r"/interactions", Route("gemini-interactions", gemini_interactions.read_request, False)),
        (
            r"/model/(?P<model>.+)/converse(?P<stream>-stream)?",
            Route("bedrock-converse", bedrock_converse.read_request),
        ),
        (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?", Route("bedrock-invoke", lambda _: None)),
        (r"/api/(?:chat|generate)", Route("ollama", ollama.read_request, False)),
        (_DEPLOYMENT + r"/embed(?:dings)?", Route("embeddings", embeddings.read_request, False)),
        (_GOOGLE + r":(?:embedContent|batchEmbedContents)", Route("embeddings", embeddings.read_request)),
        (r"/models/(?P<model>[^/:]*embedding[^/:]*):predict", Route("embeddings", embeddings.read_request)),
    )
]
_is_poll = re.compile(r"/responses/resp_[^/]+(?P<cancel>/cancel)?$").search
_POLL_ROUTE = Route(POLL, lambda _: Request(POLL))

_REPLIES: dict[str, type[Reply]] = {
    "openai-chat": openai_chat.ChatReply,
    "openai-completions": openai_chat.ChatReply,
    "openai-responses": openai_responses.ResponsesReply,
    "openai-realtime": openai_responses.ResponsesReply,
    POLL: openai_responses.ResponsesReply,
    "anthropic": anthropic.AnthropicReply,
    "gemini": gemini.GeminiReply,
    "gemini-interactions": gemini_interactions.InteractionsReply,
    "bedrock-converse": bedrock_converse.ConverseReply,
    "ollama": ollama.OllamaReply,
    "embeddings": embeddings.EmbeddingsReply,
}


@lru_cache(maxsize=256)
def find_route(method: str, path: str) -> Route | None:
    """`path` has no query, and may be percent-encoded."""
    if poll := _is_poll(path):
        return _POLL_ROUTE if method == ("POST" if poll["cancel"] else "GET") else None
    if method != "POST" or len(path) > 4096:
        return None
    for pattern, route in _ROUTES:
        if match := pattern.search(path):
            named = match.groupdict()
            model = unquote(named["model"]) if named.get("model") else None
            invoked = route.api == "bedrock-invoke"
            read = partial(bedrock_invoke.read_request, model=model or "") if invoked else route.read
            return Route(route.api, read, route.distinctive, model, bool(named.get("stream")))
    return None


def read_request(route: Route, body: bytes | None) -> Request | None:
    """None if the body shows that this is no model call. `body` is None where reading it would consume it."""
    try:
        request = route.read(body) if body is not None else _unread(route, True)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        request = _unread(route, body is not None and b'"model"' in body)
    if request and route.model:
        request.model = route.model
        request.stream = request.stream or route.stream
    return request


def _unread(route: Route, plausible: bool) -> Request | None:
    """A call whose request cannot be read still counts, and its reply still has the bill."""
    return Request(route.api, unread=True) if route.distinctive or plausible else None


def new_reply(request: Request) -> Reply:
    if request.api == "bedrock-invoke":
        return bedrock_invoke.REPLIES[request.dialect]()
    return _REPLIES[request.api]()
