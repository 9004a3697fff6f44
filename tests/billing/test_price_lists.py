"""The two public lists, and `turnmeter prices`."""

import json
from pathlib import Path

import pytest
from support import sql, turnmeter
from support.events import call, write
from support.provider import Raw
from support.replies import plain

from turnmeter.prices import PriceList

NOW = 1_799_000_000
OPENAI, GEMINI, VERTEX = "api.openai.com", "generativelanguage.googleapis.com", "aiplatform.googleapis.com"
BEDROCK, SONNET = "bedrock-runtime.us-east-1.amazonaws.com", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MODEL = {"id": "next-year", "match": {"equals": "next-year"}, "prices": {"input_mtok": 7, "output_mtok": 70}}
LIST = [{"id": "openai", "name": "OpenAI", "api_pattern": r"https://api\.openai\.com", "models": [MODEL]}]


@pytest.mark.parametrize(
    ("host", "model", "tier", "tokens", "usd", "lacking"),
    [
        (OPENAI, "gpt-5.5", "batch", 0, 2.5, None),
        (OPENAI, "gpt-5.5", "scale", 0, 5, "scale_tier"),
        (f"eu.{OPENAI}", "gpt-5.5", None, 0, 5.5, None),
        (f"eu.{OPENAI}", "gpt-4o", None, 0, 2.5, None),
        ("shop.openai.azure.com", "gpt-5.5", "priority", 0, 12.5, None),
        (GEMINI, "gemini-3.5-flash", "priority", 0, 2.7, None),
        (GEMINI, "gemini-2.5-pro", None, 0, 1.5, None),  # rerouted to a Flash model
        (VERTEX, "gemini-2.5-pro", None, 0, 1.25, None),
        (VERTEX, "gemini-3.5-flash", "offpeak", 0, 0.75, "offpeak_tier"),
        (VERTEX, "gemini-3.5-flash", "provisioned", 0, 1.5, "provisioned_tier"),
        (f"us-east5-{VERTEX}", "claude-opus-5-5", None, 0, 4.4, None),
        ("api.together.ai", "openai/gpt-oss-120b", None, 0, 0.15, None),
        (BEDROCK, SONNET, None, 300_000, 6.6, None),
        (BEDROCK, f"arn:aws:bedrock:us-east-1:1:inference-profile/{SONNET}", None, 0, 3.3, None),
        (BEDROCK, "claude-opus-5-5", None, 0, 4.4, None),  # as the reply to an application profile names it
        (BEDROCK, "eu.amazon.nova-pro-v1:0", None, 0, 1.05, None),
        ("bedrock-mantle.us-east-1.api.aws", "openai.gpt-oss-120b", None, 0, 0.15, None),
    ],
)
def test_a_rate_follows_its_host_tier_and_size_or_says_what_it_lacks(host, model, tier, tokens, usd, lacking):
    rate = PriceList().rate(host, model, tier, None, NOW, tokens)
    assert (rate.input, rate.stands_in_for) == (pytest.approx(usd), lacking)


def shown(*words):
    return json.loads(turnmeter("prices", *words, "--json").stdout)["tables"]["prices"]["rows"]


def test_the_command_shows_rates_with_their_source_and_date():
    short, long, unknown = shown("gpt-5.5", "next-year", "--host", f"https://{OPENAI}/v1")
    assert [(row["input"], row["above_input_tokens"]) for row in (short, long)] == [(5, None), (10, 272_000)]
    assert short["source"].startswith("genai-prices 0.")
    assert unknown["basis"] is None
    Path("turnmeter.toml").write_text('[[prices]]\nmodel = "m"\ninput = 1\noutput = 2\nsince = 2026-03-01\n')
    write(call(), call(service_tier="default"))
    assert [(row["model"], row["source"], row["since"]) for row in shown()] == [("m", "settings", "2026-03-01")]
    assert "in force since 2026-03-01" in turnmeter("prices").stdout


@pytest.mark.parametrize("from_url", [False, True])
def test_an_update_reprices_history_and_keeps_what_it_lacks(provider, from_url):
    write(call(0, (10**6, 0), model="next-year"), call(1, (10**6, 0), model="gpt-4o"))
    assert [row["cost_usd"] for row in sql("SELECT cost_usd FROM calls ORDER BY n")] == [None, 2.5]
    provider.play(plain(LIST))
    Path("list.json").write_text(json.dumps(LIST), encoding="utf-16")
    assert "1 model " in turnmeter("prices", "update", provider.url if from_url else "list.json").stdout
    assert [row["cost_usd"] for row in sql("SELECT cost_usd FROM calls ORDER BY n")] == [7, 2.5]
    assert "updated" in shown("next-year", "--host", OPENAI)[0]["source"]
    assert len(provider.requests) == from_url


def test_a_listed_model_with_half_its_rates_is_a_lower_bound():
    Path("list.json").write_text(json.dumps(LIST).replace('"input_mtok": 7', '"input_mtok": null'))
    turnmeter("prices", "update", "list.json")
    write(call(model="next-year"))
    assert sql("SELECT unpriced_item FROM calls WHERE cost_missing") == [{"unpriced_item": "input_rates"}]


@pytest.mark.parametrize("reply", [Raw([b"<html>"]), plain([]), plain({"models": 1}), plain([{}]), plain(LIST, 404)])
def test_a_bad_update_is_refused_and_changes_nothing(provider, data_dir, reply):
    provider.play(reply)
    said = turnmeter("prices", "update", provider.url + "/?key=SECRET", status=2).stderr
    assert "The prices were not updated from 127.0.0.1" in said
    assert "SECRET" not in said
    assert not (data_dir / "prices.json").exists()
