import gzip
import io
import json
from pathlib import Path

import pytest
from support import turnmeter
from support.events import call, values, write

from turnmeter.segments import encode_line
from turnmeter.store.imports import Imported, import_file


def docker(line, size=10**6):
    pieces = [(line + "\n")[start : start + size] for start in range(0, len(line) + 1, size)]
    return "\n".join(json.dumps({"log": piece, "stream": "stdout", "time": "2026-05-28"}) for piece in pieces)


WRAPPINGS = {
    "bare": lambda line: line,
    "windows": lambda line: f"\ufeff{line}\r",
    "prefix": lambda line: f"web-1  | 2026-05-28 {{main}} INFO:turnmeter:{line}",
    "colour": lambda line: f"\x1b[32m{line}\x1b[0m (took {{1}} ms)",
    "docker": docker,
    "docker, cut": lambda line: docker(line, 50),
    "json logger": lambda line: json.dumps({"logger": "turnmeter", "message": f"event {line}"}),
    "json logger in docker": lambda line: docker(json.dumps({"message": line})),
    "logfmt": lambda line: f"level=info msg={json.dumps(line)}",
    "parsed and nested": lambda line: json.dumps({"jsonPayload": json.loads(line), "at": {}}, sort_keys=True),
    "exported": lambda line: json.dumps({"events": [{"message": line}]}, indent=2),
}


def imported(text):
    return import_file(io.BufferedReader(io.BytesIO(text.encode() + b"\n\xff\xfe binary")))


def line(event):
    return encode_line(event).decode().strip()


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_events_are_found_in_a_mixed_log(wrap):
    first, second = line(call(labels={"k": 'é"}'})), line(call(1))
    noise = ["starting turnmeter", '{"msg": "turnmeter"}', "", "{"]
    assert imported("\n".join([*noise, wrap(first), *noise, wrap(second), wrap(first)])) == Imported(3, 2, 0)
    assert values("SELECT n, labels, input_tokens FROM calls ORDER BY n") == [(1, {"k": 'é"}'}, 100), (2, None, 100)]


def test_events_that_are_there_already_are_not_added():
    recorded, new = call(), call(1)
    write(recorded)
    log = f"{line(recorded)}\n{line(new)}"
    assert (imported(log), imported(log)) == (Imported(2, 1, 0), Imported(2, 0, 0))
    assert values("SELECT count(*) FROM calls") == [(2,)]


def test_damaged_events_are_counted_and_their_neighbours_kept():
    stump = line(call())[:60]
    log = [stump, stump + line(call(1)), line(call(2)) + line(call(3)), json.dumps({"message": line(call())})[:90]]
    assert imported("\n".join(log)) == Imported(3, 3, 3)


def test_nothing_but_events_is_stored(data_dir):
    imported("SECRET " + json.dumps(json.loads(line(call())) | {"prompt": "SECRET"}))
    assert values(
        "SELECT count(*), count(CASE WHEN stored_call::VARCHAR LIKE '%SECRET%' THEN 1 END) FROM stored_call"
    ) == [(1, 0)]


def test_the_command_reads_stdin_and_refuses_a_log_with_no_events(data_dir):
    Path("other.log").write_text("nothing here\n")
    assert "No events found" in turnmeter("import", "other.log", status=2).stderr
    assert not data_dir.exists()
    done = turnmeter("import", "--json", "-", input=line(call()))
    assert json.loads(done.stdout)["tables"]["imported"]["rows"][0]["added"] == 1


def test_a_rotated_log_is_read_up_to_where_it_was_cut():
    rotated = gzip.compress(b"".join(encode_line(call(at)) for at in range(2000)))
    cut = import_file(io.BufferedReader(io.BytesIO(rotated[: len(rotated) // 2])))
    assert (500 < cut.added < 1100, cut.damaged) == (True, 1)
    assert import_file(io.BufferedReader(io.BytesIO(rotated))) == Imported(2000, 2000 - cut.added, 0)


def test_a_log_that_also_tells_of_mail_is_no_delivery_log():
    lines = [{"msg": "up"}, {"sender": "a", "recipient": "b"}, {"msg": line(call())}]
    assert imported("\n".join(map(json.dumps, lines))) == Imported(1, 1, 0)


def test_an_error_names_its_file():
    Path("good.log").write_text(line(call()))
    Path("bad.csv").write_text("message_id,sender\n1,a\n")
    assert "bad.csv: Line 1" in turnmeter("import", "good.log", "bad.csv", status=2).stderr
