import json
from pathlib import Path

import pytest
from support import shared
from support.catalogs import STRING, catalog, client_tool, commit, exported, obj, tool, write

from turnmeter.catalog.export import SHAPES
from turnmeter.catalog.shapes import read_tools

REAL = ["github-v1.0.0", "notion", "playwright", "elevenlabs-map-client.native", "elevenlabs-console-shape.native"]


def pull(tools, status=0):
    return catalog("pull", write("source.json", tools), "--into", "tools", status=status)


def saved():
    return {path.name: path.read_text() for path in Path("tools").iterdir()}


def test_each_property_takes_one_line_and_order_and_unknown_fields_stay():
    tools = [
        tool("zeta", schema=obj(b={"type": "string", "enum": ["x", "y"]}, a=STRING), later={"z": 1}),
        tool("alpha"),
    ]
    pull(tools)
    assert '      "b": {"type": "string", "enum": ["x", "y"]},\n      "a": {"type": "string"}\n' in saved()["zeta.json"]
    assert json.dumps(exported("tools")) == json.dumps(tools)
    before = saved()
    assert "2 unchanged" in pull(tools).output
    assert saved() == before


@pytest.mark.parametrize("name", REAL)
def test_pull_then_export_loses_nothing_that_the_model_sees(name):
    source = shared(f"data/catalogs/{name}.json")
    seen = [found.seen for found in read_tools(json.loads(source.read_text()), name)]
    catalog("pull", source, "--into", "tools")
    for shape in set(SHAPES) - {"elevenlabs"} if name == "notion" else SHAPES:
        assert [found.seen for found in read_tools(exported("tools", shape), shape)] == seen, shape


def test_names_stay_inside_the_folder_and_apart_on_any_disk():
    names = ["../up", "/root", "a/b", "a_b", "Search", "search", "CON", "_index", ".hidden", "x" * 300, "天气", "気温"]
    pull([tool(name) for name in names])
    assert sorted(path.name for path in Path().iterdir()) == ["source.json", "tools"]
    assert len({name.lower() for name in saved()}) == len(names) + 1
    assert [found["name"] for found in exported("tools")] == names


def test_secrets_and_bookkeeping_stay_out_and_export_fills_them_in(monkeypatch):
    body = obj(
        ["token"], token={"type": "string", "description": "A page token."}, key={**STRING, "constant_value": "CANARY"}
    )
    config = {
        "type": "webhook",
        "name": "notify",
        "description": "See https://example.invalid/help",
        "api_schema": {
            "url": "https://hooks.example.invalid/CANARY?key=CANARY",
            "request_headers": [{"type": "value", "name": "X-Key", "value": "CANARY"}],
            "request_body_schema": body,
        },
        "dynamic_variables": {"dynamic_variable_placeholders": {"user_name": "CANARY"}},
    }
    transfer = {"type": "system", "name": "transfer", "params": {"transfers": [{"phone_number": "CANARY"}]}}
    remote = {
        "type": "mcp",
        "server_label": "crm",
        "server_url": "https://me:CANARY@example.invalid",
        "authorization": "CANARY",
    }
    stored = {
        "id": "CANARY",
        "tool_config": config,
        "access_info": {"creator_email": "CANARY"},
        "usage_stats": {"n": 1},
    }
    pull([stored, transfer, remote])
    text = "".join(saved().values())
    assert "CANARY" not in text
    assert "usage_stats" not in text
    assert exported("tools") == exported("source.json")

    names = catalog("export", "tools", "--shape", "elevenlabs").stderr.split("fill in: ")[1].strip().split(", ")
    assert names[0] in catalog("export", "tools", "--shape", "elevenlabs", "--with-secrets", status=2).stderr
    for name in names:
        monkeypatch.setenv(name, '/a"b')
    assert (
        exported("tools", "elevenlabs", "--with-secrets")[0]["api_schema"]["url"] == 'https://hooks.example.invalid/a"b'
    )


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("edited", ["a.json", "b.json", "mine.json"])
def test_uncommitted_edits_are_never_overwritten(edited, in_git):
    pull([tool("a"), tool("b")])
    if in_git:
        commit()
    write(f"tools/{edited}", tool(edited[:-5], "Edited by hand."))
    before = saved()
    assert edited in pull([tool("a", "New."), tool("c")], status=2).stderr
    assert saved() == before
    commit()
    pull([tool("a", "New."), tool("c")])
    assert sorted(saved()) == ["_index.json", "a.json", "c.json"]


def test_an_edited_order_is_an_edit_and_an_untouched_pull_is_not():
    pull([tool("a")])
    pull([tool("a", "New."), tool("b")])
    write("tools/_index.json", json.loads(saved()["_index.json"]) | {"order": ["b", "a"]})
    assert "_index.json" in pull([tool("a", "New."), tool("b")], status=2).stderr


def test_a_folder_of_other_files_is_left_alone():
    write("tools/package.json", {"name": "app"})
    commit()
    assert "choose another folder" in pull([tool()], status=2).stderr


def test_export_takes_one_profile():
    write("turnmeter.toml", '[catalog.profiles.watch]\ntools = ["get_*", "stop"]\nexclude = ["get_map"]')
    source = write("a.json", [client_tool(name) for name in ("get_time", "get_map", "print", "stop")])
    assert [found["name"] for found in exported(source, "mcp", "--profile", "watch")] == ["get_time", "stop"]
    assert "the profiles are: watch" in catalog("weigh", source, "--profile", "Watch", status=2).stderr


def test_exports_keep_parameters_optional_and_results_heard():
    source = write("a.json", [tool()])
    assert exported(source, "openai-responses")[0]["strict"] is False
    assert exported(source, "elevenlabs")[0]["expects_response"] is True
