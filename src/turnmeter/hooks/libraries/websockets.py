"""WebSocket clients: the websockets library, sync and async, and the same hook for aiohttp's."""

import math
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from turnmeter.hooks.budgeted import clear, clear_async
from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.patches import Function, around, before, patch, tolerant
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.sockets import Socket, open_socket

_SOCKET = "_turnmeter_socket"


def hook_connection(
    connection_class: type,
    *,
    send: str,
    receive: str,
    address: Callable[[Any], tuple[str | None, str]],
    payload: Callable[[Any], object],
) -> None:
    def socket_of(connection: Any) -> Socket | None:
        if _SOCKET not in vars(connection):
            socket = vars(connection)[_SOCKET] = open_socket(*address(connection))
            if socket:
                weakref.finalize(connection, socket.closed).atexit = False
        found: Socket | None = vars(connection)[_SOCKET]
        return found

    def asking(connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Socket | None, Any]:
        socket = socket_of(connection)
        return socket, socket and socket.sending(args[0] if args else kwargs.get("message", kwargs.get("data")))

    module = getattr(connection_class, send).__module__
    ask, sent = tolerant(asking, module, (None, None)), tolerant(Socket.sent, module)

    def make(original: Function) -> Function:
        def plain(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
            socket, asked = ask(connection, args, kwargs)
            if asked:
                clear(asked.attempt)
                sent(socket, asked)
            with _watching(socket):
                return original(connection, *args, **kwargs)

        async def awaited(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
            socket, asked = ask(connection, args, kwargs)
            if asked:
                await clear_async(asked.attempt)
                sent(socket, asked)
            with _watching(socket):
                return await original(connection, *args, **kwargs)

        return awaited if iscoroutinefunction(original) else plain

    def closing(connection: Any, *args: Any, **kwargs: Any) -> None:
        if socket := vars(connection).get(_SOCKET):
            socket.closed()

    patch(connection_class, send, make)
    around(
        connection_class,
        receive,
        lambda connection, *args, **kwargs: _watching(socket_of(connection)),
        lambda socket, message: socket.received(payload(message)),
    )
    before(connection_class, "close", closing)


@contextmanager
def _watching(socket: Socket | None) -> Iterator[Socket | None]:
    try:
        if socket:
            socket.set_unread_since(math.inf)
        yield socket
    except Exception as error:
        if socket and not isinstance(error, TimeoutError):  # a timed-out receive may be tried again
            socket.closed(error)
        raise
    finally:
        if socket:
            socket.set_unread_since(time.monotonic())


def _hook(client: ModuleType) -> None:
    hook_connection(
        client.ClientConnection,
        send="send",
        receive="recv",
        address=lambda connection: (connection.request.headers["host"].partition(":")[0], connection.request.path),
        payload=lambda message: message,
    )


def _hook_server(server: ModuleType) -> None:
    before(server.ServerConnection, "recv", new_input)


LIBRARY = Library(
    tried="17.4",
    hooks={
        **dict.fromkeys(("websockets.sync.client", "websockets.asyncio.client"), _hook),
        **dict.fromkeys(("websockets.sync.server", "websockets.asyncio.server"), _hook_server),
    },
)
