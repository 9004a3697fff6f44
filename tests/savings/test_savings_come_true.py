"""What `spend`, `whatif` and the findings say, beside what a provider then bills."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from pytest import approx  # noqa: PT013
from support.librarian import PRICES, Account, Setup, billed, serve
from support.provider import Raw

from turnmeter import prices
from turnmeter.cli import main


@pytest.fixture
def record(provider, recorded):
    def run(setup):
        provider.play(Account(setup))
        with httpx.Client(base_url=provider.url) as client:
            post = client.post
            serve(lambda body, move: post("/v1/chat/completions", json=body, headers={"x-move": move}).json(), setup)
        return billed(setup)

    Path("turnmeter.toml").write_text(PRICES)
    prices.configured.cache_clear()
    yield run
    prices.configured.cache_clear()


def ask(command):
    result = CliRunner().invoke(main, [*shlex.split(command), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def true_saving(setup, **change):
    return approx(billed(setup).usd - billed(replace(setup, **change)).usd, rel=0.1, abs=0.005 * billed(setup).usd)


def saved(options):
    answer = ask(f"whatif {options}")
    return answer["cost_usd"] - answer["whatif_usd"]


@pytest.mark.parametrize("setup", [Setup(), Setup(clock=True), Setup(miss_rate=0.2)], ids=["cached", "clock", "flaky"])
def test_each_change_saves_what_the_provider_would_have_taken_off(record, setup):
    record(setup)
    changes = {
        "--model gpt-5-small": {"model": "gpt-5-small"},
        "--cache off": {"caches": False},
        "--cap-result records=500": {"cap": ("records", 500)},
        "--cap-result *=1000 --drop-tool admin_*": {"cap": ("*", 1000), "unused": False},
        "--fix unused_tools": {"unused": False},
        "--keep-turns 1": {"keep_turns": 1},
        "--keep-turns 6": {"keep_turns": 6},
    }
    if not setup.miss_rate:  # a call that is left out takes its luck with it
        changes |= {"--fix loop": {"loops": False}, "--fix system_changed": {"clock": False}}
    expected = {options: true_saving(setup, **change) for options, change in changes.items()}
    assert {options: saved(options) for options in changes} == expected


def test_spend_names_what_put_each_token_there(record):
    bill = record(Setup())
    rows = ask("sql 'select origin, tool, sum(cost_usd) as usd from spend group by all'")
    found = {(row["origin"], row["tool"]) if row["tool"] else row["origin"]: row["usd"] for row in rows}
    assert sum(found.values()) == approx(bill.usd)
    for origin in (("tool_result", "search"), ("tool_result", "records"), "reply", "input", "output"):
        assert found[origin] == approx(bill.by_origin[origin], rel=0.1, abs=0.005 * bill.usd)
    assert found["catalog"] + found["system"] == approx(bill.by_origin["catalog"] + bill.by_origin["system"], rel=0.02)


def test_findings_are_ranked_by_their_savings_and_counted_once_together(record):
    record(setup := Setup(clock=True))
    report = ask("report cost")
    findings, [totals] = report["findings"], report["tables"]["totals"]["rows"]
    savings = [finding["saving_usd"] for finding in findings]
    rules = {"system_changed", "loop", "carried_results", "long_session"}
    assert {finding["rule"] for finding in findings} == rules
    assert savings == sorted(savings, reverse=True)
    assert savings == [approx(saved(finding["whatif"])) for finding in findings]
    assert max(savings) < totals["saving_usd"] < sum(savings)
    assert totals["saving_usd"] == approx(saved(" ".join(f"--fix {rule}" for rule in rules)))
    capped = next(finding for finding in findings if "records" in finding["title"])
    assert capped["saving_usd"] == true_saving(setup, cap=("records", 2000))


def test_a_change_that_costs_more_says_so_and_what_it_assumes(record):
    record(Setup())
    answer = ask("whatif --keep-turns 6")
    assert answer["whatif_usd"] > answer["cost_usd"]
    assert "more" in answer["summary"][0]
    assert "nothing of quality" in answer["notes"][0]
    assert "No replayed result is from a tool named serch." in ask("whatif --cap-result serch=9")["summary"]


def test_every_receipt_has_a_tree_that_adds_up_and_names_what_earlier_turns_left(record):
    record(Setup())
    [last] = ask("sql 'select turn_id, session_id from turns order by started_at desc limit 1'")
    for id, table in ((last["turn_id"], "turn"), (last["session_id"], "session")):
        tables = ask(f"show {id}")["tables"]
        rows = tables["spend"]["rows"]
        assert sum(row["cost_usd"] for row in rows if not row["depth"]) == approx(tables[table]["rows"][0]["cost_usd"])
        [results] = [row["cost_usd"] for row in rows if row["item"] == "tool results"]
        assert sum(row["cost_usd"] for row in rows if row["tool"]) == approx(results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name a change"),
        ("--fix nothing", "Use one of"),
        ("--cap-result search", "TOOL=CHARS"),
        ("--keep-turns -1", "range"),
        ("--model no-such-model", "unpriced"),
    ],
)
def test_a_change_that_cannot_be_replayed_is_refused(record, options, message):
    record(Setup())
    result = CliRunner().invoke(main, ["whatif", *options.split()])
    assert (result.exit_code, message in result.stderr) == (2, True)


MARKED = [{"type": "text", "text": "word " * 2000, "cache_control": {"type": "ephemeral"}}]


@pytest.mark.parametrize(
    ("path", "fields", "advice"),
    [
        ("messages", {"system": "word " * 2000}, "Put cache_control"),
        ("messages", {"system": MARKED}, "The request asks for caching"),
        ("responses", {"instructions": "word " * 2000}, "Switch on"),
        ("responses", {"instructions": "word " * 2000, "prompt_cache_key": "k"}, "The request asks for caching"),
    ],
)
def test_no_advice_is_given_that_the_request_already_follows(provider, recorded, path, fields, advice):
    usage = {"input_tokens": 2100, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 0}}
    model, key = ("claude-sonnet-4-5", "messages") if path == "messages" else ("gpt-5", "input")
    reply = {"type": "message", "content": []} if path == "messages" else {"object": "response", "status": "completed"}
    body = json.dumps(reply | {"model": model, "usage": usage}).encode()
    provider.play(Raw([body], headers={"content-type": "application/json"}))
    for n in range(5):
        request = {"model": model, key: [{"role": "user", "content": f"Ticket {n}"}], **fields}
        httpx.post(f"{provider.url}/v1/{path}", json=request)
    [finding] = ask("report cache")["findings"]
    assert finding["fix"].startswith(advice)
