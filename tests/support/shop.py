"""Two scripted days of a shop's support agents, with a few faults. Run as a program, it writes them."""

import math
import random
from itertools import count

from support.events import T0, write
from turnmeter.events.calls import Call, Catalog, DeclaredTool, ToolResult, Usage
from turnmeter.events.deliveries import Delivery
from turnmeter.events.hops import RoundTrip
from turnmeter.events.turns import ToolRun, Turn

TOOLS = {
    "search_orders": 1480,
    "get_customer": 760,
    "track_parcel": 920,
    "search_policies": 1150,
    "issue_refund": 2240,
    "export_invoices": 3900,
    "merge_accounts": 2650,
    "update_tax_profile": 1900,
}
USED = list(TOOLS)[:5]
KINDS = {
    "answer": ("support", "openai-chat", "api.openai.com", "gpt-4o-2024-08-06"),
    "triage": ("front-desk", "openai-chat", "api.openai.com", "gpt-4o-mini-2024-07-18"),
    "refund": ("billing", "anthropic", "api.anthropic.com", "claude-sonnet-4-5-20250929"),
}


def one_turn(rng, at, name, steps, reasks=0, retries=0, looping=False, result_chars=2600, rewrite_at=None):
    agent, api, host, model = KINDS[name]
    where = {"turn_id": f"{rng.getrandbits(64):016x}", "turn_name": name, "agent": agent}
    where["labels"] = {"region": rng.choice(["eu", "us"])}
    request = {"api": api, "host": host, "model": model, "conversation_id": where["turn_id"], "stream": True}
    request |= {"catalog_id": "shop", "tool_count": len(TOOLS), "catalog_chars": sum(TOOLS.values())}
    sizes = {"system_chars": 2800, "history_chars": rng.randrange(9000), "tool_result_chars": 0, "new_input_chars": 320}
    began, why, answers, cached = at, {"cause": "first"}, (), 4352
    for attempt in range(retries):
        refused = {"status": 429, "outcome": "error", "error_type": "rate_limit", "duration_ms": 140.0}
        yield Call(started_at=at, **where, **request, **sizes, **why, **refused)
        why = {"cause": "transport_retry", "layer": "openai", "provoked_by": "429", "wait_ms": 900.0 * 2**attempt}
        at += 0.14 + why["wait_ms"] / 1000
    for step in range(steps + reasks):
        tool = ("track_parcel" if looping else rng.choice(USED)) if step < steps - 1 else None
        tokens, reply = (request["catalog_chars"] + sum(sizes.values())) // 4, rng.randrange(160, 300 if tool else 1300)
        if step == rewrite_at:
            why, cached = why | {"cache_break": "system_changed"}, 0
        duration_ms = round(rng.lognormvariate(6.3, 0.3) + reply, 1)
        yield Call(
            started_at=at,
            status=200,
            stop_reason="tool_calls" if tool else "stop",
            duration_ms=duration_ms,
            first_byte_ms=round(duration_ms * 0.25, 1),
            first_token_ms=round(duration_ms * 0.4, 1),
            usage=Usage(input_tokens=tokens, output_tokens=reply // 4, cache_read_tokens=cached),
            tool_calls=(tool,) if tool else (),
            tool_results=answers,
            reply_chars=reply,
            stable_prefix_chars=cached * 4,
            **where | request | sizes | why,
        )
        at += duration_ms / 1000
        sizes["history_chars"] += sizes["new_input_chars"] + reply
        cached, answers, sizes["new_input_chars"] = tokens // 128 * 128, (), 0 if tool else 400
        why = {"cause": "reask", "layer": "instructor", "wait_ms": 3.0}
        if tool:
            chars, tool_ms = int(result_chars * rng.uniform(0.3, 1.7)), round(rng.lognormvariate(5.6, 0.6), 1)
            yield ToolRun(started_at=at, tool=tool, duration_ms=tool_ms, result_chars=chars, **where)
            if tool != "search_policies":
                clocks = {
                    "client_ms": tool_ms,
                    "request_ms": tool_ms * 0.8,
                    "handler_ms": tool_ms * rng.uniform(0.4, 0.7),
                }
                yield RoundTrip(started_at=at, tool=tool, server="shop", **clocks, **where)
            at += tool_ms / 1000
            sizes["tool_result_chars"] += chars
            answers = (ToolResult(tool=tool, chars=chars, repeats=step if looping else 0),)
            why = {"cause": "tool_result", "wait_ms": tool_ms}
    yield Turn(started_at=began, duration_ms=round((at - began) * 1000 + 4, 1), **where)


def messages(rng, moments):
    agents = ["front-desk", "support", "billing", "returns", "fraud"]
    for number, at in enumerate(moments):
        sender, recipient = rng.sample(agents, 2) if rng.random() < 0.3 else ("front-desk", rng.choice(agents[1:]))
        state = "dropped" if recipient == "fraud" and rng.random() < 0.35 else "shown"
        ids = {"delivery_id": f"d{number}", "message_id": f"m{number}"}
        yield Delivery(started_at=at, team="shop", sender=sender, recipient=recipient, chars=400, state=state, **ids)


def days(turns=2400):
    rng, ids = random.Random(7), count()
    events = [
        Catalog(started_at=T0, catalog_id="shop", tools=tuple(DeclaredTool(name=n, chars=c) for n, c in TOOLS.items()))
    ]
    moments = [T0 + minute * 60 for minute in range(2 * 24 * 60)]
    busy = [1.25 + math.sin((moment / 86_400 - 0.33) * 2 * math.pi) for moment in moments]
    for at in rng.choices(moments, busy, k=turns):
        name = rng.choices(list(KINDS), (6, 3, 1.5))[0]
        steps = rng.choice((1, 1, 2) if name == "triage" else (1, 2, 2, 3, 3, 4, 5, 6))
        reasks = rng.choice((1, 1, 2)) if name == "refund" and rng.random() < 0.4 else 0
        retries = rng.choice((1, 2)) if name == "answer" and rng.random() < 0.03 else 0
        events += one_turn(rng, at + rng.random() * 60, name, steps, reasks, retries)
    for at in rng.choices(moments, busy, k=5):
        events += one_turn(rng, at, "answer", rng.randrange(22, 48), looping=True, result_chars=300)
    for at in rng.choices(moments, busy, k=4):
        events += one_turn(rng, at, "answer", rng.choice((4, 5)), result_chars=130_000)
    events += one_turn(rng, moments[-1] + 90, "answer", 4, reasks=2, retries=2, result_chars=7000, rewrite_at=3)
    events += messages(rng, rng.choices(moments, busy, k=300))
    for event in events:
        event.event_id, event.run_id = f"shop-{next(ids)}", "20260528-202640-5b0c1e"
    return events


if __name__ == "__main__":
    write(*days())
