"""The pytest plugin. Every pytest in the environment loads it, so it does and imports nothing until it is asked."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    calls: list[Call] = []
    with request.config.pluginmanager.get_plugin("turnmeter-session").recording(calls.append):
        yield calls


class _Session:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._directory = os.path.abspath(os.environ.get("TURNMETER_DIR") or ".turnmeter")
        self._run_id: str | None = getattr(config, "workerinput", {}).get(_RUN_ID)
        self._calls: dict[str, Call] = {}  # of the running test, by event id
        self._totals: dict[str, list[int]] = {}
        self._every_test: ExitStack | None = None
        self._ran_a_test = False

    def _run(self) -> str:
        from turnmeter.segments import new_run_id

        self._run_id = self._run_id or os.environ.get(_RUN_ID) or new_run_id()
        return self._run_id

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's workers are one run."""
        node.workerinput[_RUN_ID] = self._run()

    @contextmanager
    def recording(self, on_call: Callable[["Call"], None]) -> Iterator[None]:
        from turnmeter import hooks
        from turnmeter.events.calls import Call
        from turnmeter.recorder.live import writer

        with ExitStack() as undo:
            if not hooks.ensure_recording():
                hooks.install(self._directory)
                writer.run_id = self._run()
                undo.callback(hooks.uninstall)
            undo.enter_context(writer.listening(Call, lambda call: None if call.embedding else on_call(call)))
            yield

    def _count(self, call: "Call") -> None:
        self._calls[call.event_id] = call

    def pytest_runtest_setup(self) -> None:
        """Fixtures call models too, so the option records from the first set-up to the end of the session."""
        if self._config.option.turnmeter and self._every_test is None:
            self._every_test = ExitStack()
            self._every_test.enter_context(self.recording(self._count))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        marker = item.get_closest_marker(_MARKER)
        if not (marker or self._config.option.turnmeter or "model_calls" in getattr(item, "fixturenames", ())):
            yield
            return
        from turnmeter.budgets import BudgetExceeded

        with self.recording(self._count), ExitStack() as opened:
            if marker:
                opened.enter_context(_as_one_turn(getattr(item, "originalname", item.name), marker))
            outcome = yield
            try:
                opened.__exit__(*(outcome.excinfo or (None, None, None)))
            except (BudgetExceeded, pytest.fail.Exception) as over:  # even if the test swallowed the refusal
                outcome.force_exception(over)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "teardown" and self._calls:
            calls, self._calls = list(self._calls.values()), {}
            repeats = sum(call.cause not in ("first", "tool_result") for call in calls)
            usage = [call.usage for call in calls if call.usage]
            tokens = sum((each.input_tokens or 0) + (each.output_tokens or 0) for each in usage)
            unknown = sum(map(_lacks_usage, calls))
            report.turnmeter_totals = [len(calls), repeats, tokens, unknown]  # xdist carries a report's attributes

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._ran_a_test = True
        if totals := getattr(report, "turnmeter_totals", None):
            self._totals[report.nodeid] = totals

    def pytest_unconfigure(self) -> None:
        if self._every_test:
            self._every_test.close()
        is_ours = not hasattr(self._config, "workerinput") and _RUN_ID not in os.environ
        if self._config.option.turnmeter and is_ours and self._ran_a_test and not self._totals:
            from turnmeter.segments import note_empty_run

            with suppress(OSError):
                note_empty_run(self._run())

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


def _lacks_usage(call: "Call") -> bool:
    if call.usage:
        return None in (call.usage.input_tokens, call.usage.output_tokens)
    return call.outcome != "error" or call.error_type == "stream_cut"


@contextmanager
def _as_one_turn(name: str, marker: Any) -> Iterator[None]:
    """Async plugins run a test in a context of their own, so the turn is made visible to every context."""
    from turnmeter.api.turn import turn
    from turnmeter.billing import bill
    from turnmeter.events.calls import Call
    from turnmeter.events.turns import Breach
    from turnmeter.recorder.context import current_scope, entered_everywhere
    from turnmeter.recorder.live import writer

    if marker.args or not any(key.startswith("max_") for key in marker.kwargs):
        raise pytest.UsageError(f"{_MARKER} takes limits by name, such as max_calls=3")
    breaches: list[Breach] = []
    calls: list[Call] = []
    with (
        writer.listening(Breach, breaches.append),
        writer.listening(Call, calls.append),
        turn(name, **marker.kwargs) as opened,
    ):
        turn_id = opened.id
        with entered_everywhere(current_scope()):
            yield
    if marker.kwargs.get("action") == "alert":
        return
    # A last call that overshoots is not refused, so nothing has been raised for it.
    faults = [
        (f"spent {breach.spent:.7g}", f"max_{breach.limit}")
        for breach in breaches
        if breach.turn_id == turn_id and marker.kwargs.get(f"max_{breach.limit}") == breach.allowed
    ]
    if marker.kwargs.get("max_usd") is not None and any(bill(call).unpriced_model is not None for call in calls):
        faults.insert(0, ("used an unpriced model", "max_usd"))
    for what, limit in faults:
        pytest.fail(f"the test {what}, under {_MARKER}({limit}={marker.kwargs[limit]})", pytrace=False)
