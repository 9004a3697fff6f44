"""`turnmeter.asgi`."""

from collections.abc import Awaitable, Callable, MutableMapping
from inspect import iscoroutinefunction
from typing import Any

from turnmeter import hooks
from turnmeter.events.hops import Served
from turnmeter.recorder.hops.server import ARRIVAL_KEY, Arrival, AsgiScope, IsOwn
from turnmeter.wire.reply import tool_name

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[AsgiScope, Receive, Send], Awaitable[None]]


class asgi:
    """Starts recording, and times each tool call of an MCP server from its request's arrival. Wrap the outermost app.

    `own` gets the ASGI scope once authentication has run. It returns True for a caller verified as yours, False for a
    third party, or None. Only your own callers are told the server's timings.
    """

    def __init__(self, app: App, *, own: IsOwn | None = None) -> None:
        if own is not None and (not callable(own) or iscoroutinefunction(own)):
            raise TypeError("own must be a plain function of the ASGI scope, which returns True, False or None")
        hooks.install()
        self.app = app
        self._own = own

    def __getattr__(self, name: str) -> Any:
        """So that `lifespan`, `routes` and the like are still found."""
        return getattr(object.__getattribute__(self, "app"), name)

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        if outer := scope.get(ARRIVAL_KEY):
            outer.is_own = outer.is_own or self._own
        if outer or scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        arrival = scope[ARRIVAL_KEY] = Arrival(self._own)
        status = None

        async def timed_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.body":
                if status == 200 and not arrival.claimed and not message.get("more_body"):
                    _answer_by_headers(arrival, scope)
                arrival.sending()
            else:
                status = message.get("status")
            await send(message)

        try:
            return await self.app(scope, receive, timed_send)
        finally:
            arrival.close()


def _answer_by_headers(arrival: Arrival, scope: AsgiScope) -> None:
    """A server built on no SDK has no handler clock, but newer clients name the tool in a header."""
    headers = dict(scope["headers"])
    if headers.get(b"mcp-method") == b"tools/call":
        tool = tool_name(headers.get(b"mcp-name", b"").decode("latin-1"))
        arrival.answer(Served(started_at=arrival.started_at, tool=tool, traffic=arrival.traffic(scope)))
