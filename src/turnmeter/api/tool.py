"""`turnmeter.tool`."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from turnmeter import hooks
from turnmeter.recorder.regions import enclose
from turnmeter.recorder.tool_runs import ToolTimer

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Record each run of a plain function, sync or async, as a tool run: its name, duration, sizes and failure."""
    if function is None:
        return cast(Callable[[F], F], partial(tool, name=name))

    def timer(*args: Any, **kwargs: Any) -> ToolTimer:
        hooks.ensure_recording()
        return ToolTimer(name or function.__name__, [*args, kwargs] if args else kwargs)

    return cast(F, wraps(function)(enclose(function, timer, ToolTimer.returned)))
