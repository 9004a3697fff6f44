"""The pytest plugin. Every pytest in the environment loads it, so it does and imports nothing until it is asked."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from turnmeter.events.calls import Call

_MARKER = "turn_budget"
_RUN_ID = "TURNMETER_RUN_ID"
_SUMMARY_TESTS = 10


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--turnmeter", action="store_true", help="Record every test's model calls, and summarise them.")


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers", f"{_MARKER}(max_calls, max_tokens, max_usd, max_seconds): run the test as one turn with this budget"
    )
    config.pluginmanager.register(_Session(config), "turnmeter-session")


@pytest.fixture
def model_calls(request: Any) -> Iterator[list["Call"]]:
    """The test's model calls, each added as it finishes."""
    with request.config.pluginmanager.get_plugin("turnmeter-session").recording() as calls:
        yield calls


class _Session:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._directory = os.path.abspath(os.environ.get("TURNMETER_DIR") or ".turnmeter")
        self._run_id: str | None = getattr(config, "workerinput", {}).get(_RUN_ID)
        self._calls: dict[str, list[Call]] = {}
        self._totals: dict[str, list[int]] = {}

    def _run(self) -> str:
        from turnmeter.segments import new_run_id

        self._run_id = self._run_id or os.environ.get(_RUN_ID) or new_run_id()
        return self._run_id

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's workers are one run."""
        node.workerinput[_RUN_ID] = self._run()

    @contextmanager
    def recording(self) -> Iterator[list["Call"]]:
        from turnmeter import hooks
        from turnmeter.events.calls import Call
        from turnmeter.recorder.writer import writer

        def collect(event: object) -> None:
            if isinstance(event, Call) and not event.embedding:
                calls.append(event)

        calls: list[Call] = []
        with ExitStack() as undo:
            if not hooks.ensure_recording():
                hooks.install(self._directory)
                writer.run_id = self._run()
                undo.callback(hooks.uninstall)
            writer.listeners.append(collect)
            undo.callback(writer.listeners.remove, collect)
            yield calls

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        marker = item.get_closest_marker(_MARKER)
        if not (marker or self._config.option.turnmeter or "model_calls" in getattr(item, "fixturenames", ())):
            yield
            return
        from turnmeter.budgets import BudgetExceeded

        with self.recording() as self._calls[item.nodeid], ExitStack() as opened:
            if marker:
                opened.enter_context(_as_one_turn(getattr(item, "originalname", item.name), marker))
            outcome = yield
            try:
                opened.__exit__(*(outcome.excinfo or (None, None, None)))
            except BudgetExceeded as refusal:  # the test swallowed it, or failed because of it
                outcome.force_exception(refusal)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if calls := self._calls.pop(item.nodeid, None):
            repeats = sum(call.cause not in ("first", "tool_result") for call in calls)
            usage = [call.usage for call in calls if call.usage]
            tokens = sum((each.input_tokens or 0) + (each.output_tokens or 0) for each in usage)
            unknown = sum(call.outcome != "error" and not call.usage for call in calls)
            report.turnmeter_totals = [len(calls), repeats, tokens, unknown]  # xdist carries a report's attributes

    def pytest_runtest_logreport(self, report: Any) -> None:
        if totals := getattr(report, "turnmeter_totals", None):
            self._totals[report.nodeid] = totals

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not (self._totals or self._config.option.turnmeter):
            return
        terminalreporter.section("turnmeter")
        if not self._totals:
            terminalreporter.write_line("No test made a model call over HTTP.")
            return
        ranked = sorted(self._totals.items(), key=lambda test: (-test[1][0], test[0]))[:_SUMMARY_TESTS]
        whole = [sum(column) for column in zip(*self._totals.values(), strict=True)]
        terminalreporter.write_line("calls  repeats     tokens  test")
        for name, (calls, repeats, tokens, unknown) in [
            *ranked,
            (f"all {len(self._totals)} that called a model", whole),
        ]:
            terminalreporter.write_line(
                f"{calls:5}  {repeats:7}  {('>=' if unknown else '') + f'{tokens:,}':>9}  {name}"
            )
        terminalreporter.write_line(f"The whole run: turnmeter report --run {self._run()}")


@contextmanager
def _as_one_turn(name: str, marker: Any) -> Iterator[None]:
    """Async plugins run a test in a context of their own, so the turn is made visible to every context."""
    from turnmeter.api.turn import turn
    from turnmeter.recorder.scopes import current_scope, scope_finders

    if marker.args or not any(key.startswith("max_") for key in marker.kwargs):
        raise pytest.UsageError(f"{_MARKER} takes limits by name, such as max_calls=3")
    with turn(name, **marker.kwargs):
        scope = current_scope()
        scope_finders.append(everywhere := lambda: scope)
        try:
            yield
        finally:
            scope_finders.remove(everywhere)
