"""On the server too, a call that was both logged and recorded counts once."""

from support.events import T0, write

from turnmeter.events.calls import Call, Usage
from turnmeter.events.turns import ToolRun
from turnmeter.store import Grouping, Store
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.shipping import ship


def call(name, source, response, tokens):
    usage = Usage(input_tokens=tokens, output_tokens=1) if tokens else None
    facts = {"source": source, "response_id": response * 16, "model": name[0], "usage": usage}
    return Call(event_id=name.ljust(16, "0"), started_at=T0, duration_ms=1000, **facts)


def test_logged_calls_that_were_recorded_count_once(server, data_dir, caplog):
    write(
        *(call("a1", "proxy", "a", 10), call("a2", "logs", "a", 11)),
        *(call("b1", "proxy", "b", 20), call("b2", "logs", "log-", 20)),
        *(call("c1", "proxy", "c", 30), call("c2", "logs", "log-", None)),
        call("d", "logs", "d", 20),
        ToolRun(event_id="a2".ljust(16, "0") + ".0", started_at=T0, tool="t"),
    )
    ship(Address.parse(server.url), data_dir)
    for url in (None, server.url):
        with Store.open(None, Grouping(), data_dir, url) as store:
            found = store.query("SELECT model, source FROM calls ORDER BY model")
            assert [row["source"] for row in found] == ["proxy", "proxy", "proxy", "logs"]
            assert store.query("SELECT count(*) AS n FROM tool_runs") == [{"n": 0}]
    assert not caplog.text, "a query did not run on the server"
