"""`report`, `show` and the HTML file on other kinds of store than the one that `reading.py` times.

    python benchmarks/stores.py [--calls 1000000] [--keep DIRECTORY]

Whole processes, best of three.
"""

import os
import random
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from reading import command, data_options
from traffic import generate, turn_events

from turnmeter.events.base import Event
from turnmeter.events.calls import Call
from turnmeter.events.deliveries import Appearance, Delivery, DeliveryUpdate
from turnmeter.events.hops import RoundTrip, Served
from turnmeter.events.turns import ToolRun
from turnmeter.segments import SEGMENT_BYTES, encode_line, open_segment

WORKERS = 8


def new_id(rng: random.Random) -> str:
    return f"{rng.getrandbits(64):016x}"


def as_spans(rng: random.Random, at: float) -> Iterator[Event]:
    trace = {"trace_id": new_id(rng) * 2}
    for event in turn_events(rng, at):
        if isinstance(event, Call):
            event = replace(event, source="otlp", instrumentor="openai", cause=None, conversation_id=None)
        yield replace(event, span_id=new_id(rng), **trace)


def with_hops(rng: random.Random, at: float) -> Iterator[Event]:
    for event in turn_events(rng, at):
        yield event
        if isinstance(event, ToolRun):
            call = {"started_at": event.started_at, "tool": event.tool, "trip_id": new_id(rng)}
            turn = {"turn_id": event.turn_id, "outer_turn_ids": event.outer_turn_ids}
            yield RoundTrip(server="shop", client_ms=event.duration_ms, **call, **turn)
            yield Served(traffic="own", request_ms=event.duration_ms / 2, handler_ms=event.duration_ms / 4, **call)


def with_deliveries(rng: random.Random, at: float) -> Iterator[Event]:
    for number, event in enumerate(turn_events(rng, at)):
        yield event
        if isinstance(event, Call) and event.agent:
            id, when = new_id(rng), {"started_at": event.started_at}
            sent = when | {"turn_id": event.turn_id, "team": "crew", "sender": f"agent{rng.randrange(3, 6)}"}
            yield Delivery(
                delivery_id=id,
                message_id=id,
                recipient=event.agent,
                conversation_id=event.turn_id,
                round=number,
                **sent,
            )
            yield DeliveryUpdate(delivery_id=id, state="dropped" if rng.random() < 0.1 else "shown", **when)
            yield Appearance(call_event_id=event.event_id, agent=event.agent, tokens=50.0, **sent)


def running_worker(root: Path, seed: int) -> int:
    """Holds a segment open that is half full, as it is on average."""
    rng, descriptor, ids = random.Random(seed), open_segment(root), count()
    while os.fstat(descriptor).st_size < SEGMENT_BYTES / 2:
        for event in turn_events(rng, 1_790_000_000 + next(ids)):
            os.write(descriptor, encode_line(replace(event, event_id=f"w{seed}-{next(ids)}", run_id=f"worker{seed}")))
    return descriptor


def time_commands(name: str, root: Path) -> None:
    readings = (["report"], ["show"], ["report", "--html", str(root.with_suffix(".html"))])
    print(f"{name:22}", *("{:6.2f} s {:5.0f} MB".format(*command(root, *each)) for each in readings), flush=True)


def measure(folder: Path, calls: int) -> None:
    print(f"{'':22} {'report':>17} {'show':>17} {'report --html':>17}")
    for turn in (as_spans, with_hops, with_deliveries, turn_events):
        if not (root := folder / f"{turn.__name__}-{calls}").exists():
            generate(root, calls, turn=turn)
        command(root, "sql", "select 1", repeats=1)
        time_commands(turn.__name__, root)
    descriptors = [running_worker(root, seed) for seed in range(2, WORKERS + 2)]  # the store took seed 1
    time_commands(f"{WORKERS} running workers", root)
    for descriptor in descriptors:
        os.ftruncate(descriptor, 0)  # so that kept data stays as it was


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.keep or Path(scratch), options.calls)
