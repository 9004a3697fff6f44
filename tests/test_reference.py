"""The reference leaves out no command, name, setting or rule that the code has."""

import re
import runpy
from importlib import import_module

import msgspec
from support import ROOT

from turnmeter import settings
from turnmeter.analysis.topics.cache.findings import _BREAKS

SOURCE = {path: path.read_text() for path in (ROOT / "src").rglob("*.py")}
# turnmeter sets these for the processes that it starts.
INTERNAL = "BOOT BUDGET CATALOG_FILE LAUNCHER NOTES OTLP_LAUNCHER PACKAGES PYTHON SECRET_ STREAM WITHHELD"


def page(name):
    return (ROOT / f"docs/reference/{name}.md").read_text()


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_rules_listed_are_those_that_findings_have():
    lines = [line for text in SOURCE.values() if "Finding(" in text for line in re.findall(r" rule=(.*)", text)]
    rules = {rule for line in lines for rule in re.findall(r'(?:^|else )"(\w+)"', line)} | set(_BREAKS)
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page("findings"), re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == rules


def test_every_key_of_every_section_is_listed():
    listed = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", page("settings"), re.MULTILINE | re.DOTALL))
    keys = {}
    for path, text in SOURCE.items():
        for section, kind in re.findall(r'section\("(\w+)", (?:list\[)?(\w+)', text):
            module = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
            _, records = msgspec.json.schema_components([getattr(import_module(module), kind)])
            keys[section] = {key for record in records.values() for key in record["properties"]}
    assert keys.keys() == set(settings.SECTIONS)
    assert [(section, key) for section in keys for key in keys[section] if f"`{key}`" not in listed[section]] == []


def test_every_variable_is_listed():
    read = set(re.findall(r"TURNMETER_(\w+)", "".join(SOURCE.values())))
    assert read - set(INTERNAL.split()) == set(re.findall(r"TURNMETER_(\w+)", page("settings")))


def test_each_framework_has_the_versions_that_were_tried():
    rows = re.findall(r"libraries/(\w+)\.py.*\| ([^|]+) \|$", page("frameworks"), re.MULTILINE)
    assert len(rows) > 20
    assert rows == [(name, import_module(f"turnmeter.hooks.libraries.{name}").LIBRARY.tried) for name, _ in rows]
