"""A valid exchange of each API, as data that a test can alter."""

import json
from typing import NamedTuple

from support.provider import Raw, sse

SAID = [{"role": "user", "content": "hi"}]


def plain(document, status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw([json.dumps(document).encode()], status, {"content-type": "application/json", **named})


def chat(model="gpt-4o", finish="stop", **usage):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": finish}
    counts = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    return {"id": "chatcmpl-1", "object": "chat.completion", "model": model, "choices": [choice], "usage": counts}


def response(*items, model="gpt-5", **fields):
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    usage = {"input_tokens": 1000, "output_tokens": 100}
    made = {"id": "resp_1", "object": "response", "status": "completed", "model": model, "output": [*items, text]}
    return made | {"usage": usage} | fields


def message(*blocks, model="claude-opus-5", usage=(), **fields):
    made = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    counts = {"input_tokens": 1000, "output_tokens": 100, **dict(usage)}
    return made | {"content": [*blocks, {"type": "text", "text": "Done."}], "usage": counts} | fields


def generated(model="gemini-3.5-flash", usage=(), **candidate):
    said = {"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100, **dict(usage)}
    return {"modelVersion": model, "candidates": [said | candidate], "usageMetadata": counts}


def interaction(**usage):
    steps = [{"type": "model_output", "content": [{"type": "text", "text": "Done."}]}]
    counts = {"total_input_tokens": 1000, "total_output_tokens": 100} | usage
    return {"id": "v1_1", "model": "gemini-3.5-flash", "status": "completed", "steps": steps, "usage": counts}


def converse(**fields):
    said = {"output": {"message": {"role": "assistant", "content": [{"text": "Done."}]}}, "stopReason": "end_turn"}
    return said | {"usage": {"inputTokens": 1000, "outputTokens": 100}, "metrics": {"latencyMs": 1}} | fields


def cohere(**fields):
    said = {"id": "c1", "finish_reason": "COMPLETE", "message": {"content": [{"type": "text", "text": "Done."}]}}
    return said | {"usage": {"billed_units": {"input_tokens": 1000, "output_tokens": 100}}} | fields


def ollama(**fields):
    said = {"model": "llama3", "message": {"role": "assistant", "content": "Done."}, "done": True}
    return said | {"done_reason": "stop", "prompt_eval_count": 1000, "eval_count": 100} | fields


class Exchange(NamedTuple):
    path: str
    request: dict
    reply: dict | list  # a list is the events of a stream

    def raw(self, reply=None):
        reply = self.reply if reply is None else reply
        return Raw(sse(*reply)) if isinstance(reply, list) else plain(reply)


_ASK = {"model": "m", "messages": SAID}
_CHUNK = {"id": "chatcmpl-1", "model": "gpt-4o"}
EXCHANGES = {
    "chat": Exchange("/v1/chat/completions", _ASK, chat(prompt_tokens_details={"cached_tokens": 10})),
    "chat stream": Exchange(
        "/v1/chat/completions",
        _ASK | {"stream": True},
        [
            _CHUNK | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Done."}}]},
            _CHUNK | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
            _CHUNK | {"choices": [], "usage": chat()["usage"]},
            "[DONE]",
        ],
    ),
    "responses": Exchange("/v1/responses", {"model": "m", "input": "hi"}, response(service_tier="default")),
    "responses stream": Exchange(
        "/v1/responses",
        {"model": "m", "input": "hi", "stream": True},
        [
            {"type": "response.created", "response": response(status="in_progress", output=[], usage=None)},
            {"type": "response.output_text.delta", "delta": "Done."},
            {"type": "response.completed", "response": response()},
        ],
    ),
    "anthropic": Exchange("/v1/messages", _ASK, message(usage={"cache_read_input_tokens": 0, "speed": "standard"})),
    "anthropic stream": Exchange(
        "/v1/messages",
        _ASK | {"stream": True},
        [
            {"type": "message_start", "message": message(content=[], stop_reason=None, usage={"output_tokens": 1})},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
            {"type": "message_stop"},
        ],
    ),
    "gemini": Exchange(
        "/v1beta/models/m:generateContent",
        {"contents": [{"parts": [{"text": "hi"}]}]},
        generated(usage={"trafficType": "ON_DEMAND", "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 9}]}),
    ),
    "interactions": Exchange("/v1beta/interactions", {"model": "m", "input": "hi"}, interaction()),
    "converse": Exchange(
        "/model/a.m/converse", {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}, converse()
    ),
    "invoke": Exchange("/model/a.m/invoke", {"anthropic_version": "v", "messages": SAID}, message()),
    "cohere": Exchange("/v2/chat", _ASK, cohere()),
    "ollama": Exchange("/api/chat", _ASK | {"stream": False}, ollama()),
}
