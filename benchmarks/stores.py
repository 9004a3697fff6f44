"""`report` and `show` on other kinds of store than the one that `reading.py` times, beside another release.

    python benchmarks/stores.py --release OTHER/bin/python [--calls 1000000] [--keep DIRECTORY]

Commands are timed as `reading.py` times them, with a few hundred new calls of the same kind before each.
"""

import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from reading import Install, copies, data_options, median, say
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


def running_worker(root: Path, seed: int) -> None:
    """Holds a segment open that is half full, as it is on average."""
    rng, descriptor, ids = random.Random(seed), open_segment(root), count()
    while os.fstat(descriptor).st_size < SEGMENT_BYTES / 2:
        for event in turn_events(rng, 1_790_000_000 + next(ids)):
            os.write(descriptor, encode_line(replace(event, event_id=f"w{seed}-{next(ids)}", run_id=f"worker{seed}")))


def time_commands(name: str, installs: list[Install], turn: Callable[..., Iterator[Event]]) -> None:
    for command in ("report", "show"):
        timings = [median(each, lambda n, each=each, name=command: each.run(name), turn=turn) for each in installs]
        say(f"{command}, {name}", timings)


def measure(folder: Path, calls: int, pythons: list[str]) -> None:
    for turn in (as_spans, with_hops, with_deliveries, turn_events):
        if not (root := folder / f"{turn.__name__}-{calls}").exists():
            generate(root, calls, turn=turn)
        with copies(root, pythons) as installs:
            for each in installs:
                each.run("sql", "select 1")
                for seed in range(2, WORKERS + 2) if turn is turn_events else ():  # the store took seed 1
                    running_worker(each.root, seed)
            time_commands(f"{WORKERS} running workers" if turn is turn_events else turn.__name__, installs, turn)


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.keep or Path(scratch), options.calls, [sys.executable, *filter(None, [options.release])])
