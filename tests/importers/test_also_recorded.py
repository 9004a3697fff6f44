"""An agent that is both imported and recorded counts once."""

from datetime import UTC, datetime

import httpx2
import pytest
from support.agent_logs import START, Claude, Codex, calls, imported, rows
from support.provider import Raw


def call_live(provider, path, body):
    provider.play(Raw([httpx2.Response(200, json=body).content]))
    httpx2.post(
        provider.url + path, json={"model": "m", "messages": [{"role": "user", "content": "hi"}], "input": "hi"}
    )


def test_by_the_id_of_the_response(recorded, provider, tmp_path):
    name = "msg_0123456789abcdef"
    call_live(provider, "/v1/messages", {"id": name, "content": [], "usage": {"input_tokens": 9, "output_tokens": 700}})
    Claude().user().use(name).result(name).use("m2").result("m2").save(tmp_path / "logs/s.jsonl")
    imported("logs")
    assert calls("source, output_tokens") == [("logs", 50), ("hooks", 700)]
    assert rows("SELECT count(*) FROM tool_runs") == [(1,)]


@pytest.mark.parametrize(("earlier_s", "sources"), [(0, ["hooks", "logs"]), (600, ["hooks", "logs", "logs"])])
def test_by_the_same_counts_at_the_same_time(recorded, provider, tmp_path, earlier_s, sources):
    usage = {"input_tokens": 5000, "output_tokens": 10}
    call_live(provider, "/v1/responses", {"id": "resp_0123456789abcdef", "status": "completed", "usage": usage})
    sent_at = datetime.fromtimestamp(recorded.column("started_at")[0], UTC)
    log = Codex(after=(sent_at - START).total_seconds() - 3 - earlier_s)
    log.user().say().count(5000).user().say().count(6000).save(tmp_path / "logs/rollout.jsonl")
    imported("logs")
    assert sorted(source for (source,) in calls("source")) == sources
