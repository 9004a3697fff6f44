import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers
from support import shared, turnmeter
from support.events import PRICES, T0, call, failed, values, write

from turnmeter import billing, prices
from turnmeter.events.calls import Usage
from turnmeter.prices import public
from turnmeter.prices.rates import RATE_NAMES

HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "deepseek": "api.deepseek.com",
    "aws": "bedrock-runtime.us-east-1.amazonaws.com",
    "perplexity": "api.perplexity.ai",
    "openrouter": "openrouter.ai",
}


@pytest.fixture(autouse=True)
def _settings_are_read_again():
    prices.configured.cache_clear()
    yield
    prices.configured.cache_clear()


def costs(settings, *calls):
    """Each call's cost, which SQL and the recorder's Python must agree on."""
    Path("turnmeter.toml").write_text(settings)
    write(*calls)
    by_id = dict(values("SELECT event_id, cost_usd FROM calls"))
    in_sql = [by_id[each.event_id] for each in calls]
    in_python = [
        billing.cost_usd(each.host, each.model, each.service_tier, each.started_at, each.usage) for each in calls
    ]
    assert in_sql == pytest.approx(in_python)
    return in_sql


def random_usage(rng):
    fresh, read, write_5m, write_1h, audio = (rng.choice((0, rng.randrange(150_000))) for _ in range(5))
    output = rng.randrange(5000)
    return Usage(
        input_tokens=fresh + read + write_5m + write_1h + audio,
        cache_read_tokens=read,
        cache_write_tokens=write_5m + write_1h,
        cache_write_1h_tokens=write_1h,
        input_audio_tokens=audio if not read else 0,
        output_tokens=output,
        output_audio_tokens=rng.choice((0, output // 2)),
        web_searches=rng.randrange(3),
    )


def test_python_and_sql_agree_on_any_counts_however_impossible():
    rng = random.Random(2)
    rates = "".join(f"{name} = {rng.uniform(1, 99)}\n" for name in RATE_NAMES)

    def usage():
        counts = {name: rng.choice((None, 0, rng.randrange(999))) for name in Usage.__struct_fields__[1:]}
        return Usage(**counts | {rng.choice(("input_tokens", "output_tokens")): rng.randrange(999)})

    assert all(costs(f'[[prices]]\nmodel = "m"\n{rates}', *(call(usage=usage()) for _ in range(1000))))


def test_listed_models_cost_what_genai_prices_says():
    rng, calls, expected = random.Random(1), [], []
    for provider in (provider for provider in providers if provider.id in HOSTS):
        host = HOSTS[provider.id]
        for model in rng.sample(provider.models, min(60, len(provider.models))):
            for _ in range(4):
                usage, at = random_usage(rng), rng.uniform(-5e7, 2e7)
                tier = rng.choice((None, "default", "flex", "priority"))
                rate = prices.configured().rate(host, model.id, tier, None, T0 + at, usage.input_tokens)
                if not (rate and rate.by_token) or rate.stands_in_for or "litellm" in rate.source:
                    continue
                counts = {name: getattr(usage, name) for name in usage.__struct_fields__[1:]}
                try:
                    oracle = genai_prices.calc_price(
                        genai_prices.Usage(**{name: count for name, count in counts.items() if count}),
                        model.id,
                        provider_api_url=f"https://{host}/",
                        genai_request_timestamp=datetime.fromtimestamp(T0 + at, UTC),
                        price_context={"service_tier": tier} if tier else None,
                    )
                except (ValueError, LookupError):  # it will not guess how audio and the cache overlap
                    continue
                calls.append(call(at, host=host, model=model.id, service_tier=tier, usage=usage))
                expected.append(float(oracle.total_price))
    assert len(calls) > 400
    assert costs("", *calls) == pytest.approx(expected)


def test_every_recorded_model_that_the_list_knows_is_priced():
    seen = set()
    for line in gzip.decompress(shared("data/traffic/exchanges.jsonl.gz").read_bytes()).splitlines():
        exchange = json.loads(line)
        body = exchange.get("response_body") or ""
        if body.startswith("{") and not exchange["stream"] and exchange["status"] == 200:
            reply = json.loads(body)
            seen.add((exchange["url"].split("/")[2], reply.get("model") or reply.get("modelVersion") or ""))
    known = 0
    for host, model in seen:
        try:
            genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=f"https://{host}/")
        except LookupError:
            continue
        known += 1
        assert public.find(host, model, None, None), (host, model)
    assert known > 50


def test_a_neighbours_price_is_never_taken():
    settings = '[[prices]]\nmodel = "m-4"\ninput = 1\noutput = 1\n'
    names = ["m-4", "M-4-2026-01-31", "m-4.7", "m-4-mini"]
    assert costs(settings, *(call(model=name) for name in names)) == pytest.approx([0.00011, 0.00011, None, None])
    assert "m-4-mini and m-4.7" in " ".join(turnmeter("report", "cost").stdout.split())


@pytest.mark.parametrize(
    ("host", "model", "basis"),
    [
        ("api.anthropic.com", "claude-haiku-4-5-20251001", "provider"),
        ("api.anthropic.com", "claude-sonnet-4-20250514", "provider"),
        ("us-east5-aiplatform.googleapis.com", "claude-sonnet-4@20250514", "provider"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", "provider"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "amazon.nova-micro-v1:0", "provider"),
        ("api.openai.com", "ft:gpt-4o-2024-08-06:acme::abc", "provider"),
        ("127.0.0.1", "gpt-4o", "maker"),
        ("gateway.example", "openai/gpt-4o", "maker"),
        (None, "gemini-2.5-flash", "maker"),
        ("api.anthropic.com", "claude-haiku-4-5-mini", None),
        ("api.anthropic.com", "claude-opus-4-10", None),
        ("api.openai.com", "gpt-4o.7", None),
        ("api.groq.com", "gpt-4o", None),
        ("localhost", "deepseek-r1:7b", None),
    ],
)
def test_which_list_prices_a_model(host, model, basis):
    found = public.find(host, model, None, None)
    assert (found and found.basis) == basis


def test_a_listed_model_with_no_token_rates_is_unpriced():
    assert public.find("api.openai.com", "whisper-1", None, None)
    assert costs("", call(model="whisper-1")) == [None]


def test_hour_long_cache_writes_have_their_own_rate():
    settings = '[[prices]]\nmodel = "m"\ninput = 5\noutput = 0\ncache_write = 6.25\ncache_write_1h = 10\n'
    usage = Usage(input_tokens=10**6, output_tokens=0, cache_write_tokens=10**6, cache_write_1h_tokens=400_000)
    assert costs(settings, call(usage=usage)) == [7.75]


def test_a_tier_reprices_the_whole_request():
    entry = '[[prices]]\nmodel = "m"\noutput = 0\n'
    settings = f"{entry}above_input_tokens = 200000\ninput = 2\ncache_read = 0.2\n{entry}input = 1\n"
    settings += f'{entry}service_tier = "flex"\ninput = 0.5\n'
    long = Usage(input_tokens=210_000, output_tokens=0, cache_read_tokens=60_000)
    calls = call(usage=long), *(call(tokens=(200_000, 0), service_tier=tier) for tier in ("default", "flex"))
    assert costs(settings, *calls) == pytest.approx([0.312, 0.2, 0.1])


def test_history_is_priced_by_its_date_and_repriced_when_rates_are_added():
    midnight = datetime(2026, 6, 1, tzinfo=UTC).timestamp() - T0
    write(call(midnight - 0.001, (10**6, 0)), call(midnight, (10**6, 0)))
    assert values("SELECT cost_usd, cost_missing FROM turns") == [(None, True)]
    entry = '[[prices]]\nmodel = "m"\noutput = 0\n'
    Path("turnmeter.toml").write_text(f"{entry}input = 4\nsince = 2026-06-01\n{entry}input = 5\n")
    assert values("SELECT cost_usd, cost_missing FROM turns") == [(9, False)]


def test_the_list_applies_where_an_override_does_not():
    settings = '[[prices]]\nmodel = "gpt-4o*"\nhost = "localhost"\ninput = 0\noutput = 0\n'
    calls = (call(tokens=(10**6, 0), model="gpt-4o", host=host) for host in ("localhost", "api.openai.com"))
    assert costs(settings, *calls) == [0, 2.5]


def test_impossible_counts_never_cost_more_tokens_than_were_sent():
    usage = Usage(input_tokens=2168, output_tokens=0, cache_read_tokens=2161, cache_write_tokens=2161)
    assert costs(PRICES + "cache_read = 100\ncache_write = 2000\n", call(usage=usage)) == pytest.approx([0.2301])


def test_zero_is_a_count_and_absence_is_not():
    Path("turnmeter.toml").write_text(PRICES)
    cut = failed(4, 200, error_type="stream_cut")
    write(call(0, (0, 0)), call(1, None), failed(2), call(3, (25, None), outcome="cancelled"), cut)
    assert values("SELECT input_tokens, cost_usd, cost_missing FROM calls ORDER BY n") == [
        (0, 0, False),
        (None, None, True),
        (None, None, False),
        (25, 0.025, True),
        (None, None, True),
    ]


def test_a_reported_cost_wins_and_each_billed_model_has_its_own_rate():
    Path("turnmeter.toml").write_text(PRICES)
    own, advisor = Usage(input_tokens=1000, output_tokens=0), Usage(model="gpt-4o", input_tokens=10**6, output_tokens=0)
    write(
        call(0, reported_cost_usd=0.5),
        call(1, None, model="other", reported_cost_usd=0.0),
        call(2, usage_by_model=(own, advisor)),
        call(3, usage_by_model=(own, Usage(model="other", input_tokens=5, output_tokens=5))),
    )
    found = values("SELECT cost_usd, unpriced_model, cost_missing FROM calls ORDER BY n")
    assert found == [(0.5, None, False), (0, None, False), (3.5, None, False), (1, "other", True)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("input = 1", "`output`"),
        ("input = -1\noutput = 1", ">= 0"),
        ("input = nan\noutput = 1", "input"),
        ("input = 1\noutput = 1\ncached = 1", "unknown field `cached`"),
        ('input = 1\noutput = 1\nhost = "https://api.openai.com"', "no scheme or port"),
        ('input = 1\noutput = 1\nsince = "01/02/2026"', "since"),
    ],
)
def test_a_bad_override_is_named(entry, message):
    Path("turnmeter.toml").write_text(f'[[prices]]\nmodel = "m"\n{entry}\n')
    write(call())
    assert message in turnmeter("report", status=2).stderr


def test_fast_mode_costs_what_the_list_says():
    opus = {"host": "api.anthropic.com", "model": "claude-opus-5", "tokens": (10**6, 10**6)}
    assert costs("", call(service_tier="standard", **opus), call(service_tier="fast", **opus)) == [30, 60]
    assert "No price" not in turnmeter("report", "cost").stdout


def test_a_tier_with_no_listed_rates_is_named_until_it_is_given_some():
    write(call(host="bedrock-runtime.eu-west-1.amazonaws.com", model="amazon.nova-micro-v1:0", service_tier="priority"))
    assert "No price is known for priority tier" in turnmeter("report", "cost").stdout
    assert values("SELECT cost_usd > 0, cost_missing FROM calls") == [(True, True)]
    Path("turnmeter.toml").write_text('[[prices]]\nmodel = "amazon.*"\ninput = 1\noutput = 1\n')
    assert "No price" not in turnmeter("report", "cost").stdout


@pytest.mark.parametrize("snapshot", ["2024-05-13", "20240513", "0613", "05-20", "09-2025", "001"])
def test_an_entry_covers_a_snapshot_unless_that_has_its_own(snapshot):
    rates = {f"a-{snapshot}": 5, "a": 1, "b": 2}
    settings = "".join(f'[[prices]]\nmodel = "{name}"\ninput = {rate}\noutput = 0\n' for name, rate in rates.items())
    assert costs(settings, *(call(tokens=(10**6, 0), model=f"{name}-{snapshot}") for name in "ab")) == [5, 2]
