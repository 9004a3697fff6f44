import json
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.slow
def test_eight_workers_send_exactly_a_tenants_cap_through_kills_and_a_restart(each_store, monkeypatch):
    monkeypatch.delenv("TURNMETER_BUDGET_STORE", raising=False)  # the run starts a server of its own
    options = ["--budgets", "redis" if each_store else "sqlite", "--cap", "700", "--kills", "3", "--seed", "1"]
    soak = [sys.executable, ROOT / "tests/reliability/soak.py", *options]
    done = subprocess.run(soak, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["sent"] == 700
