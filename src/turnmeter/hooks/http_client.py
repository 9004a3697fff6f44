"""`http.client`, which carries `urllib.request`. It is not read, so a model that is called through it gets a notice."""

from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import before
from turnmeter.recorder.live import writer
from turnmeter.wire.evidence import Evidence, weigh
from turnmeter.wire.routes import POLL, RESULTS, find_route, read_request


def _notice(connection: Any, method: str, url: str, body: Any = None, headers: Any = None, **rest: Any) -> None:
    if type(connection).__module__ != "http.client":  # urllib3's are read
        return
    route = find_route(method.upper(), url.partition("?")[0])
    if route is None or route.api in (POLL, RESULTS):
        return
    body = body.encode(errors="replace") if isinstance(body, str) else body if isinstance(body, bytes) else None
    named = {str(name).lower(): str(value) for name, value in (headers or {}).items()}
    request = read_request(route, body)
    if request and weigh(route, connection.host, named, body, request) >= Evidence.LIKELY:
        writer.not_observed("urllib", "A model that is called through urllib.request or http.client")


def hook(client: ModuleType) -> None:
    before(client.HTTPConnection, "request", _notice)
