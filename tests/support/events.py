"""Events for tests of the reading side, written as a recorder would write them."""

import io
import os
from itertools import count

from turnmeter.events.calls import Call, Usage
from turnmeter.events.turns import Turn
from turnmeter.render import terminal
from turnmeter.segments import data_directory, encode_line, open_segment
from turnmeter.store import Filter, Store

T0 = 1_780_000_000.0  # 2026-05-28 20:26:40 UTC
RUN = "20260528-202640-a3f9"
# One dollar for a thousand tokens in, and ten for a thousand out, keeps the sums easy.
PRICES = '[[prices]]\nmodel = "m"\ninput = 1000\noutput = 10000\n'

_ids = count(1)


def event(kind, at=0.0, /, **fields):
    """An event `at` seconds after T0."""
    return kind(**{"event_id": f"{os.getpid():x}-{next(_ids)}", "run_id": RUN, "started_at": T0 + at, **fields})


def call(at=0.0, tokens=(100, 10), **fields):
    usage = Usage(input_tokens=tokens[0], output_tokens=tokens[1]) if tokens else None
    usual = {"turn_id": "t1", "turn_name": "answer", "api": "openai-chat", "host": "api.openai.com", "model": "m"}
    usual |= {"cause": "first", "status": 200, "stop_reason": "stop", "duration_ms": 500.0, "usage": usage}
    return event(Call, at, **usual | fields)


def failed(at=0.0, status=500, **fields):
    usual = {"outcome": "error", "status": status, "error_type": "server_error", "stop_reason": None}
    return call(at, None, **usual | {"duration_ms": 100.0} | fields)


def turn(at=0.0, **fields):
    return event(Turn, at, **{"turn_id": "t1", "turn_name": "answer", "duration_ms": 1000.0, **fields})


def write(*events, tail=b""):
    """One closed segment."""
    with os.fdopen(open_segment(data_directory()), "wb") as segment:
        segment.writelines(map(encode_line, events))
        segment.write(tail)


def query(sql, **filter):
    with Store.open(Filter(**filter)) as store:
        return store.query(sql)


def values(sql, **filter):
    return [tuple(row.values()) for row in query(sql, **filter)]


def text(report):
    file = io.StringIO()
    terminal.write(report, file)
    return file.getvalue()
