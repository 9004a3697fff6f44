"""`turns`, `sessions`, a session's receipt, and `--by`."""

import json
from pathlib import Path

import pytest
from support import fleet, sql, turnmeter
from support.events import PRICES, call, event, text, turn, write
from support.serving import serving

from turnmeter import analysis
from turnmeter.analysis import TOPICS, lists
from turnmeter.errors import TurnmeterError
from turnmeter.events.turns import Gap
from turnmeter.store import Filter, Grouping, Store

DAY = 86_400


@pytest.fixture
def chats():
    Path("turnmeter.toml").write_text(PRICES)
    ann, bob = {"labels": {"session": "chat-ann", "tenant": "a"}}, {"labels": {"session": "chat-bob", "tenant": "b"}}
    write(
        *(call(0, (100, 10), turn_id="ann1", **ann), turn(0, turn_id="ann1", **ann)),
        *(call(9, (900, 10), turn_id="ann2", stop_reason="length", **ann), turn(9, turn_id="ann2", **ann)),
        *(call(5 * DAY + n, (10, 1), turn_id="bob1", agent="b", **bob) for n in range(3)),
        turn(5 * DAY, turn_id="bob1", agent="b", duration_ms=9000.0, error_type="KeyError", **bob),
    )


def rows(report, name):
    return next(table.rows for table in report.tables if table.name == name)


@pytest.mark.parametrize(
    ("sort", "turns", "sessions"),
    [
        ("start", ["bob1", "ann2", "ann1"], ["chat-bob", "chat-ann"]),
        ("cost", ["ann2", "ann1", "bob1"], ["chat-ann", "chat-bob"]),
        ("time", ["bob1", "ann1", "ann2"], ["chat-ann", "chat-bob"]),
        ("calls", ["bob1", "ann1", "ann2"], ["chat-bob", "chat-ann"]),
    ],
)
def test_lists_are_sorted_largest_first(chats, sort, turns, sessions):
    with Store.open() as store:
        assert [row["turn_id"] for row in rows(lists.turns(store, sort, None), "turns")] == turns
        assert [row["session_id"] for row in rows(lists.sessions(store, sort, None), "sessions")] == sessions


def test_the_list_commands_filter_limit_and_say_what_is_left_out(chats):
    shown = turnmeter("turns", "--limit", 1).stdout
    assert all(part in shown for part in ("3 turns, the latest first", "raised KeyError", "2 more", "show bob1"))
    [row] = json.loads(turnmeter("sessions", "--json", "--label", "tenant=a").stdout)["tables"]["sessions"]["rows"]
    assert (row["session_id"], row["turns"], row["calls"], row["cost_usd"]) == ("chat-ann", 2, 2, 1.2)
    assert "Nothing recorded matches" in turnmeter("sessions", "--agent", "nobody", status=2).stderr


def test_a_sessions_receipt_has_its_turns_in_order_its_growth_and_its_findings(chats):
    with Store.open() as store:
        receipt = analysis.receipt(store, "CHAT-A")
    assert [(row["turn_id"], row["cumulative_usd"]) for row in rows(receipt, "turns")] == [("ann1", 0.2), ("ann2", 1.2)]
    assert [(finding.rule, finding.turn_ids) for finding in receipt.findings] == [("truncated", ["ann2"])]
    assert "the context went from 100 to 900 tokens" in " ".join(text(receipt).split())


def test_sessions_within_one_outer_turn_each_get_their_own_calls():
    Path("turnmeter.toml").write_text(PRICES)
    inner = {"outer_turn_ids": ("batch",)}
    write(*(call(n, turn_id=f"t{n}", labels={"session": f"s{n % 2}"}, **inner) for n in range(3)))
    with Store.open() as store:
        assert [row["calls"] for row in rows(analysis.receipt(store, "s0"), "turns")] == [2]


def test_show_says_when_an_id_or_a_filter_matches_several(chats):
    with Store.open() as store:
        with pytest.raises(TurnmeterError, match="Several sessions start with 'chat'"):
            analysis.receipt(store, "chat")
        several, one = (analysis.receipt(store.where(Filter(labels={"tenant": name}))) for name in "ab")
    assert (several.title[:9], several.summary[-1][:35]) == ("turn ann2", "This is the latest of 2 turns that ")
    assert "latest of" not in text(one)


