import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support import turnmeter as command
from support.clients import GPT, ask, openai_client, user
from support.deliveries import tables
from support.events import query, values
from support.planted import assert_no_marker, reading_outputs, stored_bytes
from support.provider import Fail, Raw, Say

import turnmeter
from turnmeter.recorder.mail import inboxes
from turnmeter.recorder.mail.names import is_name
from turnmeter.recorder.mail.texts import Finder, Fingerprint

STATES = "SELECT state FROM deliveries ORDER BY sent_at, recipient"


def prose(seed, words=40):
    rng = random.Random(seed)
    return "Status of the work: " + " ".join(f"w{rng.randrange(500)}" for _ in range(words)) + '.\n"Señal" C:\\tmp'


def states():
    return [state for (state,) in values(STATES)]


@pytest.fixture
def client(provider):
    return openai_client(provider, max_retries=0)


@pytest.fixture
def mailbox(recorded):
    return turnmeter.Mailbox("crew")


def test_each_state_comes_from_what_the_recipients_call_held(mailbox, client):
    texts = [prose(seed) for seed in range(3)]
    for text in texts:
        mailbox.sent("lead", "coder", text)
    mailbox.sent("lead", ["human", "idle"], texts[2])
    with mailbox.turn("coder"):
        ask(client, f"Inbox:\n[lead] {texts[0]}\n[lead] {texts[1][:110]}...")
    with mailbox.turn("human"):
        pass
    with mailbox.turn("stranger"):
        ask(client, texts[2])
    assert states() == ["shown", "partial", "dropped", "unknown", "pending"]


def test_a_message_that_is_shown_late_was_not_dropped(mailbox, client):
    mailbox.sent("lead", "coder", prose(1))
    for prompt in ("nothing", prose(1)):
        with mailbox.turn("coder"):
            ask(client, prompt)
    assert states() == ["shown"]


def test_a_message_sent_during_a_turn_is_pending(mailbox, client):
    with mailbox.turn("coder"):
        mailbox.sent("lead", "coder", prose(1))
        ask(client)
    mailbox.dropped(mailbox.sent("lead", "coder", prose(2)), "coder")
    mailbox.shown(mailbox.sent("lead", "coder", prose(3)), "coder")
    assert states() == ["pending", "dropped", "shown"]


def test_a_short_message_is_not_found_in_a_sentence_or_in_the_models_own_reply(mailbox, client):
    for sender in ("first", "second"):
        mailbox.sent(sender, "coder", "OK")
    with mailbox.turn("coder"):
        ask(client, messages=[user("Is it OK to go?"), {"role": "assistant", "content": "OK"}, user("second said: OK")])
    assert states() == ["dropped", "shown"]


def test_history_that_the_provider_holds_may_hold_a_message(mailbox, client):
    mailbox.sent("lead", "coder", prose(1))
    with mailbox.turn("coder"):
        client.responses.create(model=GPT, input="go on", previous_response_id="resp_1")
    assert states() == ["unknown"]


def test_only_answered_calls_are_appearances(mailbox, provider, client):
    provider.play(Fail(500), Fail(500), Say("done"))
    mailbox.sent("lead", "coder", prose(1))
    with pytest.raises(openai.InternalServerError), mailbox.turn("coder"):
        ask(client, prose(1))
    assert states() == ["unknown"]
    with mailbox.turn("coder"):
        ask(client.with_options(max_retries=1), prose(1))
        ask(client, messages=[user(prose(1)), {"role": "assistant", "content": "done"}, user("more")])
    assert (len(provider.requests), values("SELECT appearances FROM team_edges")) == (4, [(2,)])


