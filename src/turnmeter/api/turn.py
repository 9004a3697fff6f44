"""`turnmeter.turn`."""

import re
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, wraps
from types import TracebackType
from typing import Any, TypeVar, cast

from turnmeter import hooks
from turnmeter.budgets import Action, Budget, Window
from turnmeter.recorder.budgets.tally import Left, Spent, Tally
from turnmeter.recorder.context import current_scope, scope_variable
from turnmeter.recorder.live import recorder
from turnmeter.recorder.regions import Region, in_region
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.turns import MAX_LABELS, Origin, Turn, short_name

F = TypeVar("F", bound=Callable[..., Any])

_NOT_GIVEN: Any = ...  # unlike None, which is a limit that some plans lack
_LINK_SEPARATOR = "~"  # needs no escaping in a URL or a header
_MAX_LINKED_TURNS = 32
_BUDGETS_MARK = "budgets."  # begins the first part of a link that carries some
# A label's name may be a budget's setting gone astray: always, if its value is a number, or beside a limit.
_ALWAYS_ASTRAY = r"max_.*|max[A-Z].*|max(calls|tokens|usd|seconds|cost)|overrides"
_ASTRAY_NUMBER = r"(.*_)?budget(_.*)?|(usd|cost|spend|tokens?|calls?|daily|monthly)_(limit|cap)"
_ASTRAY_BESIDE_LIMIT = r"(budget_)?(per(_.*)?|period|windows?|scope|resets?)"


class turn:
    """Marks one user input and all the work it causes. Use it with `with`, with `async with`, or as a decorator.

    A `max_` argument sets a budget: a call past it raises `BudgetExceeded`, unless `action` is "alert". With `per` and
    `window`, other turns share it. Any other keyword is a label. A limit or label that is None is left out. `join`
    continues the turn of another process, given that turn's `link`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        labels: Mapping[str, object] | None = None,
        max_calls: int | None = _NOT_GIVEN,
        max_tokens: int | None = _NOT_GIVEN,
        max_usd: float | None = _NOT_GIVEN,
        max_seconds: float | None = _NOT_GIVEN,
        per: str | None = None,
        window: Window | None = None,
        action: Action = "stop",
        warn_at: float | None = None,
        join: str | None = None,
        **more_labels: object,
    ) -> None:
        if callable(name):
            raise TypeError("write @turnmeter.turn() with its parentheses")
        stated: dict[str, Any] = {
            "max_calls": max_calls,
            "max_tokens": max_tokens,
            "max_usd": max_usd,
            "max_seconds": max_seconds,
        }
        has_limit = any(each is not _NOT_GIVEN for each in stated.values())
        if not has_limit and (per, window, warn_at) != (None,) * 3:
            raise TypeError("per, window and warn_at need a limit such as max_usd; a label so named goes in labels={}")
        for key, value in more_labels.items():
            _refuse_stray_setting(key, isinstance(value, int | float), has_limit)
        given = {**(labels or {}), **more_labels}
        if len(given) > MAX_LABELS:
            raise ValueError(f"a turn takes at most {MAX_LABELS} labels")
        self._name, self._agent = (None if text is None else short_name(text) for text in (name, agent))
        linked = str(join or "").split(_LINK_SEPARATOR)
        self._carried = linked.pop(0).removeprefix(_BUDGETS_MARK) if linked[0].startswith(_BUDGETS_MARK) else ""
        self._join = tuple(dict.fromkeys(short_name(id) for id in linked[-_MAX_LINKED_TURNS:] if id))
        self._labels = {short_name(key): short_name(value) for key, value in given.items() if value is not None}
        self._budget = None
        if has_limit and (limits := {key: each for key, each in stated.items() if each not in (None, _NOT_GIVEN)}):
            self._budget = Budget(
                **limits, per="turn" if per is None else per, window=window, action=action, warn_at=warn_at
            )
        self._regions: dict[Region, Hashable] = {}
        self._ended: Turn | None = None

    @property
    def id(self) -> str:
        """The id of the turn that is open, or else of the one that ended last, for logs and for `turnmeter show`."""
        return self._turn().id

    @property
    def link(self) -> str:
        """What another process gives as `join`: the ids of the turn and of those around it, and their own budgets."""
        opened = self._turn()
        ids = [*opened.outer_ids, opened.id]
        if opened.rules:
            from turnmeter.recorder.budgets import links

            if packed := links.pack(recorder.turns.enforcer.carry(opened)):
                ids.insert(0, _BUDGETS_MARK + packed)
        return _LINK_SEPARATOR.join(ids)

    @property
    def spent(self) -> Spent:
        """The `calls`, `tokens` and `usd` of the turn's calls in this process, during the block and after it."""
        with recorder.lock:
            return self._turn().tallies[-1].spent()

    @property
    def left(self) -> Left:
        """The `calls`, `tokens`, `usd` and `seconds` that its tightest budgets have left. None is no limit."""
        opened = self._turn()
        return recorder.turns.enforcer.left(opened) if opened.rules else Left()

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
        if not hooks.ensure_recording() and (self._budget or self._carried):
            hooks.install()  # a budget must hold even where the user forgot to record
        holds = recorder.writer.recording  # a sandbox allows no installing, and no call
        name = self._name or default_name
        outer = _enclosing(current_scope(), name)
        origin: Origin = "joined" if self._join else "marked"
        opened = recorder.turns.open(origin, name, outer.turn if outer else None, self._budget if holds else None)
        if self._join:  # the caller's turn keeps its own place, whatever turn is open here
            opened.outer_ids, opened.id, opened.session_id = self._join[:-1], self._join[-1], None
            if self._carried and holds:
                from turnmeter.recorder.budgets import links

                recorder.turns.enforcer.take_over(opened, links.unpack(self._carried))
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
        region.scope.turn.tallies += (Tally(),)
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


@lru_cache(maxsize=256)
def _refuse_stray_setting(key: str, is_number: bool, has_limit: bool) -> None:
    patterns = [_ALWAYS_ASTRAY, *[_ASTRAY_NUMBER] * is_number, *[_ASTRAY_BESIDE_LIMIT] * has_limit]
    if any(re.fullmatch(pattern, key) for pattern in patterns):
        raise TypeError(
            f"{key} is no budget setting; they are max_calls, max_tokens, max_usd, max_seconds, per, window, action"
            f" and warn_at. If it is a label, pass labels={{{key!r}: ...}}"
        )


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
