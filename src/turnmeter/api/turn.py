"""`turnmeter.turn`."""

import sys
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from types import TracebackType
from typing import Any, Literal, TypeVar, cast

from turnmeter import hooks
from turnmeter.budgets import Budget
from turnmeter.recorder.context import current_scope, scope_variable
from turnmeter.recorder.live import recorder
from turnmeter.recorder.regions import Region, in_region
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.turns import MAX_LABELS, Origin, Turn, short_name

F = TypeVar("F", bound=Callable[..., Any])

_LINK_SEPARATOR = "~"  # needs no escaping in a URL or a header
_MAX_LINKED_TURNS = 32


class turn:
    """Marks one user input and all the work it causes. Use it with `with`, with `async with`, or as a decorator.

    Any other keyword is a label. A `max_` argument sets a budget: a call past it raises `BudgetExceeded`, unless
    `action` is "alert". `join` continues the turn of another process, given that turn's `link`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        labels: Mapping[str, object] | None = None,
        max_calls: int | None = None,
        max_tokens: int | None = None,
        max_usd: float | None = None,
        max_seconds: float | None = None,
        action: Literal["stop", "alert"] = "stop",
        join: str | None = None,
        **more_labels: object,
    ) -> None:
        if callable(name):
            raise TypeError("write @turnmeter.turn() with its parentheses")
        if mistyped := [key for key in more_labels if key.startswith("max_")]:
            raise TypeError(f"{mistyped[0]} is no budget; use max_calls, max_tokens, max_usd or max_seconds")
        given = {**(labels or {}), **more_labels}
        if len(given) > MAX_LABELS:
            raise ValueError(f"a turn takes at most {MAX_LABELS} labels")
        self._name, self._agent = (None if text is None else short_name(text) for text in (name, agent))
        linked = str(join or "").split(_LINK_SEPARATOR)[-_MAX_LINKED_TURNS:]
        self._join = tuple(dict.fromkeys(short_name(id) for id in linked if id))
        self._labels = {short_name(key): short_name(value) for key, value in given.items()}
        self._budget = None
        if (max_calls, max_tokens, max_usd, max_seconds) != (None,) * 4:
            self._budget = Budget(
                max_calls=max_calls, max_tokens=max_tokens, max_usd=max_usd, max_seconds=max_seconds, action=action
            )
        self._regions: dict[Region, Hashable] = {}
        self._ended: Turn | None = None

    @property
    def id(self) -> str:
        """The id of the turn that is open, or else of the one that ended last, for logs and for `turnmeter show`."""
        return self._turn().id

    @property
    def link(self) -> str:
        """What another process gives as `join`: the ids of the open turn and of those around it."""
        opened = self._turn()
        return _LINK_SEPARATOR.join((*opened.outer_ids, opened.id))

    def _turn(self) -> Turn:
        if self._regions:
            return self._region_here().scope.turn
        if self._ended is None:
            raise RuntimeError("a turn has no id until its `with` block is entered")
        return self._ended

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process has opened no turn."""
        return {**vars(self), "_regions": {}, "_ended": None}

    def _open(self, default_name: str | None = None) -> Region:
        if not hooks.ensure_recording() and self._budget:
            hooks.install()  # a budget must hold even where the user forgot to record
        name = self._name or default_name
        outer = _enclosing(current_scope(), name)
        origin: Origin = "joined" if self._join else "marked"
        opened = recorder.turns.open(origin, name, outer.turn if outer else None, self._budget)
        if self._join:  # the caller's turn keeps its own place, whatever turn is open here
            opened.outer_ids, opened.id, opened.session_id = self._join[:-1], self._join[-1], None
        opened.agent = self._agent or (outer.agent if outer else None)
        opened.labels = {**(opened.labels or {}), **self._labels} or None
        if session := self._labels.get("session"):
            opened.name_session(session)
        return Region(Scope(opened, opened.agent, outer), closes_turn=True)

    def _region_here(self) -> Region:
        """One object may be open in several threads or tasks at once."""
        regions, scope = list(self._regions), scope_variable.get()
        while scope:
            if found := next((region for region in regions if region.scope.turn is scope.turn), None):
                return found
            scope = scope.outer
        return regions[-1]

    def _enter(self, block: Hashable) -> "turn":
        self._regions[region := self._open()] = block
        region.__enter__()
        return self

    def _exit(self, block: Hashable, error: BaseException | None) -> None:
        # An abandoned generator is closed in anyone's context, so only its frame says whose turn is ending.
        own = [region for region, opened_by in self._regions.copy().items() if opened_by == block]
        del self._regions[region := own[-1] if own else self._region_here()]
        self._ended = region.scope.turn
        region.__exit__(None, error, None)

    def __enter__(self) -> "turn":
        return self._enter(_calling_frame())

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._exit(_calling_frame(), error)

    async def __aenter__(self) -> "turn":
        return self._enter(_calling_frame())

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._exit(_calling_frame(), error)

    def __call__(self, function: F) -> F:
        def open_region(*args: Any, **kwargs: Any) -> Region:
            return self._open(function.__name__)

        return cast(F, wraps(function)(in_region(function, open_region)))


def _enclosing(scope: Scope | None, name: str | None) -> Scope | None:
    """Work inherits the context of whatever started it. A turn that has ended takes in no more, bar its response's."""
    while scope and scope.turn.closed_at is not None and not scope.answers:
        scope = scope.outer
    if scope and scope.turn.name == name and scope.turn.outer and scope.turn.outer.closed_at is not None:
        return None  # a job that starts its next run just before it ends
    return scope


def _calling_frame() -> Hashable:
    """Names the frame of a `with` statement without keeping it alive."""
    frame = sys._getframe(1).f_back
    return frame and (id(frame), id(frame.f_code))