def test_show_says_what_a_filter_did_beside_an_id(chats):
    with Store.open(Filter(labels={"tenant": "a"})) as store:
        assert analysis.receipt(store, "ann2").summary[-1].startswith("This is the whole turn.")
        with pytest.raises(TurnmeterError, match="under this filter"):
            analysis.receipt(store.where(Filter(labels={"tenant": "b"})), "ann2")


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (["month"], {"2026-05": 2, "2026-06": 3}),
        (["week"], {"2026-05-25": 2, "2026-06-01": 3}),
        (["session"], {"chat-ann": 2, "chat-bob": 3}),
        (["month", "agent"], {"2026-05 / (none)": 2, "2026-06 / b": 3}),
        (["label:tenant", "day"], {"a / 2026-05-28": 2, "b / 2026-06-02": 3}),
    ],
)
def test_groups(chats, by, groups):
    with Store.open(grouping=Grouping(*by)) as store:
        report = analysis.report(store)
    for name in ("cost_by_group", "calls_per_turn", "call_latency"):
        assert {row["group_key"]: row["calls"] for row in rows(report, name)} == groups


def test_a_second_by_gets_a_column_of_its_own(chats):
    shown = turnmeter("report", "cost", "--by", "month", "--by", "label:tenant").stdout
    assert ["2026-06", "b", "3"] in [line.split()[:3] for line in shown.splitlines()]


@pytest.mark.parametrize("by", [["day"], ["session", "label:tenant"]])
def test_every_topic_is_grouped(by):
    Path("turnmeter.toml").write_text(fleet.SETTINGS)
    write(*fleet.sample())
    with Store.open(grouping=Grouping(*by)) as store:
        for topic in TOPICS:
            tables = analysis.report(store, [topic]).tables
            assert any(table.columns[0].label == by[0] for table in tables if table.columns), topic


@pytest.mark.parametrize("arguments", [["--by", "label:tennant"], ["--label", "tennant=a"]])
def test_a_label_that_nothing_has_is_answered_with_those_that_exist(chats, arguments):
    assert "The labels are session and tenant." in turnmeter("report", *arguments, status=2).stderr


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) AS n FROM calls c, turns t, sessions s WHERE c.turn_id = t.turn_id AND s.turns = 1",
        'SELECT count(*) AS n FROM "Calls" -- FROM nothing\n, (SELECT 1 FROM /* it\'s */ turns LIMIT 1)',
        "SELECT count(*) AS n FROM query_table('calls')",
        "WITH turns AS (FROM calls) SELECT count(*) AS n FROM turns",
        "WITH calls AS (FROM calls), turns AS (FROM calls) SELECT count(*) AS n FROM turns",
        "CREATE TABLE mine AS FROM calls; SELECT count(*) AS n FROM mine",
        "SELECT count::INT AS n FROM (SUMMARIZE calls) LIMIT 1",
    ],
)
def test_sql_takes_any_query(chats, query):
    assert sql(query) == [{"n": 5}]


def test_a_session_has_its_calls_that_are_in_no_turn():
    named = {"labels": {"session": "chat"}}
    write(call(**named), call(DAY, turn_id=None, **named))
    with Store.open() as store:
        assert rows(analysis.receipt(store, "chat"), "session")[0]["calls"] == 2


def test_something_billed_that_no_call_tells_of_makes_the_total_a_lower_bound(chats):
    write(event(Gap, kind="not_observed", reason="billed_batch"))
    with Store.open() as store:
        assert analysis.report(store).title.endswith(">=$1.26")


def test_the_server_shows_a_session_two_groups_and_what_was_just_recorded(chats):
    with serving() as client:
        assert 'href="/turn/ann2"' in client.get("/turn/chat-ann").text
        assert "2026-06" in client.get("/cost?by=month&by=label:tenant").text
        answer = client.get("/cost?by=label:tennant")
        assert (answer.status_code, "The labels are session and tenant." in answer.text) == (400, True)
        write(call(6 * DAY, turn_id="just-now"))
        assert "just-now" in client.get("/").text
