"""The guide's service, as it is printed, under a real server with two workers."""

import csv
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from support import ROOT, turnmeter
from support.serving import eventually

GUIDE = (ROOT / "docs/guides/tenants.md").read_text()
PRICES = '[[prices]]\nmodel = "gpt-4o-mini"\ninput = 50_000\noutput = 100_000\n'  # $6 a call


def test_the_guides_service_caps_each_tenant_and_keeps_no_text(each_store, provider, data_dir):
    Path("app.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
    Path("turnmeter.toml").write_text(re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1] + PRICES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"-m turnmeter run -q -- {sys.executable} -m uvicorn app:app --workers 2 --port {port} --log-level error"
    environment = os.environ | {"OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": "key"}

    def chat(tenant):
        url = f"http://127.0.0.1:{port}/chat"
        return httpx.post(url, params={"question": "PLANTED"}, headers={"tenant": tenant}, timeout=120, trust_env=False)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, *serve.split()], env=environment) as server:
        try:
            eventually(is_listening, 120)
            with ThreadPoolExecutor(12) as pool:
                replies = list(pool.map(chat, ["small"] * 12))
            large = chat("acme").json()
            turnmeter("budgets", "small", "--reset")
            again = chat("small")
        finally:
            server.terminate()
    assert sorted(each.status_code for each in replies) == [200] * 4 + [429] * 8
    assert all(0 < int(each.headers["retry-after"]) <= 86_400 for each in replies if each.is_error)
    assert (large["cost_usd"], large["left_usd"], again.status_code) == (pytest.approx(6), pytest.approx(194), 200)
    bills = csv.DictReader(turnmeter("statement", "--csv").stdout.splitlines())
    assert {row["tenant"]: float(row["cost_usd"]) for row in bills} == {"acme": 6, "small": 30}
    stored = [*data_dir.glob("budgets.sqlite*"), *data_dir.parent.glob("appendonlydir/*")]
    kept = b"".join(path.read_bytes() for path in stored)
    assert (b"acme" in kept, b"PLANTED" in kept) == (True, False)
