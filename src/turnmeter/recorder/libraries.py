"""What can be known of a library. Each one's file in `hooks/libraries` fills it in."""

import re
from collections.abc import Callable, Mapping
from types import ModuleType

from msgspec import Struct

from turnmeter.events.calls import Cause
from turnmeter.recorder.frames import stack
from turnmeter.recorder.scopes import Scope


class Layer(Struct, frozen=True):
    """A loop that repeats calls, and how to tell that it sent one."""

    name: str
    cause: Cause
    setting: str  # the one that bounds it
    modules: tuple[str, ...] = ()  # prefixes of those on the stack
    user_agent: str | None = None
    openings: tuple[str, ...] = ()  # of the message with which it asks again
    proof: str = ""  # what that message also holds, where a person or a tool might open the same way
    precedence: int = 0  # among layers that are on the stack together, the lowest is taken


class Marks(Struct, frozen=True):
    """What a client of the proxy says of a request."""

    turn_id: str | None = None
    name: str | None = None
    agent: str | None = None
    labels: dict[str, str] | None = None
    session_id: str | None = None
    summariser: bool = False


class Library(Struct, frozen=True, kw_only=True):
    tried: str  # the versions
    hooks: dict[str, Callable[[ModuleType], None]] = {}  # by the module whose import each one awaits
    layers: tuple[Layer, ...] = ()
    user_agent: str | None = None  # a pattern for that of its requests to models, which vouches for them at any host
    answer_tools: tuple[str, ...] = ()  # prefixes of the tools through which it takes a structured answer
    acceptances: tuple[str, ...] = ()  # how the result opens when it has accepted one
    read_marks: Callable[[Mapping[str, str]], Marks | None] | None = None
    current_scope: Callable[[], Scope | None] | None = None  # if it keeps a context of its own, in place of Python's


class Libraries:
    """Those that may have sent a call."""

    def __init__(self) -> None:
        self._known: list[Library] = []
        self._layers: list[Layer] = []
        self.openings: tuple[str, ...] = ()
        self.answer_tools: tuple[str, ...] = ()
        self.acceptances: tuple[str, ...] = ()
        self.current_scopes: tuple[Callable[[], Scope | None], ...] = ()

    def add(self, *libraries: Library) -> None:
        for library in libraries:
            if library not in self._known:
                self._known.append(library)
                self._layers = sorted([*self._layers, *library.layers], key=lambda layer: layer.precedence)
                self.openings += tuple(opening for layer in library.layers for opening in layer.openings)
                self.answer_tools += library.answer_tools
                self.acceptances += library.acceptances
                self.current_scopes += (library.current_scope,) if library.current_scope else ()

    def vouch_for(self, headers: Mapping[str, str]) -> bool:
        user_agent = headers.get("user-agent", "")
        return any(each.user_agent and re.search(each.user_agent, user_agent) for each in self._known)

    def asking_again_with(self, text: str) -> str | None:
        worded = (layer for layer in self._layers if text.startswith(layer.openings) and layer.proof in text)
        return next((layer.name for layer in worded), None)

    def running(self, scope: Scope | None, cause: Cause) -> str | None:
        """The framework whose run this is, if it has a loop for that cause which the stack would not show."""
        named = (layer for layer in self._layers if scope and layer.name == scope.layer and layer.cause == cause)
        return next((layer.name for layer in named if not layer.modules), None)

    def sending(self, cause: Cause, headers: Mapping[str, str]) -> str | None:
        """This runs only for a repeat, so its cost does not matter."""
        layers = [layer for layer in self._layers if layer.cause == cause]
        user_agent = headers.get("user-agent", "").lower()
        if named := next((layer for layer in layers if layer.user_agent and layer.user_agent in user_agent), None):
            return named.name
        modules = {str(frame.f_globals.get("__name__")) for frame in stack()}
        return next((layer.name for layer in layers if any(name.startswith(layer.modules) for name in modules)), None)
