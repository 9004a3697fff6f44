"""Posts spans to an OTLP/HTTP endpoint, as gzipped JSON."""

import gzip
import random
import re
import time
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from turnmeter.errors import TurnmeterError
from turnmeter.otlp import options

_TIMEOUT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 120
_PASSING = (429, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REJECTED = re.compile(rb'"rejectedSpans"\s*:\s*"?(\d{1,9})')
_jitter = random.SystemRandom().uniform  # the program may have seeded the shared generator
_HINTS = {
    401: " Put its credentials in TURNMETER_OTLP_HEADERS.",
    403: " Put its credentials in TURNMETER_OTLP_HEADERS.",
    415: " If it takes only protobuf, send through an OpenTelemetry Collector.",
}


class Endpoint:
    """Errors name the host alone, since the rest of a URL may hold a key."""

    def __init__(self, url: str, waits_s: tuple[float, ...]) -> None:
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        except ValueError:
            valid = False
        if not valid:
            raise TurnmeterError(
                "An OTLP endpoint is a URL such as http://localhost:4318. Credentials go in TURNMETER_OTLP_HEADERS."
            )
        path = parts.path.rstrip("/")
        self.name = parts.netloc
        self._url = parts._replace(path=path if path.endswith("/traces") else f"{path}/v1/traces").geturl()
        self._headers = {**options.headers(), "content-type": "application/json", "content-encoding": "gzip"}
        self._waits_s = waits_s
        proxies = urllib.request.ProxyHandler({} if parts.hostname in _LOOPBACK else None)
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)

    def send(self, body: bytes) -> int:
        """Tries again after a failure that may pass. Returns how many spans the endpoint said it rejected."""
        request = urllib.request.Request(self._url, gzip.compress(body, compresslevel=1), self._headers)
        for wait_s in (*self._waits_s, None):
            asked_s = 0
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    rejected = _REJECTED.search(response.read(4096))
                return int(rejected[1]) if rejected else 0
            except HTTPError as error:
                error.close()
                failure = f"answered {error.code}.{_HINTS.get(error.code, '')}"
                if error.code not in _PASSING:
                    break
                after = error.headers.get("retry-after", "")
                asked_s = int(after) if after.isdecimal() and len(after) < 10 else 0
                if asked_s > _LONGEST_WAIT_SECONDS:  # to try any sooner would be to ignore it
                    failure += f" It asks for a wait of {asked_s} s."
                    break
            except (OSError, HTTPException) as error:
                cause = type(getattr(error, "reason", error)).__name__
                failure = f"gave no answer ({cause}). It must speak OTLP/HTTP, usually on port 4318."
            except ValueError:
                raise TurnmeterError("TURNMETER_OTLP_HEADERS or the URL has a character that HTTP forbids.") from None
            if wait_s is not None:
                time.sleep(max(wait_s * _jitter(0.5, 1), asked_s))  # so that senders do not come back together
        raise TurnmeterError(f"{self.name} {failure}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the spans, and hand the credentials to another host."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None
