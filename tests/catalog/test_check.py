import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, turnmeter
from support.catalogs import as_json, catalog, client_tool, commit, tool, write


def problems(*options, status=1):
    return [(p["rule"], p["tool"], p["profile"]) for p in as_json("check", *options, status=status)["problems"]]


def settings(text=""):
    write("turnmeter.toml", f'[catalog]\nsource = "tools.json"\n{text}')


MISMATCH = [("handler-not-declared", "c", None), ("tool-has-no-handler", "b", None)]


@pytest.mark.parametrize(
    "text",
    [
        "a\nc",
        "\ufeffa\r\n\r\nc\r\n",
        "# Handlers\n a ,c,",
        "a;c",
        "a\tc",
        '"a","c"',
        "- a\n- c",
        '["a", "c"]',
        '{"a": 1, "c": 2}',
    ],
)
def test_parity_goes_both_ways_however_the_names_are_typed(text):
    webhook = {"type": "webhook", "name": "remote"}
    assert (
        problems(write("tools.json", [tool("a"), tool("b"), webhook]), "--handlers", write("names.txt", text))
        == MISMATCH
    )


@pytest.mark.parametrize(
    ("text", "message"), [("Our tools\na", "names.txt:1: 'Our tools'"), ("\n", "names no handlers")]
)
def test_a_doubtful_list_of_names_cannot_be_checked(text, message):
    assert (
        message in catalog("check", write("a.json", [tool()]), "--handlers", write("names.txt", text), status=2).stderr
    )


APP = """
import enum, types
print("loading")
def a() -> list: ...
def c() -> None: ...
mapping = {"a": a, "c": c}
functions = [a, c]
registry = types.SimpleNamespace(tools={"a": (a, False), "c": (c, False)})
Names = enum.Enum("Names", {"A": "a", "C": "c"})
def factory(): return functions
"""


@pytest.mark.parametrize("name", ["mapping", "functions", "registry", "Names", "factory"])
def test_handlers_come_from_a_python_object(name):
    module = Path(write(f"app_{name}.py", APP)).stem
    assert problems(write("tools.json", [tool("a"), tool("b")]), "--handlers", f"python:{module}:{name}") == MISMATCH


def test_handlers_come_from_a_command_that_succeeds():
    source, python = write("tools.json", [tool("a"), tool("b")]), f"command:{shlex.quote(sys.executable)} -c"
    assert problems(source, "--handlers", f"{python} 'print(\"a,c\")'") == MISMATCH
    assert "status 3" in catalog("check", source, "--handlers", f"{python} 'print(\"a,b\"); exit(3)'", status=2).stderr


def test_a_muted_result_warns_when_inferred_and_fails_when_stated():
    source = write("tools.json", [client_tool(name, expects_response=False) for name in "ac"])
    write("app_mute.py", APP)
    mute = [("mute-tool", "a", None)]
    assert problems(source, "--handlers", "python:app_mute:mapping", status=0) == mute
    assert problems(source, "--handlers", "python:app_mute:mapping", "--strict") == mute
    assert problems(source, "--handlers", write("names.json", {"a": {"returns": True}, "c": {}})) == mute


def test_each_profile_has_its_own_parity_and_paths_follow_the_settings(monkeypatch):
    write("tools.json", [tool("a"), tool("b")])
    write("sub/watch.txt", "a\nb")
    settings(
        'profiles.phone.handlers = ["a", "b"]\nprofiles.watch = {tools = ["a", "typo"], handlers = "sub/watch.txt"}'
    )
    monkeypatch.chdir("sub")
    assert problems() == [("profile-tool-missing", None, "watch"), ("handler-not-declared", "b", "watch")]
    catalog("check", "--profile", "phone")


def test_the_contract_holds_against_a_baseline():
    write("tools.json", [tool("a"), tool("b")])
    settings('baseline = "HEAD"')
    commit()
    catalog("check")
    write("tools.json", [tool("a")])
    assert problems() == [("tool-removed", "b", None)]
    catalog("check", "--baseline", "origin/missing", status=2)
    catalog("check", "--accept", "retired")
    catalog("check")


def test_the_ceiling_only_comes_down_and_the_goal_never_fails():
    def ceiling():
        return json.loads(Path("turnmeter-catalog.json").read_text())["ceilings"]["gpt-4o"]["*"]

    settings("goal = 10")
    write("tools.json", [tool("a"), tool("b")])
    tokens = as_json("weigh")["tokens"]
    assert f"{tokens - 10} to go to the goal of 10" in catalog("check", "--ratchet").words
    assert ceiling() == tokens + 10
    write("tools.json", [tool("a"), tool("b"), tool("c")])
    assert problems() == problems("--ratchet") == [("over-ceiling", None, None)]
    write("tools.json", [tool("a")])
    catalog("check")
    assert ceiling() == tokens + 10
    catalog("check", "--ratchet")
    assert ceiling() < tokens
    assert "none for the whole catalog on gpt-5" in catalog("check", "--model", "gpt-5", status=2).stderr


def test_a_check_with_nothing_to_check_does_not_pass():
    assert "nothing to check" in catalog("check", write("a.json", [tool()]), status=2).stderr
    assert "no tools" in catalog("check", write("a.json", []), "--ratchet", status=2).stderr


@pytest.mark.parametrize("line", ['handler = "a"', 'profiles.watch.tool = ["a"]', "goal = -1"])
def test_a_mistyped_setting_is_refused(line):
    settings(line)
    assert "turnmeter.toml: in catalog" in catalog("check", status=2).stderr


def test_github_gets_annotations_in_which_names_stay_text():
    source = write("a,b.json", [client_tool("a", expects_response=True), client_tool("100%")])
    line = Path(source).read_text().splitlines().index('  "name": "100%",') + 1
    output = catalog("check", source, status=1, env={"GITHUB_ACTIONS": "true"}).stdout
    assert f"\n::error file=a%2Cb.json,line={line},title=expects-response-missing::100%25 leaves" in output


def test_the_worked_example_does_what_its_readme_says():
    shutil.copytree(ROOT / "examples/catalog", ".", dirs_exist_ok=True)
    lines = [line for line in Path("README.md").read_text().splitlines() if line.startswith("turnmeter ")]
    check, bench, weigh = (shlex.split(line)[1:] for line in lines)
    found = json.loads(turnmeter(*check, "--json", status=1).stdout)
    rules = [problem["rule"] for problem in found["problems"]]
    assert rules == ["expects-response-missing"] * 14 + ["handler-not-declared"] * 28
    assert found["weights"][0]["tools"] == 24
    assert "about 21 ms per 1,000 tokens. 2 points are too few" in catalog(*bench[1:]).words
    assert "of the 500 ms budget" in catalog(*weigh[1:]).words
