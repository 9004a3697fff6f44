"""Asks the provider for its own count: a request with the tools, less the same request without."""

from contextlib import closing
from urllib.parse import quote

from turnmeter.catalog.documents import Json
from turnmeter.catalog.export import export
from turnmeter.catalog.model import Tool
from turnmeter.catalog.providers import PROVIDERS
from turnmeter.catalog.weight.rendering import Rendering
from turnmeter.errors import TurnmeterError


def exact_tokens(tools: list[Tool], rendering: Rendering) -> int:
    if rendering.provider is None:
        raise TurnmeterError(
            f"--exact knows the count endpoints of OpenAI, Anthropic and Gemini, not {rendering.model}"
        )
    model = rendering.model.rpartition("/")[2]
    body: Json
    if rendering.provider == "openai":
        shape, path, answer = "openai-responses", "/responses/input_tokens", "input_tokens"
        body = {"model": model, "input": "Hi"}
    elif rendering.provider == "anthropic":
        shape, path, answer = "anthropic", "/v1/messages/count_tokens", "input_tokens"
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    else:
        shape, path, answer = "gemini", f"/v1beta/models/{quote(model, safe='')}:countTokens", "totalTokens"
        body = {"model": f"models/{model}", "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    requests = [body | {"tools": export([tool for tool in tools if not tool.deferred], shape)}, body]
    if shape == "gemini":
        requests = [{"generateContentRequest": request} for request in requests]
    with closing(PROVIDERS[rendering.provider].connect()) as api:
        counts = [api.json("POST", path, json=request).get(answer) for request in requests]
    if not (isinstance(counts[0], int) and isinstance(counts[1], int)):
        raise TurnmeterError(f"{api.host} answered {path} with no {answer}")
    return counts[0] - counts[1]
