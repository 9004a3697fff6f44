"""The commands, over HTTP, on a machine that has no data of its own."""

import json
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest
from support import deliveries, spans, turnmeter
from support.cache import CACHE_PRICES
from support.clickhouse import PASSWORD
from support.clients import ask, openai_client, user
from support.events import PRICES, T0, call, event, turn, write
from support.planted import MARKER, assert_no_marker, text
from support.provider import Say
from support.serving import serving
from support.traffic_model import answers, traffic

from turnmeter import analysis
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Amendment, Compaction, ToolResult, Usage
from turnmeter.store import Filter, Store, export
from turnmeter.store.cache import slices
from turnmeter.store.clickhouse.address import PASSWORD_VARIABLE, Address
from turnmeter.store.clickhouse.shipping import ship


@pytest.fixture
def shipped(server, data_dir):
    Path("turnmeter.toml").write_text(PRICES)
    nested = {"turn_id": "t2", "outer_turn_ids": ("t1",), "tool_results": (ToolResult(tool="a", chars=3),)}
    write(call(-99, run_id="earlier", turn_id="t0"), *deliveries.sample(), *spans.sample())
    write(call(labels={"a": "=1"}, compaction=Compaction()), call(1, None, **nested), turn())
    write(event(Amendment, 2, response_id="polled", model="m", usage=Usage(input_tokens=5)))
    ship(Address.parse(server.url), data_dir)
    return server


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", "cost", "--json"],
        ["show", "t1"],
        ["sql", "select model, sum(cost_usd) from calls group by 1 order by 1"],
        ["check", "--max-calls", "9", "--json"],
        ["compare", "--markdown"],
        ["replay", "--cap", "1"],
        ["export", "-", "--format", "csv", "--table", "turns"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_each_command_prints_what_it_does_locally(shipped, data_dir, arguments):
    local = turnmeter(*arguments).stdout
    shutil.rmtree(data_dir)
    assert turnmeter(*arguments, "--clickhouse", shipped.url).stdout == local != ""


@pytest.mark.parametrize("format", ["otlp", "jsonl", "csv", "parquet"])
def test_exports_are_the_same(shipped, format):
    def exported(name, url):
        assert export.to_file(Path(name), format, "calls", Filter(), url) > 5
        if format == "parquet":
            return [duckdb.execute(f"{verb} FROM read_parquet('{name}')").fetchall() for verb in ("DESCRIBE", "")]
        if format == "otlp":
            found = json.loads(Path(name).read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
            return sorted(found, key=lambda span: span["spanId"])
        return Path(name).read_text()

    assert exported("remote", shipped.url) == exported("local", None)


def test_the_dashboard_and_metrics_read_it_and_never_show_the_password(shipped, data_dir):
    def refuse(sql, done):
        raise ConnectionError

    shutil.rmtree(data_dir)
    with serving(TURNMETER_CLICKHOUSE=shipped.url) as client:
        pages = [client.get(path) for path in ("/", "/turn/t1", "/metrics", "/metrics")]
        assert [page.status_code for page in pages] == [200] * 4
        assert "answer" in pages[0].text
        assert "turnmeter_read_success 1.0" in pages[3].text
        assert re.search(r'turnmeter_calls_total{cause="first",model="m",outcome="ok"} 3', pages[3].text)
        shipped.on_query = refuse
        pages.append(client.get("/cost"))
        assert (pages[-1].status_code, shipped.address in pages[-1].text) == (500, True)
    assert_no_marker("".join(page.text for page in pages))


def test_the_url_comes_from_the_option_the_environment_or_the_settings(shipped, data_dir, monkeypatch):
    def turns(*arguments):
        counting = "SELECT count(*) AS n FROM stored_turn WHERE span_id IS NULL"
        return json.loads(turnmeter("sql", "--json", counting, *arguments).stdout)[0]["n"]

    write(turn(turn_id="not shipped"))
    Path("turnmeter.toml").write_text(f'[clickhouse]\nurl = "http://shipper@{shipped.address}"')
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    assert turns() == 1
    monkeypatch.setenv("TURNMETER_CLICKHOUSE", "off")
    assert (turns(), turns("--clickhouse", shipped.url)) == (2, 1)


def test_check_does_not_pass_on_another_run_when_this_machines_is_not_shipped(shipped):
    write(call(99, run_id="mine", turn_id="mine"))
    turnmeter("check", "--max-calls", "9", "--clickhouse", shipped.url, status=2)
    turnmeter("ship", shipped.url)
    assert "mine" in turnmeter("check", "--max-calls", "9", "--clickhouse", shipped.url).stdout


def test_what_comes_back_for_a_report_does_not_grow_with_the_calls(server, data_dir, monkeypatch):
    """Both in one slice, and above the size at which percentiles are exact."""
    monkeypatch.setattr(slices, "SMALLEST", 10**6)
    received = []
    for turns in (range(11_000), range(11_000, 44_000)):
        write(*(call(number % 600 + number / 10**6, (number + 1, 5), turn_id=f"t{number}") for number in turns))
        ship(Address.parse(server.url), data_dir)
        server.bytes_sent = 0
        with Store.open(clickhouse=server.url) as store:
            assert analysis.report(store).tables[0].rows[0]["calls"] == turns.stop
        received.append(server.bytes_sent)
    assert received[1] < 1.2 * received[0]


def test_new_events_do_not_have_the_old_ones_counted_again(server, data_dir):
    censuses = []
    for count, at in enumerate((0, time.time() - T0 - 1, time.time() - T0), 1):
        write(call(at, turn_id=f"t{count}"))
        ship(Address.parse(server.url), data_dir)
        with Store.open(clickhouse=server.url) as store:
            assert analysis.report(store).tables[0].rows[0]["calls"] == count
        censuses.append({(path, path.stat().st_mtime_ns) for path in data_dir.glob("cache-*/*.census")})
    [oldest] = censuses[0]
    assert oldest in censuses[2]


def test_building_bit_by_bit_there_gives_what_building_from_scratch_does_here(server, data_dir, monkeypatch, caplog):
    Path("turnmeter.toml").write_text(PRICES + CACHE_PRICES)
    rng = random.Random(5)
    events = traffic(rng, 40)
    late = rng.sample(events[1:], 4)
    monkeypatch.setattr(slices, "SMALLEST", 25)
    for some in ([each for each in events if each not in late], late):
        write(*some)
        ship(Address.parse(server.url), data_dir)
        with Store.open(clickhouse=server.url) as store:
            there = answers(store) if some is late else None
    monkeypatch.setattr(slices, "SMALLEST", 10**6)
    with Store.open() as store:
        assert (there, caplog.text) == (answers(store), "")


def test_no_content_is_shipped(server, provider, recorded, data_dir):
    provider.play(Say(text("reply")))
    ask(openai_client(provider), messages=[user(text("prompt"))])
    assert ship(Address.parse(server.url), data_dir)
    tables = server.run(f"SHOW TABLES FROM {server.database}").decode().split()
    stored = b"".join(server.run(f"SELECT * FROM {server.database}.{table}") for table in tables).decode()
    assert recorded()[0]["event_id"] in stored
    assert_no_marker(stored)


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("http://shipper:{secret}@{address}", "Authentication failed"),
        ("http://shipper:12/{secret}@{address}", "not a ClickHouse URL"),
        ("http://shipper:{secret}#x@{address}", "not a ClickHouse URL"),
        ("http://shipper:[{secret}@{address}", "not a ClickHouse URL"),
        ("http://{address}?password={secret}", "not a ClickHouse URL"),
        ("clickhouse://shipper:{secret}@{address}", "not a ClickHouse URL"),
        ("shipper:{secret}@{address}", "not a ClickHouse URL"),
        ("{right}", "Nothing has been shipped"),
    ],
)
def test_an_error_names_the_cause_and_not_the_password(server, url, says, caplog):
    caplog.set_level("DEBUG")
    url = url.format(secret=f"{MARKER}_wrong", address=server.address, right=server.url)
    with pytest.raises(TurnmeterError, match=says) as raised, Store.open(clickhouse=url):
        pass
    assert_no_marker(f"{raised.value} {raised.value.__cause__} {caplog.text}")


def test_without_the_extra_local_reading_works_and_clickhouse_says_what_to_install(server):
    write(call())
    hidden = (
        "import sys; sys.modules.update(sqlglot=None, clickhouse_connect=None); import turnmeter.cli as c; c.main()"
    )

    def run(*arguments):
        return subprocess.run([sys.executable, "-c", hidden, *arguments], capture_output=True, text=True)

    assert run("report").returncode == 0
    for done in (run("report", "--clickhouse", server.url), run("ship", server.url)):
        assert (done.returncode, "pip install clickhouse-connect" in done.stderr) == (2, True)
