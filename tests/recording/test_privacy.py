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


def test_a_marker_inside_a_compressed_file_would_be_found(data_dir):
    data_dir.mkdir()
    duckdb.execute(f"COPY (SELECT repeat('{MARKER} ', 99)) TO '{data_dir}/a.parquet' (COMPRESSION zstd)")
    with pytest.raises(AssertionError):
        assert_no_marker(stored_bytes(data_dir))
