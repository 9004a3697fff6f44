"""Tools as the providers' own SDKs write them."""

import pytest
from google.genai import types
from jsonschema import Draft202012Validator
from mcp.types import Tool
from pydantic import BaseModel
from support.catalogs import catalog, exported, write


class Node(BaseModel):
    children: list["Node"] = []


def gemini(longest, **dump):
    text = types.Schema(type="STRING", max_length=longest, nullable=True)
    declared = types.FunctionDeclaration(name="find", parameters=types.Schema(type="OBJECT", properties={"q": text}))
    tools = types.Tool(function_declarations=[declared]), types.Tool(google_search=types.GoogleSearch())
    return write(f"{longest}.json", [each.model_dump(mode="json", **dump) for each in tools])


@pytest.mark.parametrize("dump", [{}, {"exclude_none": True}, {"by_alias": True}])
def test_geminis_limits_and_nulls_mean_the_same_elsewhere(dump):
    assert "maxLength 3 -> 2" in catalog("diff", gemini(3, **dump), gemini(2, **dump), status=1).stdout
    [tool] = exported(gemini(3, **dump), "anthropic")
    Draft202012Validator.check_schema(tool["input_schema"])
    takes = Draft202012Validator(tool["input_schema"]).is_valid
    assert [takes({"q": value}) for value in ("abc", None, "abcd", 1)] == [True, True, False, False]


def test_geminis_counts_are_exported_as_numbers():
    declared = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"a": {"type": "ARRAY", "minItems": "1"}}}}
    [tool] = exported(write("rest.json", declared))
    assert tool["inputSchema"]["properties"]["a"] == {"type": "array", "minItems": 1}


def test_a_bare_function_with_a_json_schema_is_exported_as_gemini_takes_it():
    [tool] = exported(write("bare.json", {"name": "plant", "parameters": Node.model_json_schema()}), "gemini")
    [declared] = types.Tool.model_validate(tool).function_declarations
    assert declared.parameters_json_schema["$defs"] == Node.model_json_schema()["$defs"]


def test_an_mcp_tool_in_snake_case_is_not_taken_for_anthropics():
    dumped = Tool(name="now", input_schema={"type": "object"}).model_dump(mode="json")
    assert exported(write("mcp.json", [dumped]), "anthropic") == [{"name": "now", "input_schema": {"type": "object"}}]
