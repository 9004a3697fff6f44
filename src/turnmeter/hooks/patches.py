"""Patching that is repeatable and reversible, with one implementation for sync and async functions."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.context import current_scope
from turnmeter.recorder.live import writer
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.regions import Function as Function
from turnmeter.recorder.regions import Region, enclose, framework_region, in_region
from turnmeter.recorder.scopes import Rejected

_TRANSPORTS = ("httpx", "httpx2", "aiohttp", "urllib3", "websockets", "lm15")

undo: list[Callable[[], object]] = []
_patched: set[tuple[object, str]] = set()


def patch(owner: Any, name: str, make: Callable[[Function], Function]) -> None:
    """Replace a method, or a module's function wherever its package has already imported it by name."""
    original = getattr(owner, name)
    # A method that wrapt has wrapped, as OpenTelemetry does, is a new object each time that it is looked up.
    stored = inspect.getattr_static(owner, name, original)
    if (owner, name) in _patched:  # httpx can be an alias of httpx2
        return
    _patched.add((owner, name))
    replacement = wraps(original)(make(original))
    for holder in _holders(owner, name, stored):
        setattr(holder, name, replacement)

    def restore() -> None:
        for holder in _holders(owner, name, replacement):  # none, if another tool has wrapped it since
            setattr(holder, name, stored)
            _patched.discard((owner, name))

    undo.append(restore)


def _holders(owner: Any, name: str, value: object) -> list[Any]:
    if not isinstance(owner, ModuleType):
        return [owner] if inspect.getattr_static(owner, name) is value else []
    package = owner.__name__.partition(".")[0]
    modules = (module for key, module in list(sys.modules.items()) if key.partition(".")[0] == package)
    return [module for module in modules if getattr(module, "__dict__", {}).get(name) is value]


def before(owner: Any, name: str, check: Function) -> None:
    """Call `check` with a function's arguments first. It may raise `BudgetExceeded`."""

    def enter(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        check(*args, **kwargs)
        return nullcontext()

    around(owner, name, enter)


def around(
    owner: Any, name: str, enter: Callable[..., AbstractContextManager[Any]], result: Function | None = None
) -> None:
    """Run a function inside the context that `enter` makes of its arguments; `result` gets that and its value."""
    module = getattr(owner, name).__module__
    entering, noting = tolerant(enter, module, nullcontext()), result and tolerant(result, module)
    patch(owner, name, lambda original: enclose(original, entering, noting))


def runs(owner: Any, names: str, open_region: Callable[..., Region]) -> None:
    """Each function, of any kind, is a framework's run, in the region that `open_region` makes of its arguments."""
    for name in names.split():
        opening = tolerant(open_region, getattr(owner, name).__module__)
        patch(owner, name, partial(in_region, open_region=partial(_or_unnamed, opening)))


def _or_unnamed(open_region: Callable[..., Region | None], /, *args: Any, **kwargs: Any) -> Region:
    return open_region(*args, **kwargs) or framework_region(None, None)


def summarises(owner: Any, names: str) -> None:
    """The calls that each function makes are a summariser's."""

    def open_region(*args: Any, **kwargs: Any) -> Region:
        region = framework_region("summary", None)
        region.scope.summariser = True
        return region

    runs(owner, names, open_region)


def reject_next(layer: str, error_type: str = "validation") -> None:
    """The running agent's next call asks again."""
    if scope := current_scope():
        scope.rejections[:] = [Rejected(layer, error_type, scope.agent)]


def tolerant(ours: Function, module: str, otherwise: object = None) -> Function:
    """A library's private parts may change. Then it runs as it would without us."""

    def or_warn(*args: Any, **kwargs: Any) -> Any:
        try:
            return ours(*args, **kwargs)
        except BudgetExceeded:
            raise
        except Exception:
            warn_changed(module)
            return otherwise

    return or_warn


def warn_changed(module: str) -> None:
    package = module.partition(".")[0]
    if package in _TRANSPORTS:  # so that no report or gate takes what is missing for a clean zero
        return writer.not_observed(f"hook_{package}", f"This version of {package}")
    consequence = "calls that reach a hooked HTTP library are still recorded, with turns inferred"
    return warn_once(f"hook_{package}", f"this version of {package} could not be hooked in full; {consequence}")


def undo_all() -> None:
    while undo:
        undo.pop()()
