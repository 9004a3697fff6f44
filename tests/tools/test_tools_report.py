"""`report tools`."""

from pathlib import Path

import pytest
from support import turnmeter as run
from support.cache import CACHE_PRICES, cached, catalog, opening, picked, read_report
from support.clients import ask, openai_client, user
from support.events import call, event, write
from support.provider import Call, Say

import turnmeter
from turnmeter.events.calls import ToolResult
from turnmeter.events.turns import ToolRun

PROFILES = """
[catalog.profiles.phone]
exclude = ["wrist_*"]
[catalog.profiles.watch]
tools = ["timer", "wrist_*"]
"""
DECLARING = {"catalog_id": "k", "catalog_chars": 4000}


@pytest.fixture(autouse=True)
def settings(data_dir):
    Path("turnmeter.toml").write_text(CACHE_PRICES)


def test_the_catalog_costs_what_was_paid_for_it_and_its_tools_add_up():
    write(
        catalog(deferred=("rare",), big=3000, small=1000, rare=9000),
        opening(0, 9000, tool_calls=("small", "small", "rare"), **DECLARING),
        cached(1, 9000, written=9000, **DECLARING),
        cached(2, 9000, read=8000, **DECLARING),
    )
    findings, tables = read_report("tools")
    assert not findings
    assert picked(tables["catalog_cost"], "tokens total_tokens cost_usd") == [(4000, 12_000, 4 + 5 + 0.4)]
    weights = [("big", 3000, 0, 7.05), ("small", 1000, 2, 2.35), ("rare", 0, 1, 0)]
    assert picked(tables["tool_weights"], "tool tokens calls cost_usd") == weights


def test_without_usage_a_tools_weight_is_unknown():
    write(catalog(a=4000), call(0, None, **DECLARING))
    assert picked(read_report("tools")[1]["tool_weights"], "tokens cost_usd cost_missing") == [(None, None, True)]


def test_a_tool_is_unused_only_after_many_calls():
    write(catalog(used=1000, idle=2000, hosted=1000), event(ToolRun, tool="hosted"))
    write(*(cached(n, 9000, tool_calls=("used",), **DECLARING) for n in range(49)))
    assert not read_report("tools")[0]
    write(cached(49, 9000, **DECLARING))
    finding = read_report("tools")[0]["unused_tools"]
    assert (finding.cost_usd, finding.evidence.partition(":")[0]) == (100, "idle")


def test_unused_tools_are_named_where_the_bill_is_mostly_output():
    write(catalog(used=2000, idle=2000))
    write(*(cached(n, 9000, output=100_000, tool_calls=("used",), **DECLARING) for n in range(50)))
    output_usd = 50 * 500
    assert 0 < read_report("tools")[0]["unused_tools"].saving_usd < 0.02 * output_usd


def test_each_agent_has_its_own_figures_though_they_share_a_catalog():
    write(catalog(read=3000, send=1000))
    for agent, used, calls in (("reader", "read", 50), ("sender", "send", 50), ("rare", "read", 2)):
        own = {"agent": agent, "turn_id": agent, "conversation_id": agent, "tool_calls": (used,)}
        write(*(cached(n, 9000, **own, **DECLARING) for n in range(calls)))
    findings, tables = read_report("tools")
    assert picked(tables["tool_weights"], "agent tool tokens calls")[:4] == [
        ("reader", "read", 3000, 50),
        ("sender", "read", 3000, 0),
        ("reader", "send", 1000, 0),
        ("sender", "send", 1000, 50),
    ]
    assert "Never called: 3 of 6. Of those, 1 " in " ".join(run("report", "tools").stdout.split())
    unused = findings["unused_tools"]
    assert unused.title.startswith("2 tools")
    assert "read: about 3,000 tokens a call, in up to 50 calls of sender. send: about 1,000" in unused.evidence
    assert unused.saving_usd == pytest.approx(50 * 3 + 50 * 1)


def test_a_call_is_undeclared_by_its_own_catalog_and_only_where_that_is_known():
    catalogs = catalog("k", a=9), catalog("other", b=9), catalog("searching", tool_search=9)
    write(*catalogs, *(call(catalog_id=key, tool_calls=("b",)) for key in ("k", "other", "searching", None)))
    findings, tables = read_report("tools")
    assert picked(tables["undeclared_tools"], "tool calls") == [("b", 1)]
    assert findings.keys() == {"undeclared_tools"}


@pytest.mark.parametrize(
    ("returned", "sent", "mute"),
    [
        (["a meeting"] * 9, "Client tool: meetings called successfully.", True),
        ([], "Client tool: meetings called successfully.", True),
        ("x" * 5000, "ok", True),
        ("x" * 5000, "x" * 2000, False),
        (None, "Client tool: meetings called successfully.", False),
        ("Tool ran successfully.", "Tool ran successfully.", False),
    ],
    ids=["stock", "empty", "far less", "trimmed", "nothing to say", "its own words"],
)
def test_a_tool_is_mute_if_the_model_did_not_get_what_it_returned(returned, sent, mute, provider, recorded):
    provider.play(Call("meetings", {}), Say("done"))
    client, tools = openai_client(provider), [{"type": "function", "function": {"name": "meetings"}}]
    asked = ask(client, tools=tools).choices[0].message
    turnmeter.tool(name="meetings")(lambda: returned)()
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": sent}
    ask(client, messages=[user("hello"), asked, result], tools=tools)
    findings, tables = read_report("tools")
    assert list(findings) == ["mute_tools"] * mute
    assert picked(tables["tool_weights"], "tool calls") == [("meetings", 1)]


def test_a_large_result_that_no_call_carried_yet_is_not_mute():
    runs = (event(ToolRun, turn_id="t1", tool="a", result_chars=size) for size in (20, 9000))
    write(*runs, call(tool_results=(ToolResult(tool="a", chars=20),)))
    assert not read_report("tools")[0]


def devices(**catalogs):
    Path("turnmeter.toml").write_text(PROFILES)
    write(catalog("phone", timer=9, mail=9), catalog("watch", timer=9, wrist_tap=9), catalog("least", timer=9))
    for device, served in catalogs.items():
        write(
            *(call(n, catalog_id=served, labels={"device": device}, conversation_id=f"{device}{n}") for n in range(5))
        )
    return read_report("tools")


@pytest.mark.parametrize("served", ["watch", "least"])
def test_devices_with_their_own_catalog_or_a_part_of_it_are_healthy(served):
    findings, tables = devices(phone="phone", watch=served)
    assert not findings
    assert picked(tables["profiles"], "profile conversations serves") == [
        ("phone", 5, ["phone"]),
        ("watch", 5, ["watch"]),
    ]


def test_every_device_sent_to_one_agent_is_found():
    findings, tables = devices(phone="phone", watch="phone")
    assert findings.keys() == {"wrong_profile", "idle_profile"}
    assert findings["wrong_profile"].title == "watch was served the catalog of phone"
    assert picked(tables["profiles"], "conversations serves") == [(10, ["phone", "watch"]), (0, [])]
    assert "idle_profile" not in read_report("tools", run="latest")[0]
