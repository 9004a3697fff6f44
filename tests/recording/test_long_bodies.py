"""A request reads the same whether or not its known messages, tools and media are skipped."""

import base64
import json
import random

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnmeter.recorder.long_bodies import MIN_BYTES, LongBodies
from turnmeter.recorder.prompts import prompt_of
from turnmeter.wire.routes import find_route, read_request

read_long_body = LongBodies().read

PADDING = "x" * MIN_BYTES


def chat(role, text):
    if role == "call":
        return {"role": "assistant", "tool_calls": [{"id": text, "function": {"name": "f", "arguments": text}}]}
    return {"role": role, "content": text}


def responses(role, text):
    tools = {
        "call": {"type": "function_call", "arguments": text},
        "tool": {"type": "function_call_output", "output": text},
    }
    return tools.get(role) or ({"role": role, "content": text} if text else {"type": "reasoning"})


def gemini(role, text):
    return {"role": "model" if role in ("assistant", "call") else "user", "parts": [{"text": text}, {"text": role}]}


APIS = [
    ("/chat/completions", "messages", chat, {}),
    ("/messages", "messages", lambda role, text: {"role": role, "content": text}, {"system": "be brief"}),
    ("/responses", "input", responses, {"instructions": "be brief"}),
    ("/models/g:generateContent", "contents", gemini, {"tools": [{"name": "f", "default": {"contents": []}}]}),
]
messages = st.lists(
    st.tuples(
        st.sampled_from(["user", "assistant", "tool", "call", "system"]), st.sampled_from(["", "a", 'ñ"],', "b"])
    ),
    max_size=6,
)


def facts(request, prompt):
    ends = [(part.kind, part.text) for part in prompt.reply], [(part.kind, part.text) for part in prompt.new]
    return bytes(request.tools), prompt.system, prompt.history, prompt.chars, prompt.asked, ends, prompt.parts


def read(path, document, **style):
    """The parts that were parsed, or None if no shortcut was taken. Either way, the facts are those of the whole."""
    route, body = find_route("POST", path), json.dumps(document, **style).encode()
    whole, found = read_request(route, body), read_long_body(route, body)
    if found:
        assert facts(*found) == facts(whole, prompt_of(whole.parts))
    return found and found[0].parts


def catalog(size):
    return [{"name": f"tool_{n}", "description": "finds " * 50, "default": {"tools": []}} for n in range(size)]


def plain_catalog(size):
    return [{"name": f"tool_{n}", "description": "finds " * 50} for n in range(size)]


@given(
    api=st.sampled_from(APIS),
    first_role=st.sampled_from(["system", "user"]),
    edits=st.lists(st.tuples(st.sampled_from([0, 0, 0, 1, 7]), messages, st.integers(0, 3)), min_size=8, max_size=16),
    style=st.sampled_from([{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}, {"sort_keys": True}]),
    tools=st.sampled_from([catalog, plain_catalog]),
)
def test_any_growing_or_edited_conversation_reads_as_if_parsed_whole(api, first_role, edits, style, tools):
    path, key, make, extras = api
    history = []
    for dropped, added, tool_count in edits:
        history = history[: len(history) - dropped] + added
        listed = [make(role, text) for role, text in [(first_role, PADDING), *history]]
        read(path, {"model": "m", key: listed, "tools": tools(tool_count), **extras}, **style)


@pytest.mark.parametrize("conversations", [1, 30])
def test_the_head_of_a_long_conversation_is_not_parsed_again(conversations):
    histories = [[chat("system", f"{conversations}{PADDING}"), chat("user", str(n))] for n in range(conversations)]
    for step in range(20):
        for history in histories:
            history += [chat("call", str(step)), chat("tool", str(step))]
            parsed = read("/chat/completions", {"model": "m", "messages": history, "tools": plain_catalog(9)})
            assert len(parsed) <= 12


def test_known_tools_inside_a_message_are_not_taken_for_the_catalog():
    question, tools = chat("user", PADDING), plain_catalog(4)
    assert read("/messages", {"model": "m", "messages": [question], "tools": tools})
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"tools": tools}}]}
    assert read("/messages", {"model": "m", "messages": [question, use]}) is None


@given(size=st.integers(40_000, 120_000), before=st.integers(0, 140_000), slashes=st.booleans())
def test_an_image_reads_the_same_wherever_it_stands(size, before, slashes):
    data = base64.b64encode(random.Random(size).randbytes(size)).decode()
    image = {"type": "image", "source": {"type": "base64", "data": data.replace("/", "\\/") if slashes else data}}
    asked = [{"role": "user", "content": [{"type": "text", "text": "a " * (before // 2)}, image, image]}]
    _, one, other = read("/messages", {"model": "m", "messages": asked})
    assert one == other


@pytest.mark.parametrize("text", ["{0}", 'a "{0}" b', '{0}"'])
def test_base64_in_a_text_is_measured(text, provider, recorded):
    text = text.format("QUJD" * 20_000)
    httpx2.post(provider.url + "/v1/chat/completions", json={"model": "m", "messages": [chat("user", text)]})
    assert recorded.column("new_input_chars") == [len(text)]
