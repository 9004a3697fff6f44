import json
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml
from support import ROOT, turnmeter
from support.events import PRICES, T0, call, event, failed, query, turn, write
from support.serving import eventually, program, samples, serving

from turnmeter.analysis.metrics import MOST_NAMES
from turnmeter.events.turns import Breach, Gap
from turnmeter.server.counters import NEW_SERIES_SECONDS, Counters

DAY = 86_400
FIRST_CALLS = ("calls_total", "first", "m", "ok")


@pytest.fixture(autouse=True)
def prices():
    Path("turnmeter.toml").write_text(PRICES + "\n[[budgets]]\nper = 'all'\nmax_calls = 1000\n")


def write_some_of_everything(at=0):
    here = {"turn_id": f"t{at}"}
    write(
        failed(at, **here),
        call(at + 1, cause="transport_retry", first_token_ms=250.0, **here),
        call(at + 2, (900, 40), cause="tool_result", first_token_ms=1500.0, **here),
        call(at + 3, model="unheard-of", turn_id=None),
        turn(at, **here),
        event(Breach, at, limit="calls", allowed=3, stopped=True, **here),
        event(Gap, at, kind="lost", reason="disk_full", count=4),
    )


def test_metrics_give_what_was_recorded():
    write_some_of_everything()
    with serving() as client:
        found = samples(client)
    expected = {
        ("calls_total", "first", "m", "error"): 1,
        ("calls_total", "transport_retry", "m", "ok"): 1,
        ("tokens_total", "input", "m"): 1000,
        ("cost_usd_total", "(none)", "m"): 1.5,
        ("unknown_cost_calls_total", "unheard-of"): 1,
        ("turn_calls_bucket", "2.0", "answer"): 0,
        ("turn_calls_bucket", "3.0", "answer"): 1,
        ("turn_tokens_sum", "answer"): 1050,
        ("first_token_seconds_bucket", "0.3", "m"): 1,
        ("first_token_seconds_count", "m"): 2,
        ("first_token_seconds_sum", "m"): 1.75,
        ("budget_breaches_total", "stopped", "calls"): 1,
        ("budget_breaches_total", "alerted", "usd"): 0,
        ("lost_events_total",): 4,
        ("read_success",): 1,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_a_turn_that_may_still_be_running_is_not_yet_counted():
    now = time.time() - T0
    write(call(now, turn_id="open"), call(now - 3600, turn_id="idle"))
    with serving() as client:
        found = samples(client)
    assert (found[FIRST_CALLS], found["turn_calls_count", "answer"]) == (2, 1)


def test_a_turn_that_goes_on_after_a_pause_counts_once():
    now = time.time() - T0
    write(call(now - 3600), call(now - 3000, turn_id="busy", duration_ms=2_999_000.0), call(now, turn_id="busy"))
    found = []
    with serving() as client:
        for later in ([], [call(now, cause="tool_result")], [turn(now - 3600, duration_ms=3_601_000.0)]):
            write(*later)
            found.append(samples(client))
    figures = [(each["turn_calls_count", "answer"], each["turn_calls_sum", "answer"]) for each in found]
    assert figures == [(1, 1), (1, 2), (1, 2)]


def test_counters_never_fall_and_go_on_counting_after_a_prune():
    write(*(call(n) for n in range(5)))
    with serving() as client:
        before = samples(client)
        write(call(DAY, turn_id="t2"), call(DAY + 1, turn_id="t2"))
        turnmeter("prune", "--older-than", "2026-05-29")
        assert len(query("FROM calls")) == 2
        after = samples(client)
    with serving() as restarted:
        assert samples(restarted)[FIRST_CALLS] == 7
    assert (before[FIRST_CALLS], after[FIRST_CALLS]) == (5, 7)
    assert not [key for key, value in before.items() if after[key] < value]


def test_a_failed_read_keeps_the_counters_and_says_so(data_dir):
    write(call())
    with serving() as client:
        assert samples(client)[FIRST_CALLS] == 1
        client.get("/")  # the server's own first reading is over
        (in_the_way := data_dir / "parquet/gap").write_text("not a folder")
        during = samples(client)
        assert client.get("/").status_code == 500
        in_the_way.unlink()
        after = samples(client)
    assert [(found[FIRST_CALLS], found["read_success",]) for found in (during, after)] == [(1, 0), (1, 1)]


def test_data_that_is_away_for_a_while_is_not_counted_again(data_dir):
    write(call())
    with serving() as client:
        samples(client), client.get("/")
        away = data_dir.rename("away")
        assert samples(client)["read_success",] == 0
        away.rename(data_dir)
        assert samples(client)[FIRST_CALLS] == 1


def test_a_new_series_is_scraped_at_zero_first_so_that_its_first_turn_is_a_rise(data_dir):
    now = [time.time()]

    def calls(later_s):
        now[0] += later_s
        page = Counters(data_dir, clock=lambda: now[0]).read().decode()  # as if restarted each time
        return re.findall(r'^turnmeter_calls_total.*model="(\w+)".* (.+)', page, re.MULTILINE)

    write(call(model="history"))
    calls(0)
    write(call(model="new"))
    assert calls(3600) == calls(NEW_SERIES_SECONDS - 1) == [("history", "1.0"), ("new", "0.0")]
    assert calls(2) == [("history", "1.0"), ("new", "1.0")]


def test_label_values_are_bounded_and_keep_their_places():
    def models(found):
        return {key[2]: value for key, value in found.items() if key[0] == "calls_total"}

    awkward = 'a "quoted"\\\n$name'
    write(call(model=awkward), call(model=awkward), *(call(n, model=f"m{n}") for n in range(100)))
    with serving() as client:
        before = models(samples(client))
        write(*(call(n, model="busy newcomer") for n in range(50)))
        after = models(samples(client))
    assert (len(before), sum(before.values()), before[awkward]) == (MOST_NAMES + 1, 102, 2)
    assert after == before | {"(other)": before["(other)"] + 50}


def test_a_wide_budgets_use_is_shown_without_naming_its_tenants(provider):
    Path("turnmeter.toml").write_text("[[budgets]]\nper = 'label:tenant'\nwindow = 'month'\nmax_calls = 5\n")
    source = f"""
import turnmeter, urllib3
for tenant, calls in enumerate([5, 4, *[1] * 30]):
    with turnmeter.turn(tenant=f"customer{{tenant}}"):
        for _ in range(calls):
            urllib3.request("POST", "{provider.url}/v1/chat/completions", json={{"model": "m", "messages": []}})
"""
    turnmeter("run", "-q", "--", sys.executable, "-c", source)
    with serving() as client:
        found = samples(client)
    labels = "stop", "(none)", "calls", "label:tenant"
    assert {key: value for key, value in found.items() if key[0] in ("budget_used_ratio", "budget_accounts")} == {
        ("budget_used_ratio", *labels, "(none)", "month"): 1,
        ("budget_accounts", *labels, "within", "(none)", "month"): 30,
        ("budget_accounts", *labels, "close", "(none)", "month"): 1,
        ("budget_accounts", *labels, "spent", "(none)", "month"): 1,
    }


def test_a_budget_store_that_is_away_stops_no_other_metric():
    write(call())
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"redis://127.0.0.1:{free.getsockname()[1]}"
    with serving(TURNMETER_BUDGET_STORE=url) as client:
        found = samples(client)
    assert (found["budget_store_up",], found["read_success",], found[FIRST_CALLS]) == (0, 1, 1)


def promtool(*arguments, **options):
    done = subprocess.run([program("promtool"), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_the_rules_and_the_metrics():
    promtool("check", "config", ROOT / "deploy/prometheus.yml")
    write_some_of_everything()
    with serving() as client:
        promtool("check", "metrics", input=client.get("/metrics").text)


def test_every_alert_fires_on_its_fault_and_none_on_healthy_traffic():
    def series(bad):
        rises = {
            'calls_total{model="m",cause="first",outcome="ok"}': 10,
            'calls_total{model="m",cause="resend",outcome="error"}': 10 * bad,
            'turn_calls_count{turn_name="t"}': 5,
            'turn_calls_bucket{turn_name="t",le="20.0"}': 5 - bad,
            'turn_tokens_count{turn_name="t"}': 5,
            'turn_tokens_bucket{turn_name="t",le="500000.0"}': 5 - bad,
            'first_token_seconds_count{model="m"}': 10,
            'first_token_seconds_bucket{model="m",le="3.0"}': 10 - 5 * bad,
            'first_token_seconds_bucket{model="m",le="5.0"}': 10,
            'first_token_seconds_bucket{model="m",le="+Inf"}': 10,
            'budget_breaches_total{limit="calls",action="stopped"}': bad,
            "lost_events_total": bad,
        }
        values = {name: f"0+{rise}x1500" for name, rise in rises.items()}
        values |= {"cost_usd_total": f"0+1x1439 1440+{1 + 9 * bad}x60", "read_success": f"{1 - bad}+0x1500"}
        values |= {'budget_used_ratio{per="all"}': f"{0.5 + 0.4 * bad}+0x1500"}
        return [{"series": f"turnmeter_{name}", "values": each} for name, each in values.items()]

    rules = ROOT / "deploy/alerts.yml"
    names = [rule["alert"] for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]]
    firing = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
    ask = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25h"}
    tests = [
        {"interval": "1m", "input_series": series(bad), "promql_expr_test": [ask | {"exp_samples": firing * bad}]}
        for bad in (0, 1)
    ]
    plan = {"rule_files": [str(rules)], "evaluation_interval": "5m", "tests": tests}
    Path("plan.yml").write_text(yaml.safe_dump(plan))
    promtool("test", "rules", "plan.yml")


def test_prometheus_scrapes_with_a_token_and_answers_every_grafana_panel():
    prometheus, token = program("prometheus"), "a-token-for-this-test"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(expression):
        with suppress(httpx.HTTPError):
            answer = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
            return answer.raise_for_status().json()["data"]["result"]

    write_some_of_everything()
    with serving(TURNMETER_TOKEN=token) as client:
        job = {"job_name": "turnmeter", "scrape_interval": "2s", "authorization": {"credentials": token}}
        job["static_configs"] = [{"targets": [client.base_url.netloc.decode()]}]
        Path("prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
        with subprocess.Popen([prometheus, *options], stderr=subprocess.DEVNULL) as running:
            try:
                assert eventually(lambda: ask("sum(turnmeter_calls_total)"))[0]["value"][1] == "4"
                write_some_of_everything(100)
                eventually(lambda: ask("sum(turnmeter_calls_total) == 8"))
                for panel in json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]:
                    for target in panel["targets"]:
                        assert ask(re.sub(r"\$__\w+", "5m", target["expr"])), panel["title"]
                for selector in re.findall(
                    r'turnmeter_\w+(?:\{le="[^"]*"\})?', (ROOT / "deploy/alerts.yml").read_text()
                ):
                    assert ask(selector), selector
            finally:
                running.terminate()
