"""Revisions, live servers and programs."""

import shlex
import shutil
import socket
import sys
import threading

import pytest
from support import turnmeter
from support.catalogs import as_json, catalog, client_tool, commit, exported, serving, tool, write

PYTHON = shlex.quote(sys.executable)


def names(source, *options):
    return [found["name"] for found in exported(source, "elevenlabs", *options)]


@pytest.mark.parametrize("path", ["app/tools", "app/tools/b.json"])
def test_a_revision_is_read_even_when_the_files_have_gone(path):
    catalog("pull", write("a.json", [tool("b"), tool("a")]), "--into", "app/tools")
    commit()
    shutil.rmtree("app")
    assert names(f"git:HEAD:{path}") == (["b"] if path.endswith("json") else ["b", "a"])
    assert "cannot read 'nope'" in catalog("weigh", f"git:nope:{path}", status=2).stderr
    assert "no JSON or YAML" in catalog("weigh", "git:HEAD:other", status=2).stderr


PAGED_SERVER = """
import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

cursors = [None, "", "last"]  # an empty one is no end

async def list_tools(context, params):
    page = cursors.index(params and params.cursor)
    tools = [types.Tool(name=f"t{page}", input_schema={"type": "object"})]
    return types.ListToolsResult(tools=tools, next_cursor=cursors[(page + 1) % 3])

async def main():
    server = Server("paged", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


def test_every_page_of_a_stdio_server_is_read():
    turnmeter("catalog", "pull", f"stdio:{PYTHON} {write('server.py', PAGED_SERVER)}", "--into", "tools")
    assert names("tools") == ["t0", "t1", "t2"]


@pytest.mark.parametrize("command", ["no-such-program", f"{PYTHON} -c pass"])
def test_a_stdio_server_that_does_not_start_exits_2(command):
    done = turnmeter("catalog", "weigh", f"stdio:{command}", status=2)
    assert "did not list its tools" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_http_server_is_read_with_the_headers_set_for_it(monkeypatch):
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    mcp = MCPServer("orders", log_level="CRITICAL")

    @mcp.tool()
    def search(query: str) -> str:
        return query

    app, keys = mcp.streamable_http_app(), set()

    async def watched(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(watched, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        write("turnmeter.toml", f'[catalog.headers."{url}"]\nAuthorization = "Bearer ${{ORDERS_KEY}}"')
        monkeypatch.setenv("ORDERS_KEY", "k")
        try:
            assert names(url) == ["search"]
            assert keys == {b"Bearer k"}
            assert "CANARY" not in catalog("weigh", f"{url}/CANARY?key=CANARY", status=2).stderr
        finally:
            server.should_exit = True
            thread.join()


def agent(name="phone", workflow=None, **prompt):
    return {"name": name, "conversation_config": {"agent": {"prompt": prompt}}, "workflow": workflow}


@pytest.fixture
def elevenlabs(monkeypatch):
    stored = [{"id": f"id{n}", "tool_config": client_tool(f"t{n}", expects_response=True)} for n in range(52)]
    document = agent(
        tool_ids=[f"id{n}" for n in range(51)],
        tools=[stored[0]["tool_config"]],
        built_in_tools={"end_call": {"type": "system", "name": "end_call"}, "skip_turn": None},
        mcp_server_ids=["crm"],
        workflow={"nodes": {"a": {"additional_tool_ids": ["id51"]}, "b": {"tools": [{"tool_id": "id3"}]}}},
    )

    def answer(request):
        if request.headers["xi-api-key"] != "key":
            return 401, {"detail": f"bad key {request.headers['xi-api-key']}"}
        start = int(request.query.get("cursor", 0))
        return {
            "/v1/convai/tools": {"tools": stored[start : start + 30], "has_more": not start, "next_cursor": "30"},
            "/v1/convai/agents/agent_1": document,
            "/v1/convai/mcp-servers/crm/tools": {"success": True, "tools": [tool("crm_find")]},
        }.get(request.path, (404, {}))

    with serving(answer) as server:
        monkeypatch.setenv("ELEVENLABS_BASE_URL", server.url)
        monkeypatch.setenv("ELEVENLABS_API_KEY", "key")
        yield stored


def test_a_live_agent_is_gathered_from_every_page_and_place(elevenlabs, monkeypatch):
    assert names("elevenlabs:agent_1") == [*(f"t{n}" for n in range(52)), "crm_find", "end_call"]
    assert len(names("elevenlabs:")) == 52
    monkeypatch.setenv("ELEVENLABS_API_KEY", "CANARY")
    error = catalog("weigh", "elevenlabs:agent_1", status=2).stderr
    assert "401" in error
    assert "CANARY" not in error


def test_drift_ignores_new_empty_fields_and_catches_real_edits(elevenlabs):
    catalog("pull", "elevenlabs:agent_1", "--into", "tools")
    elevenlabs[1] |= {"usage_stats": {"total_calls": 9}}
    elevenlabs[1]["tool_config"] |= {"assignments": [], "sound": None, "dynamic_variables": {"placeholders": {}}}
    catalog("check", "tools", "--live", "elevenlabs:agent_1")
    elevenlabs[2]["tool_config"]["expects_response"] = False
    elevenlabs[3]["tool_config"]["response_timeout_secs"] = 5
    elevenlabs[4]["tool_config"]["name"] = "renamed"
    assert [p["message"] for p in as_json("check", "tools", "--live", "elevenlabs:agent_1", status=1)["problems"]] == [
        "renamed is live, but not in the repository",
        "t2 differs from the live one at expects_response",
        "t3 differs from the live one at response_timeout_secs",
        "t4 is in the repository, but not live",
    ]


def test_the_elevenlabs_cli_folders_give_a_profile_per_agent():
    write("package.json", {"name": "app", "version": "1"})
    write("tools.json", {"tools": [{"config": f"tool_configs/{name}.json", "id": f"id_{name}"} for name in "ab"]})
    for name in "ab":
        write(f"tool_configs/{name}.json", client_tool(name))
    write("agent_configs/watch.json", agent("watch", toolIds=["id_b"]))
    assert names(".") == names("tools.json") == names("tool_configs") == ["a", "b"]
    catalog("pull", ".", "--into", "pulled")
    assert names("pulled", "--profile", "watch") == ["b"]
    assert "defined elsewhere" in catalog("weigh", "agent_configs/watch.json", status=2).stderr

    commit()
    write("agent_configs/watch.json", agent("watch", tool_ids=["id_a"]))
    assert [c["rule"] for c in as_json("diff", "git:HEAD:.", ".", status=1)["changes"]] == ["tool-left-profile"]


PROGRAM = """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="key")
print("the program's own output")
for name in ["search", "search", "refund"]:
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}]
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}], tools=tools)
"""


def test_the_tools_that_a_program_sends_are_a_source(data_dir):
    reply = {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}]}
    with serving(lambda _: reply) as server:
        source = f"run:{PYTHON} {write('agent.py', PROGRAM)} {server.url}/v1"
        done = turnmeter("catalog", "export", source, "--shape", "mcp")
    assert names(write("sent.json", done.stdout)) == ["search", "refund"]
    assert not data_dir.exists()
    assert "sent no request with tools" in turnmeter("catalog", "weigh", f"run:{PYTHON} -c pass", status=2).stderr
