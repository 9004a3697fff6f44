"""Every reading gives the same JSON on both engines. One of our queries that does not translate fails here."""

import json
import re
from pathlib import Path

import pytest
from support import ROOT, fleet
from support.events import T0, write

from turnmeter import analysis
from turnmeter.analysis import browsing, lists, questions, search
from turnmeter.analysis.comparison import compare
from turnmeter.analysis.dashboard import dashboard, pictured_receipt, pictured_session
from turnmeter.analysis.gate import check
from turnmeter.analysis.metrics import sums_by_day
from turnmeter.analysis.statement import statement
from turnmeter.analysis.topics.team.replay import Policy, replay
from turnmeter.analysis.whatif import whatif
from turnmeter.budgets import Budget, Limits
from turnmeter.errors import TurnmeterError
from turnmeter.render.json import dumps
from turnmeter.simulator import Change
from turnmeter.store import Filter, Grouping, Store
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.shipping import ship
from turnmeter.store.selection import NAMES

BUDGETS = [
    Budget(max_calls=3, max_usd=0.5),
    Budget(agent="cache*", max_tokens=900, max_seconds=1),
    Budget(turn="x", max_calls=1),
    Budget(per="label:device", window="day", max_calls=3, overrides={"watch": Limits(max_calls=5)}),
    Budget(per="session", turn="steady", max_usd=9),
]
CARRIER = "SELECT min(session_id) AS id FROM selected_calls WHERE agent = 'carrier'"
READINGS = {
    "dashboard": lambda store: dashboard(store, receipts=0),
    "receipts": lambda store: [pictured_receipt(store, prefix) for prefix in ("t1", "cached", "6h1", None)],
    "report": analysis.report,
    "savings": lambda store: [
        analysis.report(store.where(Filter(agent="carrier")), ["cost"]),
        whatif(store, Change(keep_turns=1, dropped=("idle",))),
        store.query("SELECT origin, tool, round(sum(cost_usd), 4) AS usd FROM spend GROUP BY ALL ORDER BY ALL"),
    ],
    "groups": lambda store: analysis.report(store.where(Filter(), Grouping("week", "model"))),
    "lists": lambda store: [lists.turns(store, "cost", 9), lists.sessions(store, "calls", 9)],
    "hidden names": lambda store: analysis.report(store.anonymous(), ["team"]),
    "session": lambda store: [pictured_receipt(store, "s3a0"), pictured_session(store, store.query(CARRIER)[0]["id"])],
    "pages": lambda store: [
        browsing.turns(store, browsing.Place("time", ascending=True), {}),
        browsing.turns(
            store, browsing.Place(), {"like": "t1", "ending": "returned", "tool": "search", "outcome": "ok"}
        ),
        browsing.sessions(store, browsing.Place("cost")),
        questions.what_changed(store, "run2", "latest"),
    ],
    "search": lambda store: [search.choices(store), *(search.search(store, text) for text in ("a", "ab" * 16))],
    "statement": lambda store: statement(store.where(Filter(), Grouping("label:device", "model")), "2026-05"),
    "check": lambda store: check(store, BUDGETS),
    "check of failures": lambda store: check(store.where(Filter(turn="2cut")), BUDGETS),
    "compare": lambda store: [compare(store, "previous", "latest"), compare(store, "run2", "latest")],
    "replay": lambda store: replay(store, Policy(cap=1, requests_first=True, cuts=(("lead", "coder"),))),
    "metrics": lambda store: sorted(
        (series, sorted(days.items())) for series, days in sums_by_day(store, (), T0 + 86_400).items()
    ),
}


