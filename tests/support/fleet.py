"""Events that between them fill every table and fire every finding, and ClickHouse to ship them to."""

import random
from importlib import import_module

from msgspec.structs import replace

from support import cache, deliveries, hops, proxy, spans
from support.cache import cached, catalog, opening, thread
from support.deliveries import delivery
from support.events import PRICES, T0, call, event, failed, turn
from support.hops import served, trip
from turnmeter.events.calls import ToolResult
from turnmeter.events.turns import Gap, ToolRun

SETTINGS = f"""{PRICES}{cache.CACHE_PRICES}
[catalog.profiles.phone]
exclude = ["wrist_*"]
[catalog.profiles.watch]
tools = ["timer", "wrist_*"]
"""
ODD_NAMES = ["back\\slash\\", "it's", "\\' OR 1=1 --", "100%_!", "{p:String} $x ?", "naïve 日本", "a\nb\0c", '"q"; /*']


def _retries():
    layers = {"resend": "tenacity", "transport_retry": "openai", "fallback": "litellm"}
    yield failed(0)
    for at, cause in enumerate(["transport_retry", "resend", "transport_retry", "fallback"], 1):
        yield failed(at, cause=cause, layer=layers[cause], provoked_by="500", wait_ms=333.3)
    yield turn(duration_ms=6000.0, error_type="InternalServerError")
    yield from (failed(6, turn_id="fell"), call(6.5, cause="fallback", provoked_by="500", wait_ms=9e5, turn_id="fell"))
    yield (paused := turn(6, turn_id="fell"))
    yield turn(6, turn_id="fell", duration_ms=2000.0, resumes=paused.event_id)
    yield from (failed(7, 200, error_type="stream_cut", turn_id="cut"), turn(7, turn_id="cut"))
    yield call(8, None, stream=True, new_input_chars=400, reply_chars=40, turn_id="uncounted")
    yield call(9, model="never-priced", turn_id="unpriced")
    yield call(9.5, stop_reason="model_context_window_exceeded", turn_id="full")
    yield from (call(9.7, turn_id="crashed"), turn(9.7, turn_id="crashed", error_type="KeyError"))
    yield event(Gap, kind="not_observed", reason="litellm_rust")


def _outliers():
    rng = random.Random(1)
    for number in range(40):
        at, where = 100 + 10 * number, {"turn_id": f"h{number}", "turn_name": "steady"}
        timing = {"stream": True, "first_byte_ms": rng.randrange(90) / 2, "first_token_ms": rng.randrange(400) / 4}
        yield call(at, (rng.randrange(90, 110), 10), duration_ms=rng.randrange(9000) / 10, **timing, **where)
        yield trip(at + 1, rng.randrange(700, 900), request_ms=300.0, handler_ms=2.0, tool="far", **where)
        yield trip(at + 2, rng.randrange(4000) / 10, tool="unclocked", **where)
        yield served(at + 3, rng.randrange(300, 400), tool="slow")
        yield turn(at, duration_ms=2500.0, **where)
    for number in range(30):
        for name, repeats in (("looping", number), ("long", 0)):
            results = (ToolResult(tool="status", chars=9, repeats=repeats),)
            yield call(number, cause="tool_result", tool_results=results, turn_id=name, turn_name="steady")
    yield call(0, (9000, 10), turn_id="runaway", turn_name="steady")
    for at in sorted(rng.uniform(0, 600) for _ in range(30)):  # matched by time, across a skew
        yield from (trip(at, 300, tool="bare"), served(at + 3600.1, rng.randrange(5, 90), tool="bare"))


def _caching():
    long = [50_000, 100_000, 150_000]
    for at in range(0, 280, 20):
        yield from thread(at, long, 10_000, conversation_id=f"a{at}")
        summary = {"cause": "first", "output": 4000, "reply_chars": 16_000}
        yield cached(at + 3, 150_000, read=150_000, prefix=10_000, conversation_id=f"a{at}", **summary)
        yield from thread(at + 5, [30_000], 10_000, read=10_000, conversation_id=f"b{at}", turn_id="t2")
    for at, cause in enumerate(["tools_reordered", "tools_changed", "system_changed", "probably_expired"]):
        yield opening(300 + 10 * at, 90_000, written=90_000, conversation_id=cause, turn_id=cause, agent=cause)
        yield from (
            cached(301 + 10 * at + n, 90_000, written=90_000, conversation_id=cause, cache_break=cause, agent=cause)
            for n in range(3)
        )
    yield from (cached(400 + n, 90_000, stable_prefix_chars=80_000, conversation_id="cold") for n in range(12))
    yield from (opening(450 + n, 190_000, written=190_000, conversation_id=f"once{n}") for n in range(12))
    yield from cache.carrying()
    yield from thread(500, [20_000, 25_000, 30_000], 10_000, agent="x", conversation_id="old")
    yield from thread(510, [15_000] * 3, 10_000, read=10_000, agent="x", conversation_id="new", turn_id="t2")


def _tools():
    yield from (catalog(used=1000, idle=3000), catalog("phone", timer=9, mail=9))
    yield from (cached(n, 50_000, tool_calls=("used",), catalog_id="k", catalog_chars=40_000) for n in range(50))
    yield event(ToolRun, 55, turn_id="t1", tool="hosted")
    for number in range(10):
        yield call(60 + number, catalog_id="phone", labels={"device": "watch"}, conversation_id=f"watch{number}")


def _team():
    rng, agents = random.Random(2), ["lead", "coder", "tester", "writer"]
    for number in range(80):
        fields = {"round": number // 8, "chars": rng.randrange(900), "state": rng.choice(["shown", "dropped"])}
        if number % 5 == 0:
            fields |= {"kind": "request", "answers_recorded": True, "answered_at": T0 + rng.randrange(900, 90_000)}
        yield delivery(number, f"n{number}", *rng.sample(agents, 2), team="busy", **fields)


def _odd_names():
    for at, name in enumerate(ODD_NAMES):
        named = {"agent": name, "turn_name": name, "labels": {name: name}, "turn_id": f"odd{at}"}
        yield from (call(at, model=name, tool_calls=(name,), **named), turn(at, **named))


def _moved(number, events):
    """Into a run, an hour, and turns and conversations of their own."""
    for each in events:
        ids = {key: f"{number}{id}" for key in ("turn_id", "conversation_id") if (id := getattr(each, key, None))}
        yield replace(each, run_id=f"run{number}", started_at=each.started_at + 3600 * number, **ids)


def sample():
    fields = import_module("analysis.test_fields")
    others = [part for module in (cache, deliveries, hops, proxy, spans) for part in module.sample()]
    parts = [_odd_names(), _retries(), _caching(), _tools(), _team(), _outliers()]
    return [*fields.sample(), *others, *(each for n, part in enumerate(parts, 1) for each in _moved(n, part))]
