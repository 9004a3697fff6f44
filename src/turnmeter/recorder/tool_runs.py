"""Times one execution of a tool, and keeps only the sizes of what went in and came out."""

import inspect
import time
from collections import Counter

from msgspec.json import Encoder

from turnmeter.events.turns import ToolRun
from turnmeter.recorder.clock import ms_between, timestamp
from turnmeter.recorder.context import current_scope, working_turn
from turnmeter.recorder.live import recorder, writer
from turnmeter.recorder.regions import Region
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.turns import Turn
from turnmeter.wire.reply import tool_name

# Only data is measured: asking any other object for its text could run the program's code, or consume it.
_encode = Encoder(enc_hook=lambda value: vars(value) if hasattr(type(value), "model_fields") else None).encode
UNMEASURED = object()  # for a result that is not meant to reach the model whole


class ToolTimer:
    """A context manager. Set `error_type` where a framework swallows the tool's exception."""

    _result: object = None
    _turn: Turn | None = None
    _region: Region | None = None
    error_type: str | None = None
    ended: float | None = None  # if that was before it is finished

    def __init__(self, tool: str, arguments: object, scope: Scope | None = None) -> None:
        self._run = ToolRun(started_at=timestamp(), tool=tool_name(tool), argument_chars=chars(arguments))
        turn, agent = (scope.turn, scope.agent) if scope else working_turn()
        if turn and (turn.awaits_tools or scope or current_scope()):
            self._turn = turn
            turn.stamp(self._run, agent)
        self._started = time.monotonic()

    def __enter__(self) -> "ToolTimer":
        if self._turn and self._turn.origin == "inferred" and not current_scope():  # for the calls that the tool makes
            self._region = Region(Scope(self._turn, None, None), closes_turn=False)
            self._region.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._region:
            self._region.suspend()
            self._region.scope.left = True  # also in tasks that it started: an inferred turn has no end to tell them
        self.finish(error)

    def returned(self, result: object) -> None:
        self._result = result

    def finish(self, error: BaseException | None = None) -> None:
        if inspect.isgenerator(self._result) or inspect.isasyncgen(self._result):  # its work is yet to be done
            return
        try:
            self._run.duration_ms = ms_between(self._started, self.ended or time.monotonic())
            self._run.error_type = type(error).__name__ if error else self.error_type
            self._run.result_chars = None if self._run.error_type or self._result is UNMEASURED else chars(self._result)
            writer.write(self._run)
            if self._turn:
                with recorder.lock:
                    root = self._turn.root()
                    root.timed_tools = root.timed_tools or Counter()
                    root.timed_tools[self._run.tool] += 1
        except Exception as fault:
            writer.internal_error(fault)


def chars(value: object) -> int | None:
    if value is None:
        return 0
    try:
        return len(value) if isinstance(value, str | bytes) else len(_encode(value))
    except Exception:  # it is the program's value, and need not be expressible as JSON
        return None
