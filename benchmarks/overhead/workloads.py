"""What is sent, and what the loopback provider answers. No two calls have the same text."""

import asyncio
import base64
import json
import random
from itertools import count

GPT, CLAUDE = "gpt-4o-mini", "claude-haiku-4-5"
CHUNKS = 200
_SENTENCE = 'the order "A-19" left our depot on a rainy day,\nand señora Ruiz signed for it at noon'
_rng, _serial = random.Random(0), count()


def prose(chars):
    return " ".join(_rng.choices(_SENTENCE.split(" "), k=chars // 5))[:chars]


_PARAGRAPHS = [prose(1700) for _ in range(101)]
_SCHEMA = {"type": "object", "properties": {name: {"type": "string", "description": prose(80)} for name in "abc"}}
_TOOLS = [{"name": f"tool_{n}", "description": prose(150), "parameters": _SCHEMA} for n in range(50)]
_IMAGE = "data:image/png;base64," + base64.b64encode(_rng.randbytes(375_000)).decode()


def small():
    return [{"role": "user", "content": f"Question {next(_serial)}: where is my order?"}]


def large():
    """101 messages, all new: about 200 KB with the tools."""
    n = next(_serial)
    return [{"role": ("user", "assistant")[i % 2], "content": f"{n} {text}"} for i, text in enumerate(_PARAGRAPHS)]


_LARGE, _conversation = large(), []


def grown():
    """The same size, as an agent sends it: the last call's messages and two more. Every 20 calls it starts afresh."""
    if not 0 < len(_conversation) < 121:
        _conversation[:] = large()[:81]
    n = next(_serial)
    _conversation.extend({"role": role, "content": f"{n} {_PARAGRAPHS[n % 101]}"} for role in ("assistant", "user"))
    return _conversation


def images():
    pictures = [{"type": "image_url", "image_url": {"url": _IMAGE}}] * 4
    return [{"role": "user", "content": [{"type": "text", "text": str(next(_serial))}, *pictures]}]


def _chat(client, messages, **fields):
    return client.chat.completions.create(model=GPT, messages=messages, **fields)


_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_CHAT_TOOLS = [{"type": "function", "function": tool} for tool in _TOOLS]
_CLAUDE_TOOLS = [{"name": tool["name"], "description": tool["description"], "input_schema": _SCHEMA} for tool in _TOOLS]


def _claude(clients, messages, **fields):
    return clients.claude.messages.create(model=CLAUDE, max_tokens=99, messages=messages, **fields)


def _long_turn(clients):
    messages = small()
    for _ in range(500):
        message = _chat(clients.sync, messages, user="wants-a-tool").choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": f"{next(_serial)} shipped"}
        messages += [message.model_dump(exclude_none=True), result]


_SYSTEM = {"role": "system", "content": prose(6000)}


def _agents(clients):
    """Twenty tool loops of fifteen calls that share a system prompt and 20 tools, taking turns as in a server."""
    conversations = [[_SYSTEM, *small()] for _ in range(20)]
    for _ in range(15):
        for messages in conversations:
            message = _chat(clients.sync, messages, tools=_CHAT_TOOLS[:20], user="wants-a-tool").choices[0].message
            result = f"{next(_serial)} {_PARAGRAPHS[len(messages)]}"
            messages.append(message.model_dump(exclude_none=True))
            messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result})


async def _async_stream(clients):
    async for _ in await _chat(clients.awaited, small(), **_STREAM):
        pass


async def _concurrent(clients):
    await asyncio.gather(*(_chat(clients.awaited, small()) for _ in range(200)))


