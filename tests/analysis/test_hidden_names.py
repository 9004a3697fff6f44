"""`--hide-names`: no name is left, and nothing else changes."""

import json
import re

import pytest
from support import turnmeter
from support.cache import catalog
from support.deliveries import delivery
from support.events import call, text, turn, write

from turnmeter import analysis
from turnmeter.analysis.dashboard import dashboard
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import ToolResult
from turnmeter.render.json import dumps
from turnmeter.store import Filter, Grouping, Store

HAND_OFF = "transfer_to_secret_valuer"


def write_a_deal():
    inner = {"turn_id": "t2", "outer_turn_ids": ("t1",), "turn_name": "invoke Secret Valuer", "agent": "Secret Valuer"}
    write(
        catalog(**{HAND_OFF: 400, "lookup": 400}),
        turn(turn_name="secret-firm", agent="secret_boss", labels={"owner": "secret_boss"}),
        call(0, catalog_id="k", catalog_chars=800, tool_calls=(HAND_OFF,), **inner),
        call(1, cause="tool_result", tool_results=(ToolResult(tool=HAND_OFF, chars=90),), **inner),
        call(2, turn_id="t3", agent="clerk", run_id="secret-v2", labels={"owner": "secret_boss"}),
        call(3, turn_id="t4", turn_name="secret_boss_turn", tool_calls=("askSecretBoss", "mcp__secret-valuer__ask")),
        delivery(at=0, message_id="m", team="secret-firm", sender="secret_boss", recipient="secret_reader"),
    )


def test_no_name_is_left_wherever_it_was_recorded():
    write_a_deal()
    with Store.open(grouping=Grouping("turn", "agent", "run", "label:owner")) as store:
        shown = dumps(dashboard(store.anonymous(), receipts=5))
    assert not re.findall(r"(?i).{0,30}secret", shown)
    assert re.search(r"transfer_to_agent-\d", shown)
    assert "lookup" in shown


def test_agents_with_ordinary_words_for_names_change_no_other_word():
    write(*(call(n, agent=name, system_chars=400) for n, name in enumerate(["system", "first", "calls"])))
    with Store.open(grouping=Grouping("agent")) as store:
        hidden = text(analysis.report(store.anonymous(), ["calls", "cost"]))
    assert all(word in hidden for word in ("system", "first", "3 calls", "agent-3"))


def test_filters_take_the_real_names():
    write_a_deal()
    filters = [Filter(agent="Secret V*"), Filter(agent="clerk"), Filter(run="secret*"), Filter(run="secret-v2")]
    filters.append(Filter(labels={"owner": "secret_boss"}))
    with Store.open() as store:
        counts = [store.where(each).anonymous().query("SELECT count(*) AS n FROM calls")[0]["n"] for each in filters]
        with pytest.raises(TurnmeterError, match="in full"):
            store.where(Filter(labels={"owner": "secret*"})).anonymous()
    assert counts == [2, 1, 1, 1, 1]
    assert json.loads(turnmeter("report", "--hide-names", "--json", "--since", "2026-05-28").stdout)["tables"]
