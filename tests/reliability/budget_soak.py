"""Eight workers of 25 threads or tasks spend one tenant's budget, while workers are killed and the store restarts.

A worker that dies after its call was counted and before it was sent leaves a call that nobody can tell from one that
was sent. So an exact run kills a worker once all its calls have reached the provider. A run that kills `anywhere` may
send fewer than the cap, by no more than those workers had under way, but never more.
"""

import asyncio
import logging
import multiprocessing
import os
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import ExitStack

import aiohttp
import urllib3
from support.provider import Provider, Say
from support.redis_server import RedisServer

import turnmeter
from turnmeter.budgets.standings import standings

WORKERS, CALLERS = 8, 25
IN_FLIGHT = WORKERS * CALLERS
_fork = multiprocessing.get_context("forkserver")


def work(url, name, wrongs):
    logging.disable()
    turnmeter.install()
    rng = random.Random(name)

    def next_call():
        tenant = "capped" if rng.random() < 0.8 else rng.choice("abc")
        body = {"model": "gpt-4o-mini", "user": f"{tenant} {name}", "messages": [{"role": "user", "content": "hi"}]}
        return tenant, body

    def failed(tenant, error):
        if tenant != "capped" or not isinstance(error, turnmeter.BudgetExceeded):
            with wrongs.open("a") as file:
                print(tenant, repr(error), file=file)

    def in_thread():
        pool = urllib3.PoolManager()
        while True:
            tenant, body = next_call()
            try:
                with turnmeter.turn(tenant=tenant):
                    pool.request("POST", url, json=body, retries=False)
            except Exception as error:
                failed(tenant, error)

    async def in_task(session):
        while True:
            tenant, body = next_call()
            try:
                async with turnmeter.turn(tenant=tenant), session.post(url, json=body) as reply:
                    await reply.read()
            except Exception as error:
                failed(tenant, error)

    async def in_tasks():
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(in_task(session) for _ in range(CALLERS)))

    if name % 2:
        asyncio.run(in_tasks())
    for _ in range(CALLERS - 1):
        threading.Thread(target=in_thread).start()
    in_thread()


def hold_write_lock(path, holding):
    connection = sqlite3.connect(path, timeout=60)
    connection.execute("DELETE FROM accounts")
    holding.set()
    time.sleep(60)


class BudgetSoak:
    def __init__(self, folder, store, cap):
        self.folder, self.store, self.cap = folder, store, cap
        self.sent, self.held, self.changed = Counter(), Counter(), threading.Condition()
        self.ceiling, self.victim = 0, None

    def answer(self, request):
        """Holds the victim's calls, and everyone's while the run is ahead of its next mishap."""
        tenant, worker = request.json["user"].split()
        with self.changed:
            self.sent[tenant] += 1
            self.held[worker] += 1
            self.changed.wait_for(lambda: worker != self.victim and self.sent["capped"] < self.ceiling)
            self.held[worker] -= 1
        return Say("done")

    def allow(self, ceiling, victim=None):
        with self.changed:
            self.ceiling, self.victim = ceiling, victim
            self.changed.notify_all()

    def counted(self):
        return next((each.spent for each in standings() if (each.value, each.limit) == ("capped", "calls")), 0)

    def restart_store(self):
        if self.server:
            self.server.kill()
            self.server.start()
        else:  # a file has no server, so a writer dies in mid-transaction
            path = self.folder / "data" / "budgets.sqlite"
            (writer := _fork.Process(target=hold_write_lock, args=(path, holding := _fork.Event()))).start()
            assert holding.wait(120)
            time.sleep(0.2)
            writer.kill()

    def run(self, kills, rng, anywhere=False):
        settings, wrongs = self.folder / "turnmeter.toml", self.folder / "wrongs"
        wrongs.touch()
        with ExitStack() as stack:
            self.server = stack.enter_context(RedisServer(self.folder)) if self.store == "redis" else None
            settings.write_text(
                '[[budgets]]\nper = "label:tenant"\nmax_calls = 1_000_000_000\nmax_usd = 1e6\n'
                f"overrides.capped.max_calls = {self.cap}\n"
                + (f'[budget_store]\nurl = "{self.server.url}"' if self.server else "")
            )
            os.environ.update(TURNMETER_DIR=str(self.folder / "data"), TURNMETER_SETTINGS=str(settings))
            _fork.set_forkserver_preload([__name__, "turnmeter.recorder.live", "genai_prices", "redis"])
            provider, workers = stack.enter_context(Provider()), {}
            provider.play(self.answer)
            stack.callback(self.allow, float("inf"))
            stack.callback(lambda: [(each.kill(), each.join()) for each in workers.values()])

            def start(name):
                arguments = provider.url + "/v1/chat/completions", name, wrongs
                workers[name] = _fork.Process(target=work, args=arguments)
                workers[name].start()

            for name in range(WORKERS):
                start(name)
            moments = sorted(rng.randrange(1, self.cap - 2 * IN_FLIGHT) for _ in range(kills + 1))
            for number, moment in enumerate(moments):
                self.allow(ceiling := moment + IN_FLIGHT // 2)
                until(lambda moment=moment: self.sent["capped"] >= moment)
                if number == kills // 2:
                    self.restart_store()
                    until(lambda: self.sent["capped"] <= self.counted())  # or a kill would lose what was not caught up
                    continue
                victim = rng.choice(sorted(workers))
                if not anywhere:
                    self.allow(ceiling, str(victim))
                    until(lambda victim=victim: self.held[str(victim)] == CALLERS)
                workers[victim].kill()
                workers.pop(victim).join()
                start(WORKERS + number)
            self.allow(float("inf"))
            until(lambda: self.counted() >= self.cap)
            enough = self.sent["a"] + IN_FLIGHT // 2
            until(lambda: self.sent["a"] >= enough and (anywhere or self.sent["capped"] >= self.cap))
            assert all(each.is_alive() for each in workers.values())
            sent, counted = self.sent["capped"], self.counted()
        assert not wrongs.read_text(), wrongs.read_text()[:999]
        assert counted == self.cap >= sent >= self.cap - anywhere * kills * CALLERS, (counted, sent)
        return {"store": self.store, "cap": self.cap, "sent": sent, "to others": self.sent.total() - sent}


def until(is_so):
    deadline = time.monotonic() + 240
    while not is_so():
        assert time.monotonic() < deadline, "the run stalled"
        time.sleep(0.02)
