"""Times the first token of one streamed request."""

import json
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from msgspec import Struct

from turnmeter.catalog.documents import Json
from turnmeter.catalog.export import export
from turnmeter.catalog.http import Api
from turnmeter.catalog.model import Tool
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.providers import PROVIDERS
from turnmeter.errors import TurnmeterError

OUTPUT_TOKENS = 16
_CONTENT = ("content", "tool_calls", "reasoning", "reasoning_content", "refusal")


class Timing(Struct, frozen=True):
    first_token_ms: float
    prompt_tokens: int  # cached ones included
    cached_tokens: int | None


class Endpoint(Struct):
    api: Api
    dialect: str  # "openai" or "anthropic"
    model: str
    extra: Json = {}

    def time(self, tools: list[Tool], question: str) -> Timing:
        body: Json = {"model": self.model, "stream": True, "messages": [{"role": "user", "content": question}]}
        if self.dialect == "anthropic":
            *others, last = export(tools, "anthropic")
            path = "/v1/messages"
            body |= {"max_tokens": OUTPUT_TOKENS, "tools": [*others, last | {"cache_control": {"type": "ephemeral"}}]}
        else:
            path = "/chat/completions"
            body |= {"max_completion_tokens": OUTPUT_TOKENS, "stream_options": {"include_usage": True}}
            body["tools"] = export(tools, "openai-chat")
        body = {key: value for key, value in (body | self.extra).items() if value is not None}
        started, first = perf_counter(), None
        usage: Json = {}

        def trace(event: str, _: Any) -> None:
            nonlocal started
            if event.endswith("send_request_headers.started"):  # connecting is not the catalog's doing
                started = perf_counter()

        # Some local servers fail the next request on a connection that has carried a stream.
        options = {"json": body, "headers": {"connection": "close"}, "extensions": {"trace": trace}}
        try:
            with self.api.stream("POST", path, **options) as response:
                for event in _events(response.iter_lines()):
                    if event.get("error"):
                        raise TurnmeterError(
                            f"{self.api.host} sent an error in its stream: {str(event['error'])[:300]!r}"
                        )
                    if first is None and _has_token(event):
                        first = perf_counter()
                    reported = event.get("usage") or event.get("message", {}).get("usage") or {}
                    usage |= {key: value for key, value in reported.items() if value is not None}
            if first is None:
                raise TurnmeterError(
                    f"{self.api.host} streamed no token. If the model reasons first, turn that down with --extra"
                )
            return Timing((first - started) * 1000, *self._prompt(usage))
        except (ValueError, TypeError, AttributeError):
            raise TurnmeterError(f"{self.api.host} did not answer with an {self.dialect} stream") from None

    def _prompt(self, usage: Json) -> tuple[int, int | None]:
        if self.dialect == "anthropic":
            cached = usage.get("cache_read_input_tokens")
            prompt = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0) + (cached or 0)
        else:
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
            prompt = usage.get("prompt_tokens")
        if not prompt:
            raise TurnmeterError(f"{self.api.host} reports no prompt tokens, so nothing shows that it reads the tools")
        return int(prompt), None if cached is None else int(cached)


def connect(model: str, dialect: str | None, url: str | None, key_variable: str | None, extra: str) -> Endpoint:
    if not isinstance(fields := parse(extra.encode(), "--extra"), dict):
        raise TurnmeterError("--extra takes a JSON object")
    dialect = dialect or ("anthropic" if model.lower().startswith("claude") else "openai")
    if url and dialect == "anthropic":
        url = url.rstrip("/").removesuffix("/v1")
    return Endpoint(PROVIDERS[dialect].connect(url, key_variable), dialect, model, fields)


def _events(lines: Iterator[str]) -> Iterator[Json]:
    for line in lines:
        if line.startswith("data:") and (data := line[5:].strip()) not in ("", "[DONE]"):
            yield json.loads(data)


def _has_token(event: Json) -> bool:
    """A chunk that only names the role is sent before the prompt has been read."""
    if event.get("type") == "content_block_start":
        return bool(event.get("content_block", {}).get("type") == "tool_use")
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
    return event.get("type") == "content_block_delta" or any(delta.get(key) for delta in deltas for key in _CONTENT)
