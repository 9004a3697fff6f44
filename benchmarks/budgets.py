"""The time that a shared budget adds to a call, beside LiteLLM's proxy under a budget, in one run on loopback.

    python -m venv /tmp/litellm && /tmp/litellm/bin/pip install 'litellm[proxy]'
    python benchmarks/budgets.py [--litellm /tmp/litellm/bin/litellm]

A recorded program sends requests through httpx2, each in a turn, in shuffled blocks with and without a daily budget
for its tenant. Added time is the median of a whole turn, less the median without the budget. LiteLLM's proxy has a
daily budget for its provider, kept in its memory: a budget for each customer would also need Postgres.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import socket
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx2
import redis
from proxy import MODEL, free_port, request_body, serve_upstream, start

import turnmeter

DAILY = {"per": "label:tenant", "window": "day"}
BUDGETS = {"none": {}, "max_calls": {"max_calls": 10**9, **DAILY}, "max_usd": {"max_usd": 10**6, **DAILY}}
KEY = f"sk-{os.urandom(32).hex()}"
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
BLOCK = 25


def blocks(names, rounds):
    """The first round warms up."""
    rng = random.Random(0)
    for number in range(rounds + 1):
        for name in rng.sample(names, len(names)):
            for _ in range(BLOCK):
                yield name, number > 0, f"tenant {rng.randrange(20)}", request_body("small", rng.random())


def in_thread(targets, rounds):
    times = defaultdict(list)
    with httpx2.Client(headers=HEADERS, timeout=30) as client:
        for name, counts, tenant, body in blocks(list(targets), rounds):
            url, budget = targets[name]
            started = time.perf_counter()
            with turnmeter.turn("chat", tenant=tenant, **budget):
                client.post(url, content=body).raise_for_status()
            times[name] += [time.perf_counter() - started] * counts
    return times


async def in_task(targets, rounds):
    times = defaultdict(list)
    async with httpx2.AsyncClient(headers=HEADERS, timeout=30) as client:
        for name, counts, tenant, body in blocks(list(targets), rounds):
            url, budget = targets[name]
            started = time.perf_counter()
            async with turnmeter.turn("chat", tenant=tenant, **budget):
                (await client.post(url, content=body)).raise_for_status()
            times[name] += [time.perf_counter() - started] * counts
    return times


def added_ms(times):
    return {name: (median(each) - median(times["none"])) * 1000 for name, each in times.items() if name != "none"}


def round_trips(server, target):
    """For each call, as the server counts its reads."""
    before = server.info("stats")["total_reads_processed"]
    in_thread({"it": target}, 7)
    return (server.info("stats")["total_reads_processed"] - before - 1) / (8 * BLOCK)


def start_litellm(stack, command, upstream, scratch):
    model = {"model": f"openai/{MODEL}", "api_base": upstream, "api_key": "key"}
    budget = {"openai": {"budget_limit": 10**6, "time_period": "1d"}}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "router_settings": {"provider_budget_config": budget},
    }
    (path := Path(scratch, "litellm.yaml")).write_text(json.dumps(config))
    env = os.environ | {"HOME": scratch, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    env["LITELLM_MASTER_KEY"] = KEY
    env["https_proxy"] = f"http://127.0.0.1:{free_port()}"  # so that nothing can be downloaded
    return start(stack, [command, "--config", str(path), "--host", "127.0.0.1"], env)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--litellm", help="the path of its command")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        multiprocessing.Process(target=serve_upstream, args=(listener,), daemon=True).start()
        upstream = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        targets = {name: (f"{upstream}/chat/completions", budget) for name, budget in BUDGETS.items()}
        port = start(stack, ["redis-server", "--bind", "127.0.0.1", "--dir", scratch, "--appendonly", "yes"], None)
        print(f"{'ms added':28}{'max_calls':>10}{'max_usd':>10}")
        for store, url in (("SQLite", ""), ("Redis", f"redis://127.0.0.1:{port}")):
            os.environ.update(TURNMETER_DIR=f"{scratch}/data", TURNMETER_SETTINGS="", TURNMETER_BUDGET_STORE=url)
            turnmeter.install()
            for caller, times in (
                ("thread", in_thread(targets, options.rounds)),
                ("task", asyncio.run(in_task(targets, options.rounds))),
            ):
                added = added_ms(times)
                plain = f"   to {median(times['none']) * 1000:.2f}"
                print(f"{f'{store}, in a {caller}':28}{added['max_calls']:10.3f}{added['max_usd']:10.3f}{plain}")
            if url:
                trips = [round_trips(redis.Redis.from_url(url), targets[name]) for name in ("max_calls", "max_usd")]
                print(f"{'Redis round trips':28}{trips[0]:10.2f}{trips[1]:10.2f}")
            turnmeter.uninstall()
        if options.litellm:
            through = f"http://127.0.0.1:{start_litellm(stack, options.litellm, upstream, scratch)}/v1/chat/completions"
            added = added_ms(in_thread({"none": targets["none"], "litellm": (through, {})}, options.rounds // 4))
            print(f"{'LiteLLM proxy':28}{'':10}{added['litellm']:10.3f}")


if __name__ == "__main__":
    main()
