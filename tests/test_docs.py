"""The docs' examples run, their settings load, their commands exist and their links lead somewhere."""

import re
import shlex
import sys
import tarfile
from pathlib import Path

import click
import pytest
from support import ROOT, shared, turnmeter

from turnmeter.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        if (page.stem, language) != ("tutorial", "python")  # which test_tutorial.py runs
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
    ]


def without_names_and_times(receipt):
    return re.sub(r"[\d.]+ m?s\b|\b[0-9a-f]{16}\b|\d{4}-.*|\s", "", receipt)


def first_output(page):
    return re.search(r"```text\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_receipt_shown_is_what_the_demo_prints():
    turnmeter("run", "--", sys.executable, ROOT / "examples/hidden_calls/agent.py")
    shown = without_names_and_times(first_output("docs/guides/reports.md"))
    assert shown in without_names_and_times(turnmeter("show").stdout)


def test_the_readmes_report_is_what_the_public_logs_give():
    with tarfile.open(shared("data/sessions/sessions.tar.xz")) as logs:
        logs.extractall(members=(each for each in logs if "claude" in Path(each.name).parts), filter="data")
    turnmeter("import", "claude")
    printed = turnmeter("report", "cost").stdout
    assert [passage for passage in first_output("README.md").split("...\n") if passage not in printed] == []


@pytest.mark.parametrize("source", blocks("python"))
def test_a_python_example_runs(source):
    """One that does not begin with its imports is a fragment, and need only compile."""
    compile(source, "example", "exec")
    if source.startswith("import"):
        turnmeter("run", "--", sys.executable, "-c", source)


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_settings_example_loads(text):
    Path("turnmeter.toml").write_text(text)
    turnmeter("run", "--", "true")


@pytest.mark.parametrize("script", blocks("sh"))
def test_each_command_and_option_exists(script):
    for line in re.findall(r"(?:^|[|&] )turnmeter ([^|&\n]*)", script.replace("\\\n", " "), re.MULTILINE):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        command.make_parser(click.Context(command)).parse_args(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ \[?([^]\n]*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_index_lists_every_page():
    index, pages = (ROOT / "docs/README.md").read_text(), ROOT.glob("docs/**/*.md")
    names = [page.relative_to(ROOT / "docs").as_posix() for page in pages if page.name != "README.md"]
    assert [name for name in names if f"({name})" not in index] == []
