"""WebSocket clients: the websockets library, sync and async, and the same hook for aiohttp's."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.patches import around, before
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

    def sending(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if socket := socket_of(connection):
            socket.sending(args[0] if args else kwargs.get("message", kwargs.get("data")))
        return _watching(socket)

    def closing(connection: Any, *args: Any, **kwargs: Any) -> None:
        if socket := vars(connection).get(_SOCKET):
            socket.closed()

    around(connection_class, send, sending)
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
        yield socket
    except Exception as error:
        if socket and not isinstance(error, TimeoutError):  # a timed-out receive may be tried again
            socket.closed(error)
        raise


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
