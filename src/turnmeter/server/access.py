"""Who may ask: the Host check, the token, and no requests on behalf of other sites."""

import re
import socket
from base64 import b64decode
from collections.abc import Iterable
from hmac import compare_digest
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from turnmeter.errors import TurnmeterError

TOKEN_VARIABLE = "TURNMETER_TOKEN"

_SHORTEST_TOKEN = 16
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """A listening socket. Only loopback may go without a token."""
    if token is not None and len(token) < _SHORTEST_TOKEN:
        raise TurnmeterError(f"{TOKEN_VARIABLE} must have {_SHORTEST_TOKEN} characters or more.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token is None and not ip_address(address[0]).is_loopback:
            raise TurnmeterError(
                f"Other machines can reach {host}, so it needs a token: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise TurnmeterError(f"Cannot listen on {host}, port {port}: {error}. Try another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token
        self._hosts = {"localhost", *(_name(host) or host for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] != "lifespan" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if not self._is_ours(_name(host)):
            return PlainTextResponse("Unknown host name. To serve it, pass --allow-host NAME.", 400)
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return PlainTextResponse("Pages of other sites may not call this server.", 403)
        if self._token is not None and not compare_digest(_offered(headers), self._token.encode()):
            asked = {"WWW-Authenticate": 'Basic realm="turnmeter", charset="UTF-8"'}
            return PlainTextResponse("Give the token as a bearer token, or as the password of any user.", 401, asked)
        return None

    def _is_ours(self, name: str) -> bool:
        """A stranger can point a name at this server, but not an address."""
        try:
            return ip_address(name).is_loopback or self._token is not None
        except ValueError:
            return name in self._hosts


def _name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


def _offered(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