@pytest.fixture(scope="module")
def shipped(engine_path, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("fleet"), f"chdb://{engine_path}"
    (folder / "turnmeter.toml").write_text(fleet.SETTINGS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TURNMETER_DIR", str(folder / "data"))
        monkeypatch.setenv("TURNMETER_SETTINGS", str(folder / "turnmeter.toml"))
        write(*fleet.sample())
        ship(Address.parse(url), folder / "data")
        yield folder / "data", url


@pytest.fixture
def same(shipped, caplog):
    def answer(read, filter=None, by="turn"):
        answers = []
        for url in (None, shipped[1]):
            with Store.open(filter, Grouping(by), shipped[0], url) as store:
                answers.append(dumps(read(store)))
        assert answers[1].splitlines() == answers[0].splitlines()
        assert not caplog.text, "a query did not run on the server"
        return json.loads(answers[0])

    return answer


def test_every_table_and_finding_is_the_same(same):
    printed = json.dumps([same(read) for read in READINGS.values()])
    source = "".join(path.read_text() for path in Path(ROOT, "src/turnmeter/analysis").rglob("*.py"))
    rules, tables = (set(re.findall(pattern, source)) for pattern in (r'rule="(\w+)"', r'Table\(\s*"(\w+)"'))
    tables -= {"standings"}  # which is read from the budget store
    assert len(rules) > 25 < len(tables)
    assert rules - set(re.findall(r'"rule": "(\w+)"', printed)) == set(), "add to support.fleet"
    assert tables - set(re.findall(r'"name": "(\w+)"', printed)) == set(), "add to support.fleet"


def test_every_view_has_the_same_number_of_rows(same):
    counts = same(
        lambda store: {
            name: store.query(f"SELECT count(*) AS n FROM {name}")[0]["n"]
            for name in sorted(NAMES - {"recorded_ids", "known_ids"})
        }
    )
    assert [name for name, rows in counts.items() if not rows] == []


@pytest.mark.parametrize(
    ("filter", "by"),
    [
        (Filter(run="latest"), "hour"),
        (Filter(since=T0 + 3, until=T0 + 7300, model="m*"), "label:tenant"),
        (Filter(agent="cacher"), "day"),
    ],
    ids=["run", "period", "agent"],
)
def test_filters_and_groups(same, filter, by):
    assert same(analysis.report, filter, by)["tables"]


def test_every_way_to_narrow_a_list_of_turns(same):
    def read(store):
        return {pick: browsing.turns(store, browsing.Place(), {pick: "cacher"}) for pick in browsing.PICKS}

    same(read, by="agent")


@pytest.mark.parametrize("name", fleet.ODD_NAMES)
def test_names_stay_text(same, name):
    def read(store):
        filters = Filter(agent=name), Filter(agent=f"*{name[1:]}"), Filter(labels={name: name})
        return [store.where(each).query("SELECT agent, labels, tool_calls FROM call_events") for each in filters]

    assert same(read) == [[{"agent": name, "labels": {name: name}, "tool_calls": [name]}]] * 3


@pytest.mark.parametrize(
    "query",
    [
        "DESCRIBE calls",
        "SELECT * FROM tool_runs ORDER BY event_id",
        "FROM Calls SELECT usage, compaction, tool_results, started_at, NULL WHERE turn_id = 't1' ORDER BY event_id",
        "SELECT model, count(*), count(*), round(sum(cost_usd), 6) cost_usd FROM calls GROUP BY ALL ORDER BY ALL",
        "SELECT sum(chars), min(sender), count(chars), bool_or(was_read), avg(chars) FROM deliveries WHERE chars < 0",
        "SELECT round(chars / 2), CAST(chars / 2 AS BIGINT), round(-chars / 8, 2) FROM deliveries ORDER BY chars",
        "SELECT round % 7, quantile_disc(chars, [0, 0.1, 0.5, 0.95, 1]), median(chars) FROM deliveries"
        " GROUP BY 1 ORDER BY 1",
        "SELECT length(agent), len(tool_calls), agent LIKE '%\\%' FROM call_events WHERE run_id = 'run1' ORDER BY 1, 3",
        "SELECT DISTINCT lower(model || 'É') FROM call_events ORDER BY 1",
        "SELECT DISTINCT substr('é' || model, 2, 3), substr(model, 99, 1) FROM call_events ORDER BY 1",
        "SELECT DISTINCT replace(model || 'é.é', 'é.', '\\0'), replace(model, '', 'x') FROM call_events ORDER BY 1",
        "SELECT chars // 7, chars / 0, count(*) FILTER (chars > 50) FROM deliveries GROUP BY chars ORDER BY chars",
        "SELECT date_trunc('hour', started_at) AS hour, count(DISTINCT turn_id) FROM call_events GROUP BY 1 ORDER BY 1",
        "SELECT count(*) FROM call_events WHERE started_at > TIMESTAMP '2026-05-28 22:00:00' - INTERVAL 1 HOUR",
        "WITH calls AS (SELECT DISTINCT tool FROM tool_runs) SELECT * FROM calls ORDER BY tool LIMIT 2 OFFSET 1;",
    ],
)
def test_typed_queries(same, query):
    assert same(lambda store: store.user_query(query).rows)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT column_name, count FROM (SUMMARIZE turns) ORDER BY 1",
        "FROM calls; SELECT count(*) FROM turns",
        "SELECT count(*) FROM query_table('calls')",
        "SELECT count(*) FROM calls, turns, sessions WHERE calls.turn_id = turns.turn_id AND sessions.calls > 40",
        "PIVOT (SELECT cause, outcome FROM calls) ON outcome IN ('ok', 'error') USING count(*) ORDER BY cause",
        "SELECT list_sort(list_distinct(list(jaro_similarity(model, 'm')))) FROM calls",
        "SELECT max(started_at) - min(started_at) FROM call_events",
        "SELECT DISTINCT log(context_tokens) FROM call_events WHERE context_tokens > 0 ORDER BY 1",
        "SELECT DISTINCT upper(model || 'é'), regexp_replace(model || model, '.', 'x') FROM call_events ORDER BY 1",
        "SELECT DISTINCT substr(model, 0, 2), substr(model, 3, -2) FROM call_events ORDER BY 1, 2",
        "SELECT DISTINCT CAST(status > 200 AS VARCHAR) FROM call_events ORDER BY 1",
        "SELECT DISTINCT duration_ms || ' ms' FROM call_events ORDER BY 1",
    ],
)
def test_what_the_server_cannot_run_is_answered_all_the_same(shipped, query):
    answers = []
    for url in (None, shipped[1]):
        with Store.open(root=shipped[0], clickhouse=url) as store:
            answers.append(store.user_query(query))
    assert answers[0] == answers[1]
    assert answers[0].rows


def test_a_wrong_query_is_refused(shipped):
    with pytest.raises(TurnmeterError, match="nonsense"), Store.open(root=shipped[0], clickhouse=shipped[1]) as store:
        store.user_query("SELECT nonsense FROM calls")
