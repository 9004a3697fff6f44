"""`cache_break`, through each provider's real SDK."""

import json
import os
import time
from itertools import count

import ollama
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import scenarios
from support.clients import CLAUDE, GPT, anthropic_client, ask, openai_client, user
from support.provider import Call, Fail, Raw, Say

import turnmeter

SCHEMA = {"type": "object", "properties": {}}
MARK = {"cache_control": {"type": "ephemeral"}}
USAGE = {
    "chat": {"prompt_tokens": 5000, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 0}},
    "responses": {"input_tokens": 5000, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 0}},
    "anthropic": {"input_tokens": 9, "output_tokens": 9, "cache_creation_input_tokens": 5000},
    "bedrock": {"inputTokens": 9, "outputTokens": 9, "totalTokens": 5018, "cacheWriteInputTokens": 5000},
    "gemini": {"promptTokenCount": 5000, "candidatesTokenCount": 9, "cachedContentTokenCount": 4000},
}
_words = count()


def roles(texts, model="assistant"):
    return [(model if n % 2 else "user", text) for n, text in enumerate(texts)]


def chat(provider):
    client = openai_client(provider)

    def send(model, system, tools, texts):
        messages = [{"role": role, "content": text} for role, text in [("system", system), *roles(texts)]]
        declared = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in tools]
        client.chat.completions.create(model=model, messages=messages, tools=declared)

    return send


def responses(provider):
    client = openai_client(provider)

    def send(model, system, tools, texts):
        items = [{"role": role, "content": text} for role, text in roles(texts)]
        declared = [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools]
        client.responses.create(model=model, instructions=system, input=items, tools=declared)

    return send


def anthropic(provider):
    """The markers move on with each call, and an unmarked message goes back to being a string."""
    client = anthropic_client(provider)

    def send(model, system, tools, texts):
        messages = [{"role": role, "content": text} for role, text in roles(texts)]
        messages[-1]["content"] = [{"type": "text", "text": texts[-1], **MARK}]
        declared = [{"name": name, "input_schema": SCHEMA} for name in tools]
        declared[len(texts) // 2 % len(tools)] |= MARK
        system = system if len(texts) // 2 % 2 else [{"type": "text", "text": system, **MARK}]
        client.messages.create(model=model, max_tokens=9, system=system, messages=messages, tools=declared)

    return send


def bedrock(provider):
    client, point = scenarios.bedrock_client(provider.url), {"cachePoint": {"type": "default"}}

    def send(model, system, tools, texts):
        messages = [{"role": role, "content": [{"text": text}]} for role, text in roles(texts)]
        messages[-1]["content"].append(point)
        points = [point] * (len(texts) // 2 % 2)
        declared = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in tools]
        system = [{"text": system}, *points]
        client.converse(modelId=model, system=system, messages=messages, toolConfig={"tools": declared + points})

    return send


def gemini(provider):
    client = scenarios.gemini_client(provider.url)

    def send(model, system, tools, texts):
        contents = [{"role": role, "parts": [{"text": text}]} for role, text in roles(texts, "model")]
        config = {"system_instruction": system, "tools": [{"function_declarations": [{"name": n} for n in tools]}]}
        client.models.generate_content(model=model, contents=contents, config=config)

    return send


def local(provider):
    client = ollama.Client(provider.url)

    def send(model, system, tools, texts):
        messages = [{"role": role, "content": text} for role, text in [("system", system), *roles(texts)]]
        client.chat(model, messages, tools=[{"type": "function", "function": {"name": name}} for name in tools])

    return send


SDKS = {sdk.__name__: sdk for sdk in (chat, responses, anthropic, bedrock, gemini, local)}


class Thread:
    def __init__(self, provider, sdk):
        self.provider, self.sdk, self.send = provider, sdk, SDKS[sdk](provider)
        self.model, self.tools, self.texts = "one", ["a", "b"], []
        # Unlike any other test's, since a process remembers the prompts that it has sent.
        self.system = f"Be brief, {os.urandom(8).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}."
        self.usage = None

    def say(self, text=None):
        answer = f"answer {next(_words)}"
        self.provider.play(lambda request: self._reply(request, answer))
        self.texts.append(f"question {next(_words)}" if text is None else text)
        self.send(self.model, self.system, self.tools, self.texts)
        self.texts.append(answer)

    def _reply(self, request, answer):
        if self.sdk == "local":
            body = {"model": self.model, "message": {"role": "assistant", "content": answer}, "done": True}
        else:
            body = json.loads(scenarios.render(Say(answer), next(_words), request)[2])
            if self.usage:
                body["usageMetadata" if self.sdk == "gemini" else "usage"] = self.usage
        return Raw([json.dumps(body).encode()], headers={"content-type": "application/json"})


@pytest.fixture(params=SDKS)
def thread(request, provider, recorded):
    return Thread(provider, request.param)


@pytest.fixture
def idle(monkeypatch):
    """Moves the process's clock on."""
    monotonic, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(skipped))
    return skipped.append


