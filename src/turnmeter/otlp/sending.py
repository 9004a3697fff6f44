"""Posts spans to an OTLP/HTTP endpoint, as gzipped JSON."""

import gzip
import random
import re
import time
import urllib.request
from collections.abc import Mapping
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlsplit

from turnmeter.errors import TurnmeterError
from turnmeter.otlp import options
from turnmeter.otlp.names import SENDER_HEADER

_TIMEOUT_SECONDS = 10
_WAITS_S = (0.5, 1.0, 2.0)
_LONGEST_WAIT_SECONDS = 120
_PASSING = (None, 429, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REJECTED = re.compile(rb'"rejectedSpans"\s*:\s*"?(\d{1,9})')
_jitter = random.SystemRandom().uniform  # the program may have seeded the shared generator
_HINTS = {
    400: " If it is `turnmeter serve`, it may need --allow-host with this name.",
    401: " Put its credentials in TURNMETER_OTLP_HEADERS.",
    403: " Put its credentials in TURNMETER_OTLP_HEADERS.",
    415: " If it takes only protobuf, send through an OpenTelemetry Collector.",
}


class Accepted(NamedTuple):
    rejected_spans: int
    tracks_sender: bool  # `turnmeter serve` does


class NotAccepted(TurnmeterError):
    def __init__(self, message: str, status: int | None = None, headers: Message | None = None) -> None:
        super().__init__(message)
        headers = headers or Message()
        self.status, self.retry_after_s = status, retry_after_s(headers)
        # An OTLP server explains a bad batch in the batch's own format. Any other 400 is from something in its way.
        self.is_batchs_fault = status == 413 or (status == 400 and headers.get_content_maintype() == "application")

    def wait_s(self, backoff_s: float) -> float:
        """Never sooner than was asked, and scattered, so that senders do not come back together."""
        return self.retry_after_s + backoff_s * _jitter(0.5, 1)


class Endpoint:
    """Errors name the host alone, since the rest of a URL may hold a key."""

    def __init__(self, url: str) -> None:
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
        self.url = parts._replace(path=path if path.endswith("/traces") else f"{path}/v1/traces").geturl()
        self.headers = {**options.headers(), "content-type": "application/json", "content-encoding": "gzip"}
        proxies = urllib.request.ProxyHandler({} if parts.hostname in _LOOPBACK else None)
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> Accepted:
        """One try."""
        body, headers = gzip.compress(body, compresslevel=1), {**self.headers, **(headers or {})}
        try:
            with self._opener.open(urllib.request.Request(self.url, body, headers), timeout=_TIMEOUT_SECONDS) as reply:
                rejected = _REJECTED.search(reply.read(4096))
            return Accepted(int(rejected[1]) if rejected else 0, SENDER_HEADER in reply.headers)
        except HTTPError as error:
            error.close()
            message = f"{self.name} answered {error.code}.{_HINTS.get(error.code, '')}"
            raise NotAccepted(message, error.code, error.headers) from None
        except (OSError, HTTPException) as error:
            cause = type(getattr(error, "reason", error)).__name__
            message = f"{self.name} gave no answer ({cause}). It must speak OTLP/HTTP, usually on port 4318."
            raise NotAccepted(message) from None
        except ValueError:
            raise NotAccepted("TURNMETER_OTLP_HEADERS or the URL has a character that HTTP forbids.", 400) from None

    def send(self, body: bytes) -> Accepted:
        """Tries a few times, after a failure that may pass."""
        for backoff_s in _WAITS_S:
            try:
                return self.post(body)
            except NotAccepted as failure:
                if failure.status not in _PASSING:
                    raise
                if failure.retry_after_s > _LONGEST_WAIT_SECONDS:  # to try any sooner would be to ignore it
                    raise TurnmeterError(f"{failure} It asks for a wait of {failure.retry_after_s:.0f} s.") from None
                time.sleep(failure.wait_s(backoff_s))
        return self.post(body)


def retry_after_s(headers: Message | Mapping[str, str]) -> float:
    """Seconds or a date, by RFC 9110. A date is by the server's clock."""
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        return float(after[:9])
    until = _timestamp(after)
    return max(until - (_timestamp(headers.get("date", "")) or time.time()), 0)


def _timestamp(date: str) -> float:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else 0
    except (ValueError, OverflowError):
        return 0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the spans, and hand the credentials to another host."""

    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None
