"""Kills writers, packers, builders, readers and the OTLP receiver at random points, and checks every reading.

    python tests/reliability/soak.py [--kills 400] [--seed 0]
    python tests/reliability/soak.py --budgets sqlite|redis [--cap 20000] [--anywhere]    see budget_soak.py

A call is finished once its program has the reply, or its sender the acknowledgement. A reading must hold every call
that was finished when it began, and no call twice. Its facts and roll-ups must agree with the record.
"""

import argparse
import json
import os
import random
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import urllib3
from reliability.budget_soak import BudgetSoak
from support import spans
from support.provider import Provider, Raw

import turnmeter
from turnmeter import segments
from turnmeter.cli.serve import command as serve_command
from turnmeter.recorder import writer
from turnmeter.store import Store
from turnmeter.store.cache import slices

# The longest that each lives, in seconds of an idle machine: a few rounds of its work.
LIFETIMES = {"write": 0.8, "pack": 1.0, "rebuild": 1.0, "read": 1.5, "serve": 1.5}


class Soak:
    """Each role is a forked process, so that it is killed at work and not while importing."""

    def __init__(self, folder):
        self.root, self.finished_path = folder / "data", folder / "finished"
        self.readings_path = folder / "readings"
        self.finished_path.touch()
        self.readings_path.touch()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        os.environ.update(TURNMETER_DIR=str(self.root), TURNMETER_SETTINGS="")
        tempfile.tempdir = str(folder)  # what killed readers leave behind goes with the folder
        segments.SEGMENT_BYTES, writer._CHECK_SECONDS = 8192, 0.02  # to rotate often
        slices.SMALLEST, slices.LARGEST = 20, 200  # and to cut and merge slices

    def note_finished(self, *names):
        with self.finished_path.open("ab", buffering=0) as file:
            file.write("".join(f"{name}\n" for name in names).encode())

    def finished(self):
        return set(self.finished_path.read_text().split("\n")[:-1])

    def write(self, calls=None):
        turnmeter.install()
        with Provider() as provider:
            for _ in calls or count():
                name = f"hooks-{os.urandom(8).hex()}"
                usage = {"prompt_tokens": 100, "completion_tokens": 20}
                provider.play(
                    Raw([json.dumps({"id": name, "choices": [{"finish_reason": "stop"}], "usage": usage}).encode()])
                )
                with turnmeter.turn("soak"):
                    urllib3.request("POST", provider.url + "/chat/completions", json={"model": "m", "messages": []})
                    self.note_finished(name)
                time.sleep(0.005)
        turnmeter.uninstall()

    def pack(self):
        while True:
            with Store.open():
                time.sleep(0.01)

    def rebuild(self):
        """As after an upgrade, or by someone who wants the space."""
        while True:
            (self.root / "cache" / "manifest").unlink(missing_ok=True)
            with Store.open():
                time.sleep(0.5)

    def read(self):
        while True:
            self.check()

    def serve(self):
        with open(os.devnull, "w") as sys.stderr:
            serve_command.main(["--port", str(self.port)], standalone_mode=False)

    def send(self):
        """As an exporter does: a batch goes again until it is acknowledged."""
        for batch in count(1):
            names = [f"otlp-{batch}-{n}" for n in range(3)]
            told = (spans.chat(more={"gen_ai.response.id": name}, at=batch, trace=batch) for name in names)
            request = spans.request(*told)
            while not self.acknowledged(request):
                time.sleep(0.01)
            self.note_finished(*names)
            time.sleep(0.01)

    def acknowledged(self, request):
        with suppress(urllib3.exceptions.HTTPError):
            url = f"http://127.0.0.1:{self.port}/v1/traces"
            return urllib3.request("POST", url, json=request, retries=False).status == 200
        return False

    def check(self):
        finished = self.finished()
        with Store.open() as store:
            rows = store.query("SELECT response_id, input_tokens FROM calls")
            [sums] = store.query("""
                SELECT
                    (SELECT count(*) FROM call_events) AS recorded,
                    (SELECT coalesce(sum(attempts), 0) FROM call_groups) AS calls,
                    (SELECT coalesce(sum(calls), 0) FROM turn_groups WHERE outermost) AS calls_of_turns
            """)
        assert set(sums.values()) == {len(rows)}, f"the cache has {len(rows)} calls: {sums}"
        found = Counter(row["response_id"] for row in rows)
        assert not (lost := finished - found.keys()), f"lost: {sorted(lost)[:5]}"
        assert not (twice := [name for name, times in found.items() if times > 1]), f"counted twice: {twice[:5]}"
        assert all(row["input_tokens"] == 100 for row in rows)
        with self.readings_path.open("ab", buffering=0) as file:
            file.write(b".")

    def start(self, role):
        if process := os.fork():
            return process
        try:
            getattr(self, role)()
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)

    def run(self, kills, rng):
        """The steady reader is never killed, so that readings end however busy the machine is."""
        self.write(range(1))  # loads what each writer would
        steady = [self.start("send"), self.start("read")]
        living, killed = {}, Counter()
        try:
            while killed.total() < kills or not self.exercised():
                for role in LIFETIMES.keys() - living.keys():
                    patience = 1 + max(killed.total() - kills, 0) / 4  # on a slow machine, until each has done work
                    living[role] = self.start(role), time.monotonic() + rng.uniform(0, LIFETIMES[role] * patience)
                role = min(living, key=lambda role: living[role][1])
                time.sleep(max(living[role][1] - time.monotonic(), 0))
                assert kill(living.pop(role)[0]), f"{role} failed"
                assert not os.waitid(os.P_PID, steady[1], os.WEXITED | os.WNOHANG | os.WNOWAIT), "a reading failed"
                killed[role] += 1
                assert killed.total() < kills + 300, "some role never did its work"
        finally:
            ended_by_us = [kill(process) for process in [*steady, *(process for process, _ in living.values())]]
        assert all(ended_by_us), "a process failed"
        self.check()
        return {"killed": killed, "finished": self.sources(), "readings": self.readings_path.stat().st_size}

    def sources(self):
        return Counter(name.partition("-")[0] for name in self.finished())

    def exercised(self):
        sources = self.sources()
        return (
            min(sources["hooks"], sources["otlp"]) > 20
            and self.readings_path.stat().st_size > 1
            and (self.root / "parquet").exists()
        )


def kill(process):
    """Whether it was still running."""
    os.kill(process, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == -signal.SIGKILL


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budgets", choices=["sqlite", "redis"])
    parser.add_argument("--cap", type=int, default=20_000)
    parser.add_argument("--anywhere", action="store_true")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.budgets:
            soak = BudgetSoak(Path(scratch), arguments.budgets, arguments.cap)
            print(json.dumps(soak.run(arguments.kills, rng, arguments.anywhere)))
        else:
            print(json.dumps(Soak(Path(scratch)).run(arguments.kills, rng)))