def test_each_change_is_named_once_and_across_turns(thread, recorded):
    changes = {
        "tools_reordered": {"tools": ["b", "a"]},
        "tools_changed": {"tools": ["b", "a", "c"]},
        "system_changed": {"system": "It is 10:31."},
        "model_changed": {"model": "two"},
    }
    thread.say()
    for change in changes.values():
        vars(thread).update(change)
        for _ in range(2):
            with turnmeter.turn("answer"):
                thread.say()
    assert recorded.column("cache_break") == [None, *(each for name in changes for each in (name, None))]
    assert len(set(recorded.column("conversation_id"))) == 1


def test_an_edit_names_its_message(thread, recorded):
    for _ in range(3):
        thread.say()
    thread.texts[2] = "edited"
    thread.say()
    last = recorded()[-1]
    assert (last["cache_break"], last["rewritten_message"]) == (
        "history_rewritten",
        3 + (thread.sdk in ("chat", "local")),
    )
    assert last["stable_prefix_chars"] == last["catalog_chars"] + len(thread.system + "".join(thread.texts[:2]))


def test_a_sliding_window_is_blamed_once_it_slides(thread, recorded):
    for _ in range(5):
        del thread.texts[:-4]
        thread.say()
    assert recorded.column("cache_break") == [None] * 3 + ["history_rewritten"] * 2


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["yes", "again"]) | st.text(min_size=1), min_size=2, max_size=6))
def test_an_append_only_conversation_is_never_blamed(thread, recorded, texts):
    thread.texts = []
    for text in texts:
        thread.say(text)
    calls = recorded()[-len(texts) :]
    assert not any("cache_break" in call for call in calls)
    sent = len(thread.system + "".join(thread.texts[:-3]))
    assert calls[-1]["stable_prefix_chars"] == calls[-1]["catalog_chars"] + sent


def test_new_conversations_show_a_clock_and_a_drifting_order(thread, recorded):
    system = thread.system
    for minute, tools in (("31", "ab"), ("31", "ab"), ("32", "ab"), ("32", "ba")):
        thread.texts, thread.system, thread.tools = [], f"{system} It is 10:{minute}.", list(tools)
        thread.say()
    assert recorded.column("cache_break") == [None, None, "system_changed", "tools_reordered"]


def test_numbered_agents_that_take_turns_each_keep_their_prefix(thread, recorded):
    system = thread.system
    for number in (1, 2, 1, 2, 1):
        thread.texts, thread.system = [], f"You are worker {number}. {system}"
        thread.say()
    assert recorded.column("cache_break")[2:] == [None] * 3


@pytest.mark.parametrize("sdk", USAGE)
def test_a_prefix_past_its_lifetime_has_probably_expired(sdk, provider, recorded, idle):
    thread = Thread(provider, sdk)
    for seconds in (0, 290, 310):
        idle(seconds)
        thread.usage = USAGE[sdk] | ({"cachedContentTokenCount": 0} if sdk == "gemini" and seconds > 300 else {})
        thread.say()
    assert recorded.column("cache_break") == [None, None, "probably_expired"]


def test_a_lifetime_runs_from_the_start_of_the_last_request(provider, recorded, idle):
    thread = Thread(provider, "anthropic")
    thread.usage, answer = USAGE["anthropic"], provider.answer
    provider.answer = lambda request: idle(240) or answer(request)
    thread.say(), idle(120), thread.say()
    assert recorded.column("cache_break") == [None, "probably_expired"]


@pytest.mark.parametrize(("long", "seconds", "expired"), [(0, 1700, False), (0, 1900, True), (5000, 40_000, False)])
def test_openais_cache_lasts_longer_where_it_reports_writes(provider, recorded, idle, long, seconds, expired):
    thread = Thread(provider, "responses")
    written = {"cached_tokens": 0, "cache_write_tokens": 5000, "cache_write_tokens_details": {"ttl_12h_tokens": long}}
    thread.usage, thread.model = {"input_tokens": 5005, "output_tokens": 9, "input_tokens_details": written}, "gpt-6"
    thread.say(), idle(seconds), thread.say()
    assert recorded.column("cache_break") == [None, "probably_expired" if expired else None]


