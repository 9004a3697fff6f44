"""A live conversation in a voice framework, whose tasks outlast its turns. Each input in it is an exchange."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from turnmeter.recorder.context import NOWHERE, current_scope, entered, in_dialog, scope_variable
from turnmeter.recorder.live import recorder, writer
from turnmeter.recorder.process import new_id
from turnmeter.recorder.scopes import Rejected, Scope
from turnmeter.recorder.waits import Stage, Wait

_UNANSWERED_SECONDS = 5.0  # any later, and what the agent says is no answer to it

running_dialog: ContextVar["Dialog | None"] = ContextVar("turnmeter.dialog", default=None)


class Dialog:
    agent: str | None = None
    latest: "Exchange | None" = None
    utterance: "Exchange | None" = None  # one that is being answered before the caller is known to have finished
    speech: Wait | None = None  # what is known of speech that has no exchange yet
    over_socket = False  # the model hears the audio itself, on a socket that we read

    def __init__(self, layer: str, name: str, session_id: str | None = None) -> None:
        """`name` is for the turns of an agent that has none."""
        self.layer, self.name, self.session_id = layer, name, session_id or new_id()
        self.outer = _marked_scope()

    def begin(self) -> "Exchange":
        """A new input, or something that the agent says unprompted."""
        self.latest = Exchange(self)
        return self.latest

    def current(self) -> "Exchange":
        return self.latest or self.begin()

    def unanswered(self) -> "Exchange":
        """For an input that may have been noted already, by the framework or on the model's socket."""
        latest = self.latest
        is_fresh = latest and not latest.asked and time.monotonic() - latest.began < _UNANSWERED_SECONDS
        return latest if latest and is_fresh else self.begin()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Around the start of tasks that serve every turn, and so must not inherit one."""
        tokens = running_dialog.set(self), in_dialog.set(True)
        try:
            with entered(self.outer or NOWHERE):
                yield
        finally:
            running_dialog.reset(tokens[0])
            in_dialog.reset(tokens[1])


class Exchange:
    """One input's turn. It ends when nothing holds it open, and ends anew if work for it turns up later."""

    asked = False  # whether a model has been
    successor: "Exchange | None" = None  # the later input that has set its suspended work going again
    _holds = 0

    def __init__(self, dialog: Dialog) -> None:
        self.dialog, self.wait, self.began = dialog, Wait(), time.monotonic()
        self.rejections: list[Rejected] = []
        marked = _marked_scope()
        # A turn that the program marked for this input is the turn. One around the whole dialog encloses it.
        self._is_marked = marked is not None and marked.turn is not (dialog.outer and dialog.outer.turn)
        self.outer = marked or _if_open(dialog.outer)
        outer = self.outer.turn if self.outer else None
        if outer and self._is_marked:
            self.turn = outer
        else:
            self.turn = recorder.turns.open("framework", dialog.agent or dialog.name, outer)
            self.turn.agent = dialog.agent or self.turn.agent
        self.turn.name_session(dialog.session_id)

    @property
    def is_working(self) -> bool:
        return self._holds > 0

    def scope(self, agent: str | None) -> "ExchangeScope":
        return ExchangeScope(self, agent or (self.outer.agent if self.outer else None))

    def hold(self) -> Callable[..., None]:
        """Keep the turn open until the result is called, which may be more than once."""
        self._holds += 1
        if not self._is_marked:
            self.turn.closed_at = None
        held = [True]

        def release(*_: object) -> None:
            if held and held.pop():
                self._holds -= 1
                if not self._holds and not self._is_marked:
                    self._close()

        return release

    def end_speech(self) -> None:
        """The caller is taken to have finished. Unless it is known when their speech ended, that is now."""
        now, speech, self.dialog.speech = time.monotonic(), self.dialog.speech, None
        if speech and speech.speech_ended:
            self.wait.take(speech)
            self.wait.add("end_of_turn", speech.speech_ended, now)
        elif self.wait.speech_ended is None:
            self.wait.start(now, from_detection=True)

    def ask(self) -> None:
        """The framework has said where this turn begins, so its first call is not to be taken for another's sequel."""
        self.asked = self.turn.used = True

    @contextmanager
    def during(self, stage: Stage) -> Iterator[None]:
        if stage == "model":
            self.ask()
        span = self.wait.add(stage, time.monotonic())
        try:
            yield
        finally:
            span.end = time.monotonic()

    def _close(self) -> None:
        try:
            self.turn.close("BudgetExceeded" if self.turn.stopped else None)
        except Exception as error:
            writer.internal_error(error)


class ExchangeScope(Scope):
    delivers = False  # it only passes the answer on, so whatever is asked from here is a reaction to that

    def __init__(self, exchange: Exchange, agent: str | None) -> None:
        super().__init__(exchange.turn, agent, exchange.outer)
        self.exchange, self.rejections, self.layer = exchange, exchange.rejections, exchange.dialog.layer


def running_scope() -> ExchangeScope | None:
    """The one that the running code was started in, however long ago."""
    scope = scope_variable.get()
    while scope and not isinstance(scope, ExchangeScope):
        scope = scope.outer
    return scope if isinstance(scope, ExchangeScope) else None


def running_exchange() -> Exchange | None:
    exchange = scope.exchange if (scope := running_scope()) else None
    while exchange and exchange.successor:
        exchange = exchange.successor
    return exchange


def monotonic_at(timestamp: float) -> float:
    """Frameworks tell of a moment ago in seconds since the Unix epoch."""
    return time.monotonic() - (time.time() - timestamp)


def _marked_scope() -> Scope | None:
    scope = _if_open(current_scope())
    return scope if scope and scope.turn.origin in ("marked", "joined") else None


def _if_open(scope: Scope | None) -> Scope | None:
    return scope if scope and scope.turn.closed_at is None else None