# Each has what one repetition does, the calls that it makes, and the repetitions in a timed block.
WORKLOADS = {
    "small": (lambda clients: _chat(clients.sync, small()), 1, 100),
    "small, gzipped": (lambda clients: _chat(clients.sync, small(), user="wants-gzip"), 1, 100),
    "200 KB, repeated": (lambda clients: _chat(clients.sync, _LARGE, tools=_CHAT_TOOLS), 1, 20),
    "200 KB, growing": (lambda clients: _chat(clients.sync, grown(), tools=_CHAT_TOOLS), 1, 20),
    "200 KB, all new": (lambda clients: _chat(clients.sync, large(), tools=_CHAT_TOOLS), 1, 20),
    "stream": (lambda clients: list(_chat(clients.sync, small(), **_STREAM)), 1, 10),
    "async small": (lambda clients: _chat(clients.awaited, small()), 1, 100),
    "async stream": (_async_stream, 1, 10),
    "2 MB images": (lambda clients: _chat(clients.sync, images()), 1, 10),
    "200 at once": (_concurrent, 200, 1),
    "500 steps": (_long_turn, 500, 1),
    "20 agents": (_agents, 300, 1),
    "responses small": (lambda clients: clients.sync.responses.create(model=GPT, input=small()), 1, 100),
    "responses stream": (
        lambda clients: list(clients.sync.responses.create(model=GPT, input=small(), stream=True)),
        1,
        10,
    ),
    "anthropic small": (lambda clients: _claude(clients, small()), 1, 100),
    "anthropic 200 KB": (lambda clients: _claude(clients, grown(), tools=_CLAUDE_TOOLS), 1, 20),
    "anthropic stream": (lambda clients: list(_claude(clients, small(), stream=True)), 1, 10),
}


def _chat_reply(stream, wants_tool):
    base = {"id": f"chatcmpl-{next(_serial):024}", "created": 1, "model": GPT, "service_tier": "default"}
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": CHUNKS,
        "total_tokens": 100 + CHUNKS,
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }
    if stream:
        base["object"] = "chat.completion.chunk"
        deltas = [({"role": "assistant", "content": ""}, None), *[({"content": " word"}, None)] * CHUNKS, ({}, "stop")]
        chunks = [{**base, "choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
        return [*chunks, {**base, "choices": [], "usage": usage}, "[DONE]"]
    call = {"id": f"call_{next(_serial):024}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    message = {"role": "assistant", **({"tool_calls": [call]} if wants_tool else {"content": "It has shipped."})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if wants_tool else "stop"}
    return {**base, "object": "chat.completion", "choices": [choice], "usage": usage}


def _responses_reply(stream):
    text = {"type": "output_text", "text": " word" * (CHUNKS if stream else 3), "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {"input_tokens": 100, "output_tokens": CHUNKS, "total_tokens": 100 + CHUNKS, **details}
    response = {"id": f"resp_{next(_serial):024}", "object": "response", "created_at": 1, "model": GPT, "tools": []}
    done = {**response, "status": "completed", "output": [item], "usage": usage}
    delta = {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}},
        *[{**delta, "delta": " word", "logprobs": [], "sequence_number": 1}] * CHUNKS,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    ]
    return events if stream else done


def _claude_reply(stream):
    usage = {"input_tokens": 100, "output_tokens": CHUNKS, "cache_read_input_tokens": 0, "service_tier": "standard"}
    message = {
        "id": f"msg_{next(_serial):024}",
        "type": "message",
        "role": "assistant",
        "model": CLAUDE,
        "usage": usage,
    }
    events = [
        {"type": "message_start", "message": {**message, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}}] * CHUNKS,
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    whole = {**message, "content": [{"type": "text", "text": "It has shipped."}], "stop_reason": "end_turn"}
    return events if stream else whole


def answer(path, body):
    """The content type, and one HTTP chunk for each event."""
    stream = b'"stream":true' in body
    if path.endswith("/messages"):
        reply = _claude_reply(stream)
    else:
        reply = (
            _responses_reply(stream) if path.endswith("/responses") else _chat_reply(stream, b"wants-a-tool" in body)
        )
    if not stream:
        return "application/json", [json.dumps(reply).encode()]
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in reply]
    data = [event if isinstance(event, str) else json.dumps(event, separators=(",", ":")) for event in reply]
    return "text/event-stream", [f"{name}data: {each}\n\n".encode() for name, each in zip(names, data, strict=True)]
