"""A different marker is planted wherever text can enter. None may be in anything that we write or print."""

import re
import sys

import duckdb
import pytest
from support import turnmeter
from support.planted import MARKER, assert_no_marker, reading_outputs, stored_bytes
from support.planted import __file__ as program


@pytest.mark.parametrize("sink", ["file", "stdout", "logging"])
def test_no_planted_marker_is_written_logged_or_printed(data_dir, monkeypatch, tmp_path, sink):
    monkeypatch.setenv("TURNMETER_SINK", sink)
    done = turnmeter("run", "--", sys.executable, program, f"{MARKER}_argv")
    raw = (tmp_path / "as_written").read_text() + done.stdout + done.stderr
    assert len(re.findall('"type":"call"', raw)) >= 20
    assert {"tool_run", "rejection", "breach", "catalog", "turn"} <= set(re.findall(r'"type":"(\w+)"', raw))
    assert_no_marker(raw)
    if sink != "file":
        (tmp_path / "mixed.log").write_text(raw)
        turnmeter("import", "mixed.log")
    assert_no_marker(reading_outputs())
    assert_no_marker(stored_bytes(data_dir))


def test_no_planted_marker_is_in_a_list_a_bill_or_a_shared_file(data_dir, tmp_path):
    (tmp_path / "turnmeter.toml").write_text("[[prices]]\nmodel = '*'\ninput = 1\noutput = 1\n")
    turnmeter("run", "--max-calls", 999, "--per", "all", "--", sys.executable, program, f"{MARKER}_argv")
    for command in ("turns", "sessions", "budgets", "statement --by model", "whatif --keep-turns 1"):
        for form in ([], ["--json"]):
            done = turnmeter(*command.split(), *form)
            assert done.stdout
            assert_no_marker(done.stdout + done.stderr)
    turnmeter("report", "--html", "shared.html")
    assert_no_marker((tmp_path / "shared.html").read_text() + stored_bytes(data_dir))


def test_a_marker_inside_a_compressed_file_would_be_found(data_dir):
    data_dir.mkdir()
    duckdb.execute(f"COPY (SELECT repeat('{MARKER} ', 99)) TO '{data_dir}/a.parquet' (COMPRESSION zstd)")
    with pytest.raises(AssertionError):
        assert_no_marker(stored_bytes(data_dir))