def test_expiry_is_told_while_other_conversations_keep_the_opening_warm(provider, recorded, idle):
    thread = Thread(provider, "anthropic")
    thread.usage = USAGE["anthropic"]
    thread.say(), idle(310)
    thread.usage = USAGE["anthropic"] | {"cache_read_input_tokens": 200}
    thread.say()
    assert recorded.column("cache_break") == [None, "probably_expired"]


def test_a_long_lifetime_a_hit_and_no_cache_at_all_are_not_expiry(provider, recorded, idle):
    long = USAGE["anthropic"] | {"cache_creation": {"ephemeral_1h_input_tokens": 5000}}
    hit = {"input_tokens": 9, "output_tokens": 9, "cache_read_input_tokens": 5000}
    off = {"input_tokens": 5000, "output_tokens": 9, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    for usage in (long, hit, off):
        thread = Thread(provider, "anthropic")
        thread.usage = usage
        thread.say(), idle(900), thread.say()
    assert recorded.column("cache_break") == [None] * 6


def test_a_tool_loop_with_a_moving_marker_is_not_blamed(provider, recorded):
    provider.play(Call("a", {"n": 1}))
    client, messages = anthropic_client(provider), [user("go")]
    for number in range(4):
        marked = (
            [*messages[:-1], messages[-1] | {"content": [each | MARK for each in messages[-1]["content"]]}]
            if number
            else messages
        )
        reply = client.messages.create(model=CLAUDE, max_tokens=9, messages=marked)
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": f"result {number}"}
        for earlier in messages[2::2]:
            if isinstance(text := earlier["content"][0]["content"], str):
                earlier["content"][0]["content"] = [{"type": "text", "text": text}]
        messages += [{"role": "assistant", "content": reply.content}, user([result])]
    assert recorded.turns() == [["first"] + ["tool_result"] * 3]
    assert recorded.column("cache_break") == [None] * 4


def test_a_completed_prefill_is_not_a_rewrite(provider, recorded):
    client, prefill = anthropic_client(provider), {"role": "assistant", "content": "Well,"}
    provider.play(Call("a", {}))
    reply = client.messages.create(model=CLAUDE, max_tokens=9, messages=[user("go"), prefill])
    whole = {"role": "assistant", "content": [{"type": "text", "text": "Well, let me look."}, *reply.content]}
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "ok"}
    client.messages.create(model=CLAUDE, max_tokens=9, messages=[user("go"), whole, user([result])])
    assert len(set(recorded.column("conversation_id"))) == 1
    assert recorded.column("cache_break") == [None, None]


def test_history_that_the_provider_holds_is_blamed_only_for_new_instructions(provider, recorded):
    create = openai_client(provider).responses.create
    last = create(model=GPT, input=[{"role": "developer", "content": "Be brief."}, user("one")])
    last = create(model=GPT, input="two", previous_response_id=last.id)
    last = create(
        model=GPT, input=[{"role": "developer", "content": "Now rhyme."}, user("three")], previous_response_id=last.id
    )
    for instructions in ("It is 10:31.", "It is 10:31.", "It is 10:32."):
        last = create(model=GPT, input="more", instructions=instructions, previous_response_id=last.id)
    assert recorded.column("cache_break") == [None, None, None, "system_changed", None, "system_changed"]


def test_a_cut_history_is_seen_after_a_summariser_has_branched_off(provider, recorded):
    thread = Thread(provider, "chat")
    thread.say("long " * 100), thread.say()
    kept = thread.texts[2:]
    thread.say("Summarise.")
    thread.texts = ["summary", "noted", *kept]
    thread.say()
    assert recorded.column("cache_break") == [None, None, None, "history_rewritten"]


def test_a_retry_keeps_the_break_of_the_attempt_that_failed(provider, recorded):
    client = openai_client(provider)
    ask(client, "one")
    provider.play(Fail(429), Say("done"))
    history = [user("one"), {"role": "assistant", "content": "done"}, user("two")]
    ask(client, messages=[{"role": "system", "content": "New."}, *history])
    assert recorded.column("cache_break") == [None, "system_changed", "system_changed"]
