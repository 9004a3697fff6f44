"""Times one execution of a tool, and keeps only the sizes of what went in and came out."""

import time

from msgspec.json import Encoder

from turnmeter.events.turns import ToolRun
from turnmeter.recorder.clock import ms_between, timestamp
from turnmeter.recorder.scopes import Scope, current_scope, working_turn
from turnmeter.recorder.writer import internal_error, writer
from turnmeter.wire.reply import tool_name

# Only data is measured: asking any other object for its text could run the program's code, or consume it.
_encode = Encoder(enc_hook=lambda value: vars(value) if hasattr(type(value), "model_fields") else None).encode


class ToolTimer:
    """A context manager. Set `error_type` where a framework swallows the tool's exception."""

    _result: object = None
    error_type: str | None = None

    def __init__(self, tool: str, arguments: object, scope: Scope | None = None) -> None:
        self._run = ToolRun(started_at=timestamp(), tool=tool_name(tool), argument_chars=chars(arguments))
        turn, agent = (scope.turn, scope.agent) if scope else working_turn()
        if turn and (turn.awaits_tools or scope or current_scope()):
            turn.stamp(self._run, agent)
        self._started = time.monotonic()

    def __enter__(self) -> "ToolTimer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)

    def returned(self, result: object) -> None:
        self._result = result

    def finish(self, error: BaseException | None = None) -> None:
        try:
            self._run.duration_ms = ms_between(self._started, time.monotonic())
            self._run.error_type = type(error).__name__ if error else self.error_type
            self._run.result_chars = None if self._run.error_type else chars(self._result)
            writer.write(self._run)
        except Exception as fault:
            internal_error(fault)


def chars(value: object) -> int | None:
    if value is None:
        return 0
    try:
        return len(value) if isinstance(value, str | bytes) else len(_encode(value))
    except Exception:  # it is the program's value, and need not be expressible as JSON
        return None
