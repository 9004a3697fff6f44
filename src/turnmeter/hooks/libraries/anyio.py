"""anyio, whose threads run a web framework's plain functions."""

from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder.context import scope_variable
from turnmeter.recorder.libraries import Library


def _hook(to_thread: ModuleType) -> None:
    """FastAPI runs each step of a plain generator in a copy of the context, which would drop a turn that it opens."""

    def make(original: Function) -> Function:
        async def run_sync(func: Function, *args: Any, **kwargs: Any) -> Any:
            scope = callers = scope_variable.get()

            def job(*args: Any) -> Any:
                nonlocal scope
                try:
                    return func(*args)
                finally:
                    scope = scope_variable.get()

            try:
                return await original(job, *args, **kwargs)
            finally:
                if scope is not callers:  # otherwise this may be the collector, in someone else's context
                    while scope and scope.left:
                        scope = scope.outer
                    scope_variable.set(scope)

        return run_sync

    patch(to_thread, "run_sync", make)


LIBRARY = Library(tried="4.17", hooks={"anyio.to_thread": _hook})
