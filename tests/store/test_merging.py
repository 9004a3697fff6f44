"""`import` of another data directory."""

import json
import os
import shutil
from pathlib import Path

from support import ROOT, fleet, turnmeter
from support.events import call, values, write
from support.planted import assert_no_marker, stored_bytes, text

from turnmeter.segments import encode_line, open_segment


def merged(directory):
    [row] = json.loads(turnmeter("import", "--json", directory).stdout)["tables"]["imported"]["rows"]
    return row["found"], row["added"]


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_packed_closed_and_open_events_all_come_in_once(data_dir):
    shared = call(0)
    write(shared, call(1))
    values("SELECT 1")
    write(call(2))
    with os.fdopen(open_segment(data_dir), "wb", buffering=0) as running:
        running.write(encode_line(call(3)))
        data_dir.rename("other")
        write(shared, call(4))
        before = contents("other")
        assert (merged("other"), merged("other"), merged(data_dir)) == ((4, 3), (4, 0), (5, 0))
    assert contents("other") == before
    assert values("SELECT count(*), count(DISTINCT event_id) FROM calls") == [(5, 5)]


def test_a_merged_directory_gives_the_report_that_it_gave_alone(data_dir):
    Path("turnmeter.toml").write_text(fleet.SETTINGS)
    write(*fleet.sample())
    alone = turnmeter("report", "--json").stdout
    data_dir.rename("other")
    merged("other")
    assert turnmeter("report", "--json").stdout == alone


def test_a_store_of_the_first_format_is_merged_whole():
    shutil.copytree(ROOT / "tests/fixtures/format-1", "old")
    found, added = merged("old")
    assert found == added > 0


def test_other_lines_and_unknown_fields_in_its_segments_stay_out(data_dir):
    line = encode_line(call(0)).replace(b'"model"', b'"prompt":"%b","model"' % text("field").encode())
    write(tail=line + f"{text('line')}\n".encode())
    data_dir.rename("other")
    merged("other")
    assert values("SELECT count(*) FROM calls") == [(1,)]
    assert_no_marker(stored_bytes(data_dir))


def test_a_folder_with_no_events_is_named():
    Path("logs").mkdir()
    assert "logs: This holds no events" in turnmeter("import", "logs", status=2).stderr
