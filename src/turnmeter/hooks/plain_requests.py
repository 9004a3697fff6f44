"""What the hooks for aiohttp and urllib3 share: they get a request as the program gave it."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import begin
from turnmeter.recorder.live import writer
from turnmeter.wire.routes import Route


def begin_plain(route: Route, host: str | None, headers: Any, body: Any, worker: Hashable) -> Attempt | None:
    try:
        text_headers = {_text(name).lower(): _text(value) for name, value in dict(headers or ()).items()}
        if isinstance(body, str):
            body = body.encode(errors="replace")
        elif hasattr(body, "getvalue"):
            body = body.getvalue()
    except Exception as error:
        writer.internal_error(error)
        return None
    return begin(route, host, text_headers, bytes(body) if isinstance(body, bytes | bytearray) else None, worker)


def model_of_form(fields: Iterable[tuple[object, object]]) -> bytes | None:
    """A form with a file is streamed, and cannot be read. This is JSON with its model alone, if it names one."""
    models = (value for name, value in fields if name in ("model", "model_id") and isinstance(value, str))
    return json.dumps({"model": model}).encode() if (model := next(models, None)) else None


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
