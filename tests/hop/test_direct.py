"""Real MCP clients and servers."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from support import ROOT
from support import turnmeter as command
from support.events import query
from support.hops import (
    OWN,
    connected,
    http_app,
    relay,
    report_rows,
    serving,
    serving_in_thread,
    timed_app,
    tool_server,
)
from support.planted import assert_no_marker, reading_outputs, stored_bytes, text

import turnmeter

kinds = pytest.mark.parametrize("kind", ["mcp", "fastmcp"])
eras = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


def use(app, work, **options):
    async def run():
        async with serving(app) as port, connected(port, **options) as client:
            return await work(client)

    return asyncio.run(run())


def ping(client):
    return client.call_tool("ping")


@kinds
@eras
def test_the_hop_is_the_relay_and_not_the_framework(kind, mode, recorded):
    async def run():
        async with serving(timed_app(tool_server(kind), 0.08)) as port, relay(port, 0.05) as far:
            async with connected(far, mode=mode) as client:
                for _ in range(8):
                    started = time.monotonic()
                    with turnmeter.turn("answer"):
                        await client.call_tool("sleep")
                    waits_ms.append((time.monotonic() - started) * 1000)
            async with connected(port, "stranger", mode=mode) as stranger:
                await stranger.call_tool("sleep")
                await asyncio.gather(*(stranger.call_tool("sleep", {"ms": 200}) for _ in range(12)))

    waits_ms = []
    asyncio.run(run())
    own, others = report_rows()
    assert (own["traffic"], own["samples"], own["by_id"], others["traffic"]) == ("own", 7, 7, "third_party")
    assert own["handler_ms"] >= 29
    assert own["framework_ms"] >= 79
    assert others["framework_ms"] >= 239
    # However busy the machine, the hop is at least the relay's delay, and at most what the server's delays leave.
    for row, wait_ms in zip(query("FROM hops WHERE traffic = 'own' ORDER BY started_s"), waits_ms, strict=True):
        assert 49 <= row["hop_ms"] <= wait_ms - 108
    assert 49 <= own["hop_ms"] <= own["client_ms"] - 108
    [first] = report_rows("first_calls")
    assert first["calls"] == 2
    assert query("SELECT listing_ms FROM hops WHERE first_call AND traffic = 'own'")[0]["listing_ms"] >= 129
    assert report_rows("hop_savings")[0]["turns"] == 8


@kinds
@eras
def test_the_client_gets_what_it_would_without_us(kind, mode):
    async def work(client):
        seen = []
        for tool in ("ping", "sleep", "broken", "absent"):
            try:
                seen.append((await client.call_tool(tool, meta={"mine": 1})).model_dump(exclude_unset=True))
            except MCPError as error:
                seen.append(error.error)
        return seen

    plain = use(http_app(tool_server(kind)), work, mode=mode)
    try:
        assert use(timed_app(tool_server(kind)), work, mode=mode) == plain
    finally:
        turnmeter.uninstall()
    assert [row["error_type"] for row in query("FROM hops ORDER BY started_s")][:3] == [None, None, "tool_error"]


def test_the_response_cache_stays_on_and_only_an_id_is_added(recorded):
    from mcp.server.caching import CacheHint
    from mcp.server.mcpserver import MCPServer

    server, requests = MCPServer("shop", cache_hints={"tools/list": CacheHint(ttl_ms=60_000)}), []
    server.tool(name="ping")(lambda: "pong")

    async def spy(context, call_next):
        requests.append((context.method, dict(context.params["_meta"])))
        return await call_next(context)

    async def work(client):
        await client.list_tools(), await client.list_tools(), await ping(client)

    server.middleware.append(spy)
    use(http_app(server), work, mode="2026-07-28")
    (listing, usual), (call, sent) = requests
    assert (listing, call) == ("tools/list", "tools/call")
    assert sent == usual | {"turnmeter/hop": recorded("round_trip")[0]["trip_id"]}


async def verify_later(scope):
    return True


@pytest.mark.parametrize(
    ("own", "traffic"),
    [
        (lambda scope: True, "own"),
        (lambda scope: False, "third_party"),
        (lambda scope: None, "unclassified"),
        (lambda scope: "a token", "unclassified"),
        (lambda scope: scope["absent"], "unclassified"),
        (None, "unclassified"),
    ],
)
def test_only_callers_verified_as_ours_are_told_the_timings(own, traffic, recorded):
    use(timed_app(tool_server("mcp"), own=own), ping)
    assert recorded.column("traffic", "served") == [None if traffic == "unclassified" else traffic]
    [trip] = recorded("round_trip")
    assert ("request_ms" in trip, "handler_ms" in trip) == (traffic == "own",) * 2


def test_an_async_predicate_is_refused():
    with pytest.raises(TypeError, match="plain function"):
        turnmeter.asgi(None, own=verify_later)


def test_fastmcp_middleware_is_framework_time(recorded):
    from fastmcp.server.middleware import Middleware

    class Slow(Middleware):
        async def on_call_tool(self, context, call_next):
            await asyncio.sleep(0.08)
            return await call_next(context)

    (server := tool_server("fastmcp")).add_middleware(Slow())
    use(timed_app(server), ping)
    assert query("FROM hops")[0]["framework_ms"] >= 79


def test_a_server_with_no_request_clock_leaves_the_hop_unknown(recorded):
    use(http_app(tool_server("mcp")), ping)
    [row] = query("FROM hops")
    assert (row["traffic"], row["joined"], row["hop_ms"]) == ("unclassified", "id", None)
    assert row["handler_ms"] < row["client_ms"]


def test_a_call_that_timed_out_has_no_hop(recorded):
    async def work(client):
        with pytest.raises(MCPError):
            await client.call_tool("sleep", {"ms": 5000}, read_timeout_seconds=0.3)

    use(timed_app(tool_server("mcp")), work)
    assert [(row["error_type"], row["hop_ms"]) for row in query("FROM hops")] == [("RequestTimeoutError", None)]


def test_the_fastmcp_client_is_timed_in_its_turn(recorded):
    import fastmcp

    async def run():
        app = timed_app(tool_server("fastmcp"))
        async with serving(app) as port, fastmcp.Client(f"http://127.0.0.1:{port}/mcp", auth=OWN) as client:
            with turnmeter.turn("answer"):
                assert (await client.call_tool("ping")).data == "pong"

    asyncio.run(run())
    assert [(trip["turn_name"], trip["request_ms"] > 0) for trip in recorded("round_trip")] == [("answer", True)]


def test_a_server_on_no_sdk_is_timed_by_its_headers(recorded):
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    inner = Starlette(routes=[Route("/", lambda request: JSONResponse({}), methods=["POST"])])
    app = turnmeter.asgi(turnmeter.asgi(inner, own=lambda scope: True))
    assert app.routes == inner.routes
    with serving_in_thread(app) as port:
        for path, method in (("/", "tools/call"), ("/", "tools/list"), ("/absent", "tools/call")):
            httpx2.post(f"http://127.0.0.1:{port}{path}", headers={"mcp-method": method, "mcp-name": "ping"})
    assert [(each["tool"], each["traffic"], "request_ms" in each) for each in recorded("served")] == [
        ("ping", "own", True)
    ]


@kinds
def test_stdio_gives_the_handler_and_no_hop(kind, recorded):
    program = f"import turnmeter, support.hops as h; turnmeter.install(); h.tool_server({kind!r}).run()"
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TURNMETER_DIR": str(Path("elsewhere").absolute())}

    async def run():
        async with Client(StdioServerParameters(command=sys.executable, args=["-c", program], env=env)) as client:
            await client.call_tool("sleep"), await client.call_tool("sleep")

    asyncio.run(run())
    [row] = report_rows()
    assert row["handler_ms"] >= 29
    assert (row["hop_ms"], row["framework_ms"]) == (None, None)
    assert "pipe and SDK" in row["remarks"][0]


@kinds
def test_no_content_is_recorded(kind, recorded, data_dir, caplog):
    def own(scope):
        raise KeyError(text("predicate"))

    async def work(client):
        with turnmeter.turn("answer"):
            for tool in ("sleep", "broken", text("tool")):
                with suppress(MCPError):
                    await client.call_tool(tool, {"note": text("argument")}, meta={"note": text("meta")})

    use(timed_app(tool_server(kind)), work, query="?key=PLANTED_query")
    with serving_in_thread(timed_app(tool_server(kind), own=own)) as port:
        meta = {
            "turnmeter/hop": "PLANTED_id",
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        headers = {"mcp-method": "tools/call", "mcp-name": "ping", "mcp-protocol-version": "2026-07-28"}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "ping", "_meta": meta}}
        assert "pong" in httpx2.post(f"http://127.0.0.1:{port}/mcp", json=call, headers=headers).text
    assert (len(recorded("round_trip")), len(recorded("served"))) == (3, 4)
    warnings = [record.getMessage() for record in caplog.records if record.name == "turnmeter"]
    assert_no_marker(stored_bytes(data_dir) + str(warnings) + reading_outputs())


def test_probe_calls_only_what_is_named(recorded, data_dir):
    with serving_in_thread(timed_app(tool_server("mcp"))) as port:
        url = f"http://127.0.0.1:{port}/mcp?key=PLANTED_query"
        assert "Name a tool" in command("probe", url, status=2).stderr
        assert not recorded("served")
        Path("turnmeter.toml").write_text('[hop]\nprobes = ["ping"]\n')
        done = command("probe", url, "-n", 6, "--token-env", "TOKEN", "--json", env=os.environ | {"TOKEN": OWN})
        assert recorded.column("tool", "served") == ["ping"] * 7
        failed = command("probe", url, "broken", status=2)
    down = command("probe", url, status=2)
    [row] = json.loads(done.stdout)["tables"]["hop_by_tool"]["rows"]
    assert (row["tool"], row["traffic"], row["hop_samples"]) == ("ping", "own", 6)
    assert "answered with an error" in failed.stderr
    assert "ConnectError" in down.stderr
    assert_no_marker(done.stdout + done.stderr + failed.stderr + down.stderr + stored_bytes(data_dir))
