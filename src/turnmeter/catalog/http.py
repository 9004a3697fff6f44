"""HTTP for the catalog commands. Errors name the host and path, never a query or a key."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from turnmeter.catalog.documents import MAX_BYTES
from turnmeter.catalog.parsing import parse
from turnmeter.errors import TurnmeterError

if TYPE_CHECKING:
    import httpx2

TIMEOUT_S = 120
_BACKOFFS_S = (0.5, 1, 2)
_LONGEST_WAIT_S = 60


def host(url: str) -> str:
    """A URL as it may be shown."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise TurnmeterError("that is not a valid URL") from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def key_from(*variables: str) -> str:
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise TurnmeterError(f"{variable} holds characters that no API key has")
            return key
    raise TurnmeterError(f"set {variables[0]} to your API key")


class Api:
    def __init__(self, base_url: str, headers: dict[str, str]) -> None:
        import httpx2

        self.host = host(base_url)
        self._headers = headers
        self._base_url = base_url.rstrip("/")
        self._client = httpx2.Client(headers=headers, timeout=TIMEOUT_S)

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator["httpx2.Response"]:
        import httpx2

        try:
            with closing(self._send(self._client.build_request(method, self._base_url + path, **options))) as response:
                if not response.is_success:
                    reason = "" if response.status_code in (401, 403) else self._reason(response)
                    raise TurnmeterError(
                        f"{self.host} answered {response.status_code} to {method} {path} {reason}".strip()
                    )
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise TurnmeterError(f"{self.host}: {method} {path} failed with {type(error).__name__}") from None

    def _send(self, request: "httpx2.Request") -> "httpx2.Response":
        """A GET is tried again after an answer that may pass. Anything else could be done, or billed, twice."""
        from turnmeter.otlp.sending import retry_after_s

        for backoff_s in _BACKOFFS_S if request.method == "GET" else ():
            response = self._client.send(request, stream=True)
            may_pass = response.status_code in (408, 409, 429) or response.is_server_error
            if not may_pass or (wait_s := retry_after_s(response.headers)) > _LONGEST_WAIT_S:
                return response
            response.close()
            time.sleep(wait_s or backoff_s)
        return self._client.send(request, stream=True)

    def _reason(self, response: "httpx2.Response") -> str:
        text = next(response.iter_text(), "")
        for value in self._headers.values():
            text = text.replace(value.removeprefix("Bearer "), "...")
        return repr(text[:300]) if text else ""

    def json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        body = bytearray()
        with self.stream(method, path, **options) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    break
        document = parse(bytes(body), origin := f"the answer of {self.host} to {path}")
        if not isinstance(document, dict):
            raise TurnmeterError(f"{origin} is not a JSON object")
        return document
