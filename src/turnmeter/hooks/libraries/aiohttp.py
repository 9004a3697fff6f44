"""aiohttp. Bodies are seen as they arrive, so it does not matter how the program reads them."""

import sys
import weakref
from contextlib import AbstractContextManager, suppress
from types import ModuleType
from typing import Any

from turnmeter.hooks.budgeted import Changes, clear_async
from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.libraries.websockets import hook_connection
from turnmeter.hooks.patches import Function, around, before, patch, tolerant
from turnmeter.hooks.plain_requests import begin_plain, model_of_form
from turnmeter.hooks.serving import serving
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import this_task
from turnmeter.recorder.libraries import Library
from turnmeter.wire.routes import find_route

_reading: dict[int, Attempt] = {}  # by the id of the body's reader, which has no room for an attribute


def _begin(session: Any, method: str, target: Any, options: dict[str, Any]) -> Attempt | None:
    try:
        url = session._build_url(target)
    except (TypeError, ValueError):  # aiohttp is about to say so itself
        return None
    if (route := find_route(method.upper(), url.path)) is None:
        return None
    body = options.get("data")
    if options.get("json") is not None:
        with suppress(TypeError, ValueError):
            body = session.json_serialize(options["json"])
    elif fields := getattr(body, "_fields", None):
        body = model_of_form((described.get("name"), value) for described, _, value in fields)
    headers = {**session.headers, **dict(options.get("headers") or ())}
    return begin_plain(route, url.host, headers, getattr(body, "_value", body), this_task())


def _amend(session: Any, target: Any, options: dict[str, Any], changes: Changes) -> None:
    is_json = options.get("json") is not None
    body = session.json_serialize(options["json"]) if is_json and changes.wants_body else options.get("data")
    url = session._build_url(target)
    if changed := changes.to((url.scheme, url.host, url.port), options.get("headers") or {}, body):
        options["headers"], data = changed
        if data is not body:
            options["data"], options["json"] = data, None
            if not any(name.lower() == "content-type" for name in options["headers"]):
                options["headers"]["content-type"] = "application/json"


def _tap(response: Any, attempt: Attempt, decompresses: bool) -> None:
    reader = response.content
    attempt.respond(
        response.status, response.headers, None if decompresses else response.headers.get("content-encoding")
    )
    for chunk in getattr(reader, "_buffer", ()):  # what came with the headers
        attempt.feed(chunk)
    if error := reader.exception():
        attempt.fail(error)
    elif reader.is_eof():
        attempt.end()
    else:
        _reading[id(reader)] = attempt
        weakref.finalize(response, _forget, id(reader), attempt).atexit = False


def _forget(key: int, attempt: Attempt) -> None:
    if _reading.get(key) is attempt:
        del _reading[key]
    attempt.cancel()


def _feed_data(original: Function) -> Function:
    def feed_data(reader: Any, data: bytes, *args: Any, **kwargs: Any) -> Any:
        if attempt := _reading.get(id(reader)):
            attempt.feed(bytes(data))
        return original(reader, data, *args, **kwargs)

    return feed_data


def _at_end(reader: Any) -> None:
    if attempt := _reading.pop(id(reader), None):
        attempt.end()


def _at_error(reader: Any, error: BaseException, *cause: Any, **named: Any) -> None:
    if attempt := _reading.pop(id(reader), None):
        attempt.fail(error)


def _at_release(response: Any) -> None:
    if attempt := _reading.pop(id(response.content), None):
        error = sys.exception()  # the total timeout interrupts the reading task, which then lets go
        attempt.fail(error) if isinstance(error, TimeoutError) else attempt.cancel()


def _hook(client: ModuleType) -> None:
    begin, tap = tolerant(_begin, "aiohttp"), tolerant(_tap, "aiohttp")
    amend = tolerant(_amend, "aiohttp")

    def make(original: Function) -> Function:
        async def _request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
            if (attempt := begin(session, method, str_or_url, options)) is None:
                return await original(session, method, str_or_url, **options)
            if attempt.reservation:
                await clear_async(attempt)
                if attempt.reservation.may_amend:
                    amend(session, str_or_url, options, Changes(attempt))
            try:
                response = await original(session, method, str_or_url, **options)
            except BaseException as error:
                if isinstance(error, client.ClientResponseError) and error.status >= 400:  # raise_for_status
                    attempt.respond(error.status, {}, None)
                attempt.fail(error)
                raise
            decompresses = options.get("auto_decompress")
            tap(response, attempt, session.auto_decompress if decompresses is None else decompresses)
            return response

        return _request

    reader = sys.modules["aiohttp.streams"].StreamReader
    patch(reader, "feed_data", _feed_data)
    before(reader, "feed_eof", _at_end)
    before(reader, "set_exception", _at_error)
    before(client.ClientResponse, "close", _at_release)
    before(client.ClientResponse, "release", _at_release)
    patch(client.ClientSession, "_request", make)
    hook_connection(
        client.ClientWebSocketResponse,
        send="send_str",
        receive="receive",
        address=lambda socket: (socket._response.url.host, socket._response.url.path_qs),
        payload=lambda message: message.data,
    )


def _serving(application: object, request: Any) -> AbstractContextManager[None]:
    return serving(is_websocket="upgrade" in request.headers)


LIBRARY = Library(
    tried="3.14",
    hooks={
        "aiohttp.client": _hook,
        "aiohttp.web_app": lambda module: around(module.Application, "_handle", _serving),
        "aiohttp.web_ws": lambda module: before(module.WebSocketResponse, "receive", new_input),
    },
)
