"""A conversation reads the same whether or not its first messages are recognised and skipped."""

import json

from hypothesis import given
from hypothesis import strategies as st

from turnmeter.recorder.heads import MIN_BODY_BYTES, read_prompt
from turnmeter.recorder.prompts import Prompt
from turnmeter.wire.routes import find_route, read_request

PADDING = "x" * MIN_BODY_BYTES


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


def facts(prompt):
    ends = [(part.kind, part.text) for part in prompt.reply], [(part.kind, part.text) for part in prompt.new]
    return prompt.system, prompt.history, prompt.chars, prompt.reply_at, ends, prompt.system_parts, prompt.parts


@given(
    api=st.sampled_from(APIS),
    first_role=st.sampled_from(["system", "user"]),
    edits=st.lists(st.tuples(st.sampled_from([0, 0, 0, 1, 7]), messages), min_size=8, max_size=16),
    style=st.sampled_from([{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}, {"sort_keys": True}]),
)
def test_any_growing_or_edited_conversation_reads_as_if_parsed_whole(api, first_role, edits, style):
    path, key, make, extras = api
    route, history = find_route("POST", path), []
    for dropped, added in edits:
        history = history[: len(history) - dropped] + added
        listed = [make(role, text) for role, text in [(first_role, PADDING), *history]]
        body = json.dumps({"model": "m", **extras, key: listed}, **style).encode()
        assert facts(read_prompt(route, body)[1]) == facts(Prompt(read_request(route, body)))


def test_the_head_of_a_long_conversation_is_not_parsed_again():
    route, history = find_route("POST", "/chat/completions"), [chat("user", "a long one" + PADDING)]
    for n in range(50):
        history += [chat("call", str(n)), chat("tool", str(n))]
        request, prompt = read_prompt(route, json.dumps({"model": "m", "messages": history}).encode())
    assert len(request.parts) <= 10
    assert len(prompt.parts) == 101
