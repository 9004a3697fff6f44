"""A shared cap holds however a process comes by the address of its store."""

import pytest
from support import turnmeter
from support.programs import bare_python, count_calls, write_program
from support.spans import receiver

SPEND = """
    import contextlib, turnmeter
    with contextlib.suppress(turnmeter.BudgetExceeded):
        for _ in range(5):
            call()
"""


@pytest.fixture
def machines(provider, redis_server, monkeypatch, tmp_path):
    """Runs a command as two machines would, and counts the calls that they sent under one cap of 3."""
    monkeypatch.setenv("URL", provider.url)

    def run(*command):
        for name in "ab":
            monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / name))
            said = turnmeter("run", "-q", "--max-calls", 3, "--per", "all", "--", *command).stderr
        return len(provider.requests), said

    return run


def test_variables_that_the_program_sets_after_its_imports_hold(machines, redis_server, monkeypatch):
    monkeypatch.delenv("TURNMETER_BUDGET_STORE")
    with receiver(TURNMETER_DIR="central") as (_, url):
        late = {"TURNMETER_BUDGET_STORE": redis_server.url, "TURNMETER_OTLP_ENDPOINT": url}
        assert machines(*write_program(f"\n    os.environ.update({late})" + SPEND))[0] == 3
    monkeypatch.setenv("TURNMETER_DIR", "central")
    assert count_calls() == 3


def test_a_program_with_no_client_of_its_own_borrows_one(machines):
    assert machines(bare_python(), write_program(SPEND)[1])[0] == 3


def test_a_child_with_an_environment_of_its_own_gets_the_address_but_no_credential(machines, monkeypatch):
    child = write_program(SPEND + "    assert 'PLANTED' not in str(os.environ)", "child.py")
    parent = write_program(f"import subprocess; subprocess.run({child}, env={{'URL': os.environ['URL']}}, check=True)")
    assert machines(*parent)[0] == 3
    monkeypatch.setenv("TURNMETER_BUDGET_STORE", "redis://:PLANTED@127.0.0.1:1")
    assert "TURNMETER_BUDGET_STORE needs a credential" in machines(*parent)[1]
