"""Runs a block, a function or a generator in a scope, and ends its turn after it."""

import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Token
from types import TracebackType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.context import current_scope, requester, scope_variable, this_task, this_thread, trail
from turnmeter.recorder.live import recorder
from turnmeter.recorder.process import derived_id
from turnmeter.recorder.scopes import Scope, Served

Function = Callable[..., Any]


class Region:
    """The code that runs in a scope."""

    _token: Token[Scope | None]
    raises = True  # False for a program's own loop, which shows the refusal and goes on to the next input

    def __init__(self, scope: Scope, closes_turn: bool) -> None:
        self.scope = scope
        self.closes_turn = closes_turn

    def __enter__(self) -> Scope:
        self.scope.owner = this_task() or this_thread()
        self._token = scope_variable.set(self.scope)
        return self.scope

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.suspend()
        self.exit(error)

    def suspend(self) -> None:
        # A generator may be closed out of order, or from another task, where the variable is not ours to reset.
        self.scope.left = scope_variable.get() is not self.scope
        if not self.scope.left:
            try:
                scope_variable.reset(self._token)
            except ValueError:
                self.scope.left = True

    def exit(self, error: BaseException | None) -> None:
        """However a library wrapped or swallowed a refusal, a stopped turn ends in `BudgetExceeded`."""
        turn = self.scope.turn
        stopped = turn.stopped
        replace = stopped and (
            error is None or (isinstance(error, Exception) and not isinstance(error, BudgetExceeded))
        )
        if self.closes_turn:
            # A generator whose reader has left has not failed, and there is nobody to raise to.
            ending = stopped if replace or isinstance(error, GeneratorExit) else error
            try:
                turn.close(type(ending).__name__ if ending else None)
            except Exception as fault:
                recorder.writer.internal_error(fault)
            if turn.origin == "marked" and isinstance(served := requester.get(), Served):
                served.ended = self.scope
            if turn.origin == "framework" and turn.used and turn.outer is None:
                trail.set((turn, requester.get(), None, None))
        if stopped and replace and self.raises:
            raise BudgetExceeded(*stopped.args) from error

    @contextmanager
    def exiting(self) -> Iterator[None]:
        """Around a generator, which is in its scope only while it runs: between its items, the caller is not."""
        try:
            yield
        except BaseException as error:
            self.exit(error)
            raise
        self.exit(None)


class Resumed:
    """Around each step of a generator. A turn that it opens lasts into its next step, and never reaches its caller."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._callers = scope_variable.get()
        if self._scope:
            self._scope.owner = this_task() or this_thread()
        self._token = scope_variable.set(self._scope or self._callers)

    def __exit__(self, *error: object) -> None:
        scope = scope_variable.get()
        self._scope = None if scope is self._callers else scope
        scope_variable.reset(self._token)


def run_region(
    name: str | None, agent: str | None, outer: Scope | None, session: object = None, layer: str | None = None
) -> Region:
    """A framework's run opens a turn, or is an agent's part of the turn that is open. `session` is its own thread."""
    if outer and outer.turn.closed_at is not None and outer.turn.origin == "framework" and not outer.answers:
        outer = None  # the next run, which only inherits the last one's context
    if outer and (outer.turn.closed_at is None or outer.turn.stopped):
        region = Region(Scope(outer.turn, agent or outer.agent, outer), closes_turn=False)
    else:
        turn = recorder.turns.open("framework", name, outer.turn if outer else None)
        turn.agent = agent or turn.agent
        region = Region(Scope(turn, turn.agent, outer), closes_turn=True)
    if session is not None and not (outer and outer.layer):  # a sub-agent's thread is not the conversation's
        region.scope.turn.name_session(derived_id(session))
    region.scope.layer = layer or region.scope.layer
    return region


def framework_region(name: str | None, agent: str | None, session: object = None, layer: str | None = None) -> Region:
    return run_region(name, agent, current_scope(), session, layer)


def in_region(function: Function, open_region: Callable[..., Region]) -> Function:
    """`open_region` gets the function's arguments."""
    if inspect.isgeneratorfunction(function):
        return _generator_in_region(function, open_region)
    if inspect.isasyncgenfunction(function):
        return _async_generator_in_region(function, open_region)
    return enclose(function, open_region, None)


def enclose(function: Function, enter: Callable[..., AbstractContextManager[Any]], result: Function | None) -> Function:
    """Run a function, sync or async, inside the context that `enter` makes; `result` gets that and its value."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with enter(*args, **kwargs) as entered:
            value = function(*args, **kwargs)
            if result and entered:
                result(entered, value)
            return value

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with enter(*args, **kwargs) as entered:
            value = await function(*args, **kwargs)
            if result and entered:
                result(entered, value)
            return value

    return awaited if inspect.iscoroutinefunction(function) else plain


def _generator_in_region(function: Function, open_region: Callable[..., Region]) -> Function:
    def run(*args: Any, **kwargs: Any) -> Iterator[Any]:
        region, generator = open_region(*args, **kwargs), function(*args, **kwargs)
        resumed = Resumed(region.scope)
        with region.exiting():
            resume, value = generator.send, None
            while True:
                try:
                    with resumed:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value  # type: ignore[no-any-return]
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

    return run


def _async_generator_in_region(function: Function, open_region: Callable[..., Region]) -> Function:
    async def run(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        region, generator = open_region(*args, **kwargs), function(*args, **kwargs)
        resumed = Resumed(region.scope)
        with region.exiting():
            step = _first_step(generator)
            while True:
                try:
                    with resumed:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except BaseException as error:
                    step = generator.athrow(error)

    return run


def _first_step(generator: AsyncIterator[Any]) -> Awaitable[Any]:
    """Hidden from the event loop, which would close an abandoned generator while its wrapper is doing so too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(generator)
    finally:
        sys.set_asyncgen_hooks(*hooks)
