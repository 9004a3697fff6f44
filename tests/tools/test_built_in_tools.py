"""Tools and limits that are the provider's own."""

import httpx2
from support.events import call, write

from turnmeter import analysis
from turnmeter.store import Store


def findings():
    with Store.open() as store:
        return {finding.rule: finding for finding in analysis.report(store).findings}


def test_a_tool_that_the_provider_runs_is_not_said_to_be_never_called(provider, recorded):
    tools = [{"type": "web_search_20250305", "name": "web_search"}, {"name": "idle", "description": "word " * 900}]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "tools": tools}
    with httpx2.Client(headers={"anthropic-version": "2023-06-01"}) as client:
        for number in range(30):
            client.post(
                provider.url + "/v1/messages", json=body | {"messages": [{"role": "user", "content": str(number)}]}
            )
    with Store.open() as store:
        assert store.query("SELECT tool, calls FROM tool_weights ORDER BY 1") == [
            {"tool": "idle", "calls": 0},
            {"tool": "web_search", "calls": None},
        ]


def test_an_answer_that_fills_the_context_window_gets_a_finding():
    write(call(stop_reason="model_context_window_exceeded"))
    assert findings()["context_window"].turn_ids == ["t1"]
