"""Budgets, SQL and `check` give one answer, whatever became of a call."""

import random
from itertools import product
from pathlib import Path

import pytest
from support.events import call, query, turn, values, write

from turnmeter import billing
from turnmeter.analysis.gate import check
from turnmeter.budgets import Budget
from turnmeter.events.calls import Call, Usage
from turnmeter.recorder.budgets.charges import charge
from turnmeter.store import Filter, Store

SETTINGS = """
[[prices]]
model = "m"
input = 3
output = 15
web_searches = 10

[[prices]]
model = "voice"
characters = 15
"""
MODELS = [
    *(("api.openai.com", name) for name in ("m", "voice", "gpt-5.5", "gpt-4o", "whisper-1", "next-year", None)),
    *((host, "claude-opus-5") for host in ("api.anthropic.com", "us-east5-aiplatform.googleapis.com", None)),
    ("localhost", "llama3"),
]
ENDINGS = [
    *[("ok", 200, None)] * 6,
    *(("cancelled", status, None) for status in (None, 200)),
    *(("error", 200, name) for name in ("stream_cut", "RemoteProtocolError", "overloaded_error", "invalid_response")),
    *(("error", None, name) for name in ("ReadTimeout", "ConnectError")),
    *(("error", status, "TimeoutError") for status in (408, 429, 500, 504)),
]
COLUMNS = ("cost_usd", "cost_missing", "usage_missing", "unpriced_model", "unpriced_item")


def random_usage(rng, model=None):
    usual = {"input_tokens": rng.choice((None, 0, 900, 900, 300_000)), "output_tokens": rng.choice((None, 0, 70, 70))}
    rare = {name: rng.randrange(999) for name in Usage.__struct_fields__[3:] if rng.random() < 0.05}
    return Usage(model=model, **usual, **rare)


def random_call(rng, number):
    (host, model), (outcome, status, error_type) = rng.choice(MODELS), rng.choice(ENDINGS)

    def seldom(*options):
        return rng.choice(options) if rng.random() < 0.12 else None

    return call(
        number,
        turn_id=f"t{number}",
        run_id=f"run{number}",
        host=host,
        model=model,
        outcome=outcome,
        status=status,
        error_type=error_type,
        api=seldom("ollama", "images") or "openai-chat",
        embedding=bool(seldom(True)),
        service_tier=seldom("flex", "priority", "batch", "gold", "local"),
        region=seldom("us", "mars"),
        stop_reason=seldom("queued"),
        usage=random_usage(rng) if rng.random() < 0.7 else None,
        usage_by_model=seldom(tuple(random_usage(rng, rng.choice(MODELS)[1]) for _ in range(2))) or (),
        reported_cost_usd=seldom(0.0, 0.25),
        unpriced_item=seldom("code_container"),
        reply_chars=rng.choice((0, 0, 801)),
        new_input_chars=rng.randrange(9000),
        first_token_ms=seldom(200.0, 60_000.0),
        max_output_tokens=seldom(500),
    )


@pytest.fixture
def calls():
    Path("turnmeter.toml").write_text(SETTINGS)
    rng = random.Random(13)
    made = [random_call(rng, number) for number in range(1500)]
    write(*made, *(turn(n, turn_id=each.turn_id, run_id=each.run_id) for n, each in enumerate(made)))
    return made


def test_sql_gives_each_call_the_bill_that_python_does(calls):
    estimates = "estimated_input_tokens, estimated_output_tokens"
    found = query(f"SELECT event_id, input_tokens, output_tokens, {estimates}, {', '.join(COLUMNS)} FROM calls")
    rows = {row["event_id"]: row for row in found}
    for each in calls:
        bill, row = billing.bill(each), rows[each.event_id]
        assert {name: row[name] for name in COLUMNS} == pytest.approx({name: getattr(bill, name) for name in COLUMNS})
        assert sum(count or 0 for name, count in row.items() if name.endswith("_tokens")) == billing.tokens(each)
    for name in COLUMNS:  # or the sample would prove little
        assert 50 < sum(bool(row[name]) for row in found) < len(found) - 50


def test_what_is_held_for_a_call_is_what_it_is_charged_if_it_uses_that_much(calls):
    models = [*MODELS, ("api.perplexity.ai", "sonar")]  # which has a fee for each request
    for (host, model), tier, tokens in product(models, (None, "gold", "local"), (900, 300_000)):
        sent = Call(started_at=calls[0].started_at, host=host, model=model, service_tier=tier)
        held = billing.expected_usd(sent, tokens, 70)
        sent.usage = Usage(input_tokens=tokens, output_tokens=70)
        assert held == pytest.approx(billing.bill(sent).budget_usd)


def test_a_budget_charges_a_turns_cost_and_more_only_where_that_is_a_lower_bound(calls):
    turns = {turn_id: rest for turn_id, *rest in values("SELECT turn_id, cost_usd, cost_missing FROM turns")}
    for each in calls:
        (_, _, nanodollars), estimated = charge(each, priced=True)
        charged = nanodollars / 1e9
        cost_usd, lower_bound = turns[each.turn_id]
        assert estimated == lower_bound
        assert charged >= (cost_usd or 0) - 1e-9 if lower_bound else charged == pytest.approx(cost_usd, abs=1e-9)


def test_check_passes_only_a_cost_that_is_known(calls):
    verdicts = set()
    for each in [each for each in calls if each.outcome != "error" and not each.embedding][:12]:
        with Store.open(Filter(run=each.run_id)) as store:
            verdict, _ = check(store, [Budget(max_usd=1000)])
        assert verdict == ("unknown" if billing.bill(each).cost_missing else "passed")
        verdicts.add(verdict)
    assert len(verdicts) == 2
