"""Images, sounds and files in a request. They are counted, not measured: their bytes say little about their tokens."""

import re

from xxhash import xxh3_64_hexdigest

_LONG_BYTES = 2**16
STAND_IN = "turnmeter-media:"

_opens_as_base64 = re.compile(rb"[\w+/=:;,.\\-]{256}").match


def shorten(document: bytes) -> bytes:
    """JSON with a digest in place of each long string of base64, which is ten times quicker than parsing past it."""
    pieces: list[bytes] = []
    kept, probe = 0, _LONG_BYTES
    while probe < len(document) and (end := document.find(b'"', probe)) >= 0:
        start = document.rfind(b'"', 0, probe) + 1
        if end - start >= _LONG_BYTES and _opens_as_base64(document, start):
            pieces += document[kept:start], (STAND_IN + xxh3_64_hexdigest(memoryview(document)[start:end])).encode()
            kept = end
        probe = end + _LONG_BYTES
    return b"".join([*pieces, document[kept:]]) if pieces else document
