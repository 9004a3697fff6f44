"""Cuts a response body into JSON documents as it arrives, holding only the unfinished one."""

import re
import struct
from collections.abc import Callable

from msgspec import DecodeError, Struct, field
from msgspec.json import encode

MAX_DOCUMENT_BYTES = 128 * 2**20
_MAX_SPLIT_EVENT_BYTES = 2**16
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)

_FRAME_OVERHEAD = 16  # two lengths and two checksums

_structure = re.compile(rb'[{}"]').search
_string_body = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL).match
_frame_name = re.compile(rb":(event-type|exception-type|error-code)\x07\x00(.)", re.DOTALL).search

Read = Callable[[bytes], None]


class TooLarge(Exception):
    """The body is past a limit, and is read no further."""


class Damaged(Exception):
    """The body breaks the rules of its framing or its compression."""


class Whole(Struct, gc=False):
    """A plain body, read when it ends."""

    _read: Read
    _limit: int
    _held: bytearray = field(default_factory=bytearray)

    def feed(self, chunk: bytes) -> None:
        self._held += chunk
        if len(self._held) > self._limit:
            raise TooLarge

    def end(self) -> None:
        self._emit(bytes(self._held))

    def _emit(self, document: bytes) -> None:
        try:  # noqa: SIM105 (a context manager is slow for the hot path)
            self._read(document)
        except UNREADABLE:
            pass


class Lines(Whole):
    """Server-sent events, or a document on each line."""

    _event: bytes = b""
    _unfinished: bytes = b""

    def feed(self, chunk: bytes) -> None:
        if self._held or chunk[-1:] != b"\n":
            finished = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            if not finished:
                return super().feed(chunk)
            chunk, self._held = bytes(self._held) + chunk[:finished], bytearray(chunk[finished:])
        for line in chunk.splitlines():
            if not line:
                if self._event == b"error" and self._unfinished:
                    self._emit(b'{"error":true}')  # not JSON, but an error all the same
                self._event = self._unfinished = b""
            elif line.startswith(b"data:"):
                data = self._unfinished + line[5:].strip()
                try:  # most events have one data line, so each is tried at once; one that fails waits for the next
                    self._read(b'{"error":%b}' % data if self._event == b"error" else data)
                    self._unfinished = b""
                except UNREADABLE:
                    self._unfinished = data if len(data) < _MAX_SPLIT_EVENT_BYTES else b""
            elif line.startswith(b"event:"):
                self._event = line[6:].strip()
            elif line.startswith(b"{"):
                self._emit(line)
        return None

    def end(self) -> None:
        self.feed(b"\n\n")


class Array(Whole):
    """The objects of a JSON array, which is how Gemini streams without `alt=sse`."""

    _depth: int = 0
    _scanned: int = 0
    _in_string: bool = False

    def feed(self, chunk: bytes) -> None:
        super().feed(chunk)
        held = self._held
        while True:
            if self._in_string:
                body = _string_body(held, self._scanned)
                self._scanned = body.end() if body else self._scanned
                if held[self._scanned : self._scanned + 1] != b'"':
                    return
                self._scanned, self._in_string = self._scanned + 1, False
            found = _structure(held, self._scanned)
            if found is None:
                self._scanned = len(held)
                return
            self._scanned, mark = found.end(), found[0]
            self._in_string = mark == b'"'
            self._depth += (mark == b"{") - (mark == b"}")
            if mark == b"}" and self._depth == 0:
                self._emit(bytes(held[held.find(b"{") : self._scanned]))
                del held[: self._scanned]
                self._scanned = 0

    def end(self) -> None:
        pass


class AwsFrames(Whole):
    """AWS's binary event stream. Each payload is passed on under its event's name."""

    def feed(self, chunk: bytes) -> None:
        super().feed(chunk)
        held = self._held
        while len(held) >= _FRAME_OVERHEAD:
            size, header_size = struct.unpack_from(">II", held)
            if not _FRAME_OVERHEAD <= size <= MAX_DOCUMENT_BYTES:
                raise Damaged
            if len(held) < size:
                return
            headers, payload = bytes(held[12 : 12 + header_size]), bytes(held[12 + header_size : size - 4])
            del held[:size]
            if found := _frame_name(headers):
                name = encode(headers[found.end() : found.end() + found[2][0]].decode("latin-1"))
                is_event = found[1] == b"event-type"
                self._emit(b"{%b:%b}" % (name, payload) if is_event else b'{"error":{"type":%b}}' % name)

    def end(self) -> None:
        pass


class Opaque(Whole):
    """A body that tells us nothing, such as sound. None of it is held."""

    def feed(self, chunk: bytes) -> None:
        pass

    def end(self) -> None:
        pass