def test_an_edge_costs_its_share_of_real_tokens_at_cached_and_full_prices(mailbox, provider, client):
    Path("turnmeter.toml").write_text('[[prices]]\nmodel = "m"\ninput = 1000\noutput = 0\ncache_read = 100\n')
    usage = {"prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 600}}
    answer = {"model": "m", "choices": [{"message": {"content": "done"}, "finish_reason": "stop"}], "usage": usage}
    provider.play(Raw([json.dumps(answer).encode()], headers={"content-type": "application/json"}))
    texts = {"early": "a" * 500, "late": "b" * 500}
    for sender, text in texts.items():
        mailbox.sent(sender, "coder", text)
    with mailbox.turn("coder"):
        ask(client, model="m", messages=list(map(user, texts.values())))
    edges = values("SELECT sender, tokens, cached_tokens, cost_usd FROM team_edges ORDER BY 1")
    assert edges == [("early", 500, 500, 0.05), ("late", 500, 100, 0.41)]
    assert values("SELECT round(cost_usd, 9), agent_message_tokens, new_input_tokens FROM calls") == [(0.46, 1000, 0)]
    assert re.search(r"other agents +1,000 +\$0.4600 +100%", command("show").stdout)


RECIPIENT = """
import sys, openai, turnmeter
turnmeter.install()
url, read, missed = sys.argv[1:]
mailbox = turnmeter.Mailbox("crew")
mailbox.received(read, "lead", "coder", "Review the parser")
with mailbox.turn("coder"):
    mailbox.received(missed, "lead", "coder", "Lunch is at noon")
    openai.OpenAI(base_url=url, api_key="key").responses.create(model="m", input="lead: Review the parser")
mailbox.answered(read, "coder")
"""


def test_another_process_can_read_and_answer(mailbox, provider):
    ids = [mailbox.sent("lead", "coder", text, kind="request") for text in ("Review the parser", "Lunch is at noon")]
    subprocess.run([sys.executable, "-c", RECIPIENT, provider.url + "/v1", *ids], check=True)
    found = values("SELECT state, is_open, wait_ms > 0, open_ms > 0 FROM deliveries ORDER BY sent_at")
    assert found == [("shown", False, True, None), ("dropped", True, None, True)]


def test_a_pickled_mailbox_carries_no_fingerprints(mailbox):
    empty = pickle.dumps(mailbox)
    mailbox.sent("lead", "coder", prose(1))
    assert pickle.dumps(mailbox) == empty
    pickle.loads(empty).sent("lead", "coder", "hello")
    assert values("SELECT DISTINCT team FROM deliveries") == [("crew",)]


def test_a_mailbox_that_is_never_followed_up_knows_no_states(mailbox):
    mailbox.sent("lead", "coder", "hello")
    assert states() == ["unknown"]


def test_without_recording_a_mailbox_does_nothing(data_dir):
    mailbox = turnmeter.Mailbox()
    with mailbox.turn("coder"):
        mailbox.answered(mailbox.sent("lead", "coder", "hello"), "coder")
    assert not data_dir.exists()


def test_an_inbox_forgets_its_older_half(mailbox, client):
    for number in range(inboxes.MAX_DELIVERIES + 1):
        mailbox.sent("lead", "coder", f"note {number}")
    with mailbox.turn("coder"):
        ask(client, f"note 1\nnote {inboxes.MAX_DELIVERIES}")
    half = inboxes.MAX_DELIVERIES // 2
    assert dict(values("SELECT state, count(*) FROM deliveries GROUP BY 1")) == {
        "unknown": half,
        "dropped": half,
        "shown": 1,
    }


@given(
    st.sets(st.integers(0, 29)),
    st.sampled_from([str, json.dumps, lambda text: " ".join(text.split()), lambda text: json.dumps(json.dumps(text))]),
)
def test_exactly_the_messages_that_a_text_holds_are_found_however_it_is_wrapped(held, wrap):
    finder, texts = Finder(), [prose(seed, 5 + seed) for seed in range(30)]
    for text in texts:
        finder.add(Fingerprint(text))
    found = finder.find(wrap("".join(f"agent {seed} said {texts[seed]}\n" for seed in held)))
    assert [(each.key, each.whole) for each in found] == [(Fingerprint(texts[seed]).key, True) for seed in held]


@pytest.mark.parametrize("name", ["web_surfer", "Tier 2 Support Agent", "math tutor", "研究员", "worker-3"])
def test_names_are_kept(name):
    assert is_name(name)


def test_no_text_and_no_sentence_for_a_name_is_written(mailbox, client, data_dir):
    sender, recipient = "PLANTED_sender was said", "Who PLANTED it?"
    for text in ("PLANTED_short", "PLANTED_long " + prose(1)):
        mailbox.answered(mailbox.sent(sender, recipient, text, kind="request"), recipient)
        with mailbox.turn(recipient):
            ask(client, f"Inbox: {text}")
    assert states() == ["shown", "shown"]
    assert_no_marker(stored_bytes(data_dir) + reading_outputs() + command("replay").stdout)


def test_the_example_drops_what_its_cap_says_and_replays_to_the_same():
    dropped = int(command("run", "--", sys.executable, ROOT / "examples/team/team.py").stdout.split()[0])
    assert query("SELECT count(*) AS n FROM deliveries WHERE state = 'dropped'") == [{"n": dropped}]
    recorded, replayed = tables("replay", "--cap", "6")["replay"]
    assert dropped > 0
    assert recorded | {"policy": "replayed", "not_replayed": replayed["not_replayed"]} == replayed
    assert tables("replay", "--requests-first")["replay"][1]["requests_lost"] == 0 < recorded["requests_lost"]
