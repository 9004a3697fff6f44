"""Settings as people save them give the same budget, or a message that names the cause. None is passed over."""

from pathlib import Path

import pytest

from turnmeter.budgets import Budget, configured_budgets
from turnmeter.errors import TurnmeterError

OWN, PROJECT = "turnmeter.toml", "pyproject.toml"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (OWN, b"\xef\xbb\xbf# limits\r\n\r\n[[budgets]]\r\n\tmax_tokens=20_000 # not max_tokens = 20.000\r\n"),
        (OWN, b'budgets = [{max_tokens = "20000"}]'),
        (OWN, b"[[tool.turnmeter.budgets]]\nmax_tokens = 2e4"),
        (PROJECT, b"[tool.ruff]\n[[tool.turnmeter.budgets]]\nmax_tokens = 20000"),
    ],
)
def test_a_budget_reads_the_same(name, content):
    Path(name).write_bytes(content)
    assert configured_budgets() == [Budget(max_tokens=20000)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (OWN, b"[[budgets]]\nmax_tokens = 20.000", "20.000 is ambiguous"),
        (OWN, b'[[budgets]]\nmax_tokens = "20.000"', "ambiguous"),
        (OWN, b"[budgets]\nmax_calls = 1", r"\[\[budgets]]"),
        (OWN, "[[budgets]]\nmax_calls = 1".encode("utf-16"), "save the file as UTF-8"),
        (OWN, b"[[tool.turnmeter.prices]]\n[[budgets]]\nmax_calls = 1", r"\[budgets] is not read"),
        (OWN, b"[[tool.turnmeter.budgets]]\nmax_calls = 1\n[alerts]", r"\[alerts] is not read"),
        (OWN, b"[[budgets]]\nmax_calls = 1.000", "1.000 is ambiguous"),
        (OWN, b"[catalog]\ngoal = 6.000", "6.000 is ambiguous"),
        (OWN, "[[budgets]]\nmax_calls =\xa01".encode(), "line 2.*no-break space"),
        (OWN, "[catalog]\nmodel = \u201cm\u201d".encode(), "curly quotes"),
        (OWN, b"tool = 1", "must be a table"),
        (OWN, b"budgets = " + b"[" * 100_000, "recursion"),
        (PROJECT, b"[tool]\nturnmeter = true", "must be a table"),
        (PROJECT, b"[[turnmeter.budgets]]\nmax_calls = 1", r"\[turnmeter] is not read"),
        (PROJECT, b"[[tool.TurnMeter.budgets]]\nmax_calls = 1", r"\[tool.TurnMeter] is not read"),
        (PROJECT, b'[project]\ndependencies = ["turnmeter"]\n[[budgets]]\nmax_calls = 1', r"\[budgets] is not read"),
    ],
    ids=lambda value: value[:40] if isinstance(value, bytes) else None,
)
def test_a_mistake_is_named(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(TurnmeterError, match=cause):
        configured_budgets()
