"""Any provider's shape, saved any way, is the same catalog; what cannot be read is named."""

import json

import pytest
import yaml
from support.catalogs import STRING, as_json, catalog, exported, obj, tool, write

SCHEMA = obj(["city"], city={"type": "string", "description": "Where, e.g. Zürich"}, days={"type": "integer"})
HEAD = {"name": "weather", "description": "Get the forecast."}
MCP = {**HEAD, "inputSchema": SCHEMA}
UPPER = json.loads(json.dumps(SCHEMA).replace('"string"', '"STRING"').replace('"object"', '"OBJECT"'))
BLANKS = {"enum": None, "constant_value": "", "dynamic_variable": "", "is_system_provided": False, "is_omitted": False}
CITY = SCHEMA["properties"]["city"]
CONSOLE = [
    {"id": "city", **CITY, "value_type": "llm_prompt", "constant_value": "left over", "required": True},
    {"id": "days", "type": "integer", "description": "", "value_type": "llm_prompt", "required": False},
    {"id": "caller", "type": "string", "value_type": "dynamic_variable", "dynamic_variable": "id", "required": True},
]
SHAPES = {
    "one tool": MCP,
    "json-rpc": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
    "chat": {"model": "m", "tools": [{"type": "function", "function": {**HEAD, "parameters": SCHEMA}}]},
    "responses": [{"type": "function", **HEAD, "parameters": SCHEMA}],
    "anthropic": [{**HEAD, "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
    "gemini": [{"functionDeclarations": [{**HEAD, "parameters": UPPER}]}],
    "gemini snake": {"function_declarations": [{**HEAD, "parameters_json_schema": SCHEMA}]},
    "bedrock": {"toolConfig": {"tools": [{"toolSpec": {**HEAD, "inputSchema": {"json": SCHEMA}}}, {"cachePoint": {}}]}},
    "elevenlabs": {
        "id": "tool_1",
        "tool_config": {
            "type": "client",
            **HEAD,
            "parameters": obj(["city"], city=CITY | BLANKS, days={"type": "integer"}),
        },
    },
    "elevenlabs camel": {
        **HEAD,
        "expectsResponse": True,
        "parameters": obj(["city", "n"], **SCHEMA["properties"], n={"type": "integer", "constantValue": 0}),
    },
    "elevenlabs console": {"type": "client", **HEAD, "parameters": CONSOLE},
    "elevenlabs webhook": {
        "type": "webhook",
        **HEAD,
        "api_schema": {
            "path_params_schema": {"city": CITY},
            "query_params_schema": {"properties": {"days": {"type": "integer"}}},
        },
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_tool(shape):
    assert exported(write("tools.json", SHAPES[shape])) == [MCP]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.json", "a.YAML", "a"])
def test_encodings_and_line_ends_make_no_difference(name, encoding):
    text = (
        json.dumps([MCP], indent=2, ensure_ascii=False)
        if name == "a.json"
        else yaml.safe_dump([MCP], allow_unicode=True)
    )
    assert exported(write(name, text.replace("\n", "\r\n").encode(encoding))) == [MCP]


def test_a_catalog_can_come_on_stdin():
    assert "1 tool" in catalog("weigh", "-", input=json.dumps([MCP])).output


def test_yaml_keeps_words_and_dates_as_text_and_merges_keys():
    text = """
    - &base {name: a, inputSchema: {properties: {on: {enum: [on, no, 2025-01-01, 12:30, 007, 1, 1.5, true, null]}}}}
    - &second {<<: *base, name: b}
    - {<<: *second, name: c}
    """
    tools = exported(write("a.yaml", text))
    assert [found["name"] for found in tools] == ["a", "b", "c"]
    assert tools[2]["inputSchema"]["properties"]["on"]["enum"] == [
        "on",
        "no",
        "2025-01-01",
        "12:30",
        "007",
        1,
        1.5,
        True,
        None,
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
UNREADABLE = {
    "syntax": ("a.json", '[\n{"name": "a",,}]', "a.json:2:14"),
    "yaml syntax": ("a.yaml", "tools:\n  - name: a\n   b: c", "a.yaml:3:4"),
    "empty": ("a.json", " \n", "is empty"),
    "no tools": ("a.json", "[]", "no tools"),
    "not a catalog": ("a.json", {"name": "app", "version": "1.0"}, "not a tool"),
    "no name": ("a.json", [MCP, {"inputSchema": {}}], "a.json: at $[1]: a tool needs a name"),
    "name case": ("a.json", [{"Name": "a", "inputSchema": {}}], "write 'Name' as 'name'"),
    "misspelt schema": ("a.json", [{"name": "a", "InputSchema": SCHEMA}], "under 'InputSchema'"),
    "bad schema": ("a.json", [tool(schema=obj(a={"enum": "x"}))], "schema.properties.a.enum should be a list"),
    "type case": ("a.json", [tool(schema=obj(a={"type": "String"}))], "should be 'string', not 'String'"),
    "type stop": ("a.json", [tool(schema=obj(a={"type": "object."}))], "should be 'object', not 'object.'"),
    "named comment": ("a.json", '// ours\n[{"name": "a"}]', "remove the comment"),
    "named comma": ("a.json", '[{"name": "a"},\n]', "trailing comma"),
    "escape in name": ("a.json", [tool("a\x1b[2J")], "on one line"),
    "twice": ("a.json", [tool(), tool(description="Other.")], "two different tools"),
    "key twice": ("a.json", '{"name": "a", "name": "b"}', "'name' is given twice"),
    "key twice, colon escaped": ("a.json", '{"name": "a", "name": "b\\u003a"}', "'name' is given twice"),
    "yaml key twice": ("a.yaml", "name: a\nname: b", "'name' is given twice"),
    "one page": ("a.json", {"tools": [MCP], "nextCursor": "2"}, "one page"),
    "quoted flag": ("a.json", [{"name": "a", "expects_response": "false"}], "true or false"),
    "two spellings": ("a.json", [{"name": "a", "expects_response": False, "expectsResponse": True}], "two spellings"),
    "latin-1": ("a.json", '[\n"é"]'.encode("latin-1"), "a.json:2: this is not UTF-8"),
    "nan": ("a.json", '{"name": "a", "x": NaN}', "JSON cannot"),
    "deep": ("a.json", "[" * 150 + "]" * 150, "limit of 100 levels"),
    "very deep": ("a.json", "[" * 100_000, "limit of 100 levels"),
    "deep yaml": ("a.yaml", "[" * 150 + "]" * 150, "limit of 100 levels"),
    "very deep yaml": ("a.yaml", "[" * 100_000, "nest"),
    "alias bomb": ("a.yaml", BOMB, "once its aliases are expanded"),
    "alias loop": ("a.yaml", "&a [*a]", "contains itself"),
    "python tag": ("a.yaml", "!!python/name:os.getcwd", "not valid YAML"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_a_file_that_cannot_be_read_exits_2_and_says_where(case):
    name, content, message = UNREADABLE[case]
    assert message in catalog("weigh", write(name, content), status=2).stderr


def test_a_file_past_the_size_limit_is_refused():
    assert "limit of 32 MiB" in catalog("weigh", write("a.json", b" " * (33 * 2**20)), status=2).stderr


def test_built_in_tools_make_the_weight_a_lower_bound_and_stay_with_their_provider():
    search = {"type": "web_search_20250305", "name": "web_search"}
    source = write("a.json", [search, tool()])
    assert as_json("weigh", source)["lower_bound"] is True
    assert exported(source, "anthropic")[0] == search
    assert (
        "Left out, being built into another provider: web_search" in catalog("export", source, "--shape", "mcp").stderr
    )


def test_a_namespace_comes_back_whole():
    member = {"type": "function", "name": "find", "parameters": obj(id=STRING), "defer_loading": True}
    tools = [
        {"type": "namespace", "name": name, "description": "Records.", "tools": [member]} for name in ("crm", "hr")
    ]
    catalog("pull", write("a.json", tools), "--into", "tools")
    assert exported("tools", "openai-responses") == tools
