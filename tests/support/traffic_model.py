"""Random traffic in which events bear on each other from afar: long turns, resumed conversations, late facts."""

import json
import random
from itertools import count

from support.cache import cached, catalog
from support.deliveries import delivery
from support.events import T0, event, failed, turn
from support.hops import served, trip
from turnmeter import analysis
from turnmeter.analysis.dashboard import dashboard
from turnmeter.analysis.metrics import sums_by_day
from turnmeter.events.calls import Amendment, ToolResult, Usage
from turnmeter.events.deliveries import DeliveryUpdate
from turnmeter.events.turns import Breach, ToolRun
from turnmeter.render.json import dumps
from turnmeter.store import Filter, Grouping

HOUR = 3600


def traffic(rng: random.Random, turns: int):
    """Events in the order of their turns, over a few days."""
    events, at, contexts, numbers = [catalog(look=900, idle=4000)], 0.0, {}, count()
    for number in range(turns):
        at += rng.choice([5, 40, 300, 2 * HOUR, 9 * HOUR]) * rng.random()
        agent = rng.choice(["desk", "desk", "coder"])
        resumable = [name for name in contexts if name.startswith(agent)]
        conversation = rng.choice(resumable) if resumable and rng.random() < 0.4 else f"{agent}{number}"
        where = {"turn_id": f"t{number}", "agent": agent, "labels": {"tenant": rng.choice("ab")}}
        where["run_id"] = f"run{number // 25}"
        if rng.random() < 0.2 and number:
            where["outer_turn_ids"] = (f"outer{number // 5}",)
        now = at
        for step in range(rng.choice([1, 1, 3, 4, 6])):
            now += rng.choice([1, 2, 5, 100, HOUR if rng.random() < 0.1 else 3]) + rng.random()
            before = contexts.get(conversation, 0)
            cut = before > 20_000 and rng.random() < 0.3
            contexts[conversation] = size = 8000 if cut else (before or 6000) + rng.randrange(100, 9000)
            broken = cut or (before and rng.random() < 0.2)
            read = 0 if broken else before or rng.choice([0, 3000])
            fields = where | {
                "conversation_id": conversation,
                "model": rng.choice(["c"] * 9 + ["m"]),
                "cause": rng.choice(["tool_result", "reask"]) if step else "first",
                "cache_break": "history_rewritten" if broken else None,
                "duration_ms": rng.randrange(100, 3000) / 2,
                "response_id": f"r{next(numbers)}",
                "session_id": rng.choice([None, f"s{conversation}"]),
                "catalog_id": "k",
                "catalog_chars": 2000,
                "tool_calls": rng.choice([(), ("look",)]),
                "tool_results": (ToolResult(tool="look", chars=rng.choice([9, 500]), repeats=step // 2),),
            }
            events.append(made := cached(now, size, read, size - read, rng.randrange(200), 3000, **fields))
            events += _beside(rng, made, now, where)
        if rng.random() < 0.7:
            events.append(turn(at, duration_ms=round((now - at) * 1000 + 3000, 1), **where))
    return events


def _beside(rng, made, now, where):
    """What else tells of a call, or follows it."""
    match rng.randrange(14):
        case 0:
            usage = Usage(input_tokens=made.usage.input_tokens, output_tokens=rng.randrange(900))
            yield event(Amendment, now + rng.random() * 30 * HOUR, response_id=made.response_id, model="c", usage=usage)
        case 1:
            yield event(Amendment, now, response_id=f"only-{made.response_id}", model="m", usage=Usage(input_tokens=7))
        case 2:
            yield (copy := cached(now + 0.001, 500, source="proxy", turn_id=f"proxy-{made.event_id}"))
            made.proxy_event_id = copy.event_id
        case 3:
            same = where | {"conversation_id": made.conversation_id}
            for n, cause in enumerate(["transport_retry", "resend", "transport_retry"], 1):
                yield failed(now + n / 10, cause=cause, provoked_by="500", wait_ms=50.0, **same)
        case 4:
            yield event(Breach, now + 0.5, limit="calls", allowed=3, spent=4, stopped=True, **where)
        case 5:
            yield event(ToolRun, now + 0.6, tool=rng.choice(["look", "hosted"]), result_chars=800, **where)
        case 6:
            yield (sent := delivery(now, made.event_id, "desk", "coder", **where))
            yield event(DeliveryUpdate, now + 20 * HOUR, delivery_id=sent.delivery_id, state="dropped")
        case 7:
            yield trip(now + 0.7, trip_id=made.event_id, **where)
            yield served(now + 0.8, trip_id=made.event_id)


def answers(store):
    """All that a user could ask, with sums rounded, since they are added in another order."""
    period = Filter(since=T0 + 7.5 * HOUR, until=T0 + 60.5 * HOUR)
    found = [dashboard(store), analysis.receipt(store), sorted(sums_by_day(store, (), T0 + 50 * HOUR).items())]
    for filter, by in ((Filter(model="m"), "day"), (period, "agent"), (Filter(labels={"tenant": "a"}), "session")):
        if not (narrowed := store.where(filter, Grouping(by))).is_empty():
            found.append(analysis.report(narrowed))
    for view, key in (("calls", "event_id"), ("turns", "turn_id"), ("sessions", "session_id")):
        found.append(store.query(f"SELECT * FROM {view} ORDER BY {key}"))
    return json.loads(dumps(found), parse_float=lambda text: float(f"{float(text):.9g}"))
