"""`turnmeter.retry`: a retry that is bounded, logged and surfaced."""

import inspect
import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, cast

import tenacity

from turnmeter import hooks
from turnmeter.budgets import BudgetExceeded
from turnmeter.events.turns import Rejection
from turnmeter.recorder.clock import timestamp
from turnmeter.recorder.live import writer
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.scopes import Rejected, Scope

F = TypeVar("F", bound=Callable[..., Any])
Errors = type[Exception] | tuple[type[Exception], ...]

_LAYER = "turnmeter.retry"
_MAX_FIELDS = 16


class RetriesExhausted(Exception):
    """Every attempt of `turnmeter.retry` failed. The last failure is the `__cause__`."""

    def __init__(self, reasons: list[str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        return f"gave up after {len(self.reasons)} attempts: {'; '.join(self.reasons)}"


class retry:
    """Run code again when it raises one of `on`, `max_attempts` times in all, and then raise `RetriesExhausted`.

    Use it as a decorator, or as `for attempt in retry(...): with attempt: ...` (or `async for`), where
    `attempt.last_error` is the failure to tell the model about.
    """

    def __init__(self, max_attempts: int, *, on: Errors = ValueError, wait_seconds: float = 0) -> None:
        if not isinstance(max_attempts, int) or max_attempts < 1:
            raise ValueError(f"max_attempts must be a whole number from 1, not {max_attempts!r}")
        self.max_attempts = max_attempts
        self.on = on
        self._policy: dict[str, Any] = {"wait": tenacity.wait_fixed(wait_seconds)}

    def __iter__(self) -> Iterator["Attempt"]:
        attempt = Attempt(self)
        for managed in tenacity.Retrying(**self._policy):
            yield attempt.next(managed)

    async def __aiter__(self) -> AsyncIterator["Attempt"]:
        attempt = Attempt(self)
        async for managed in tenacity.AsyncRetrying(**self._policy):
            yield attempt.next(managed)

    def __call__(self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            for attempt in self:
                with attempt:
                    result = function(*args, **kwargs)
            return result

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            async for attempt in self:
                with attempt:
                    result = await function(*args, **kwargs)
            return result

        return cast(F, wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain))


class Attempt:
    """All the attempts of one loop share a turn. Only a failure that is to be retried reaches tenacity."""

    number = 0
    last_error: BaseException | None = None

    def __init__(self, policy: retry) -> None:
        hooks.ensure_recording()
        self._policy = policy
        self._reasons: list[str] = []
        region = framework_region("retry", None)
        self._scope, self._opened_turn = region.scope, region.closes_turn

    def next(self, managed: tenacity.AttemptManager) -> "Attempt":
        self._managed = managed
        self.number += 1
        return self

    def __enter__(self) -> "Attempt":
        scope = Scope(self._scope.turn, self._scope.agent, self._scope.outer)
        scope.rejections = [Rejected(_LAYER, type(self.last_error).__name__)] if self.last_error else []
        self._region = Region(scope, self._opened_turn)
        self._region.__enter__()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> bool:
        retryable = isinstance(error, self._policy.on) and not isinstance(error, BudgetExceeded)
        if error is None or not retryable:
            self._region.__exit__(kind, error, traceback)
            self._managed.__exit__(None, None, None)
            return False
        try:
            self._reject(error)
        except (RetriesExhausted, BudgetExceeded) as final:
            self._region.__exit__(type(final), final, None)
            raise
        self._region.suspend()
        return bool(self._managed.__exit__(kind, error, traceback))

    def _reject(self, error: BaseException) -> None:
        turn, agent = self._scope.turn, self._scope.agent
        error_type, fields = type(error).__name__, _declared_fields(error)
        gave_up = self.number >= self._policy.max_attempts
        rejection = Rejection(started_at=timestamp(), error_type=error_type, fields=fields, gave_up=gave_up)
        writer.write(turn.stamp(rejection, agent))
        self.last_error = error
        self._reasons.append(error_type + (f" in {', '.join(fields)}" if fields else ""))
        logging.getLogger("turnmeter.retry").warning(
            "turnmeter: attempt %d of %d failed: %s", self.number, self._policy.max_attempts, self._reasons[-1]
        )
        if gave_up:
            raise RetriesExhausted(self._reasons) from error
        turn.refuse_if_spent(agent)


def _declared_fields(error: BaseException) -> tuple[str, ...]:
    """The paths in a pydantic error. A key that no model declares came from the answer, so it reads `*`."""
    pydantic = sys.modules.get("pydantic")
    if pydantic is None or not isinstance(error, pydantic.ValidationError):
        return ()
    declared: set[object] = set()
    models = [pydantic.BaseModel]
    while models:
        model = models.pop()
        models += model.__subclasses__()
        for name, field in getattr(model, "model_fields", {}).items():
            declared.update((name, field.alias))
    paths = (".".join(key if key in declared else "*" for key in each["loc"]) for each in error.errors())
    return tuple(dict.fromkeys(filter(None, paths)))[:_MAX_FIELDS]
