"""Undoes a content encoding, a piece at a time."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from turnmeter.wire.framing import Damaged, TooLarge

Decompress = Callable[[bytes], Iterator[bytes]]

_PIECE_BYTES = 2**20
# Not every library for brotli and zstd can be told how much to produce, so they are given little at a time.
_BROTLI_SIP_BYTES, _ZSTD_SIP_BYTES = 16, 256
# Real replies shrink far less than this. Reading a bomb to its end would stall the program, or the proxy.
_FREE_BYTES, _LARGEST_RATIO = 4 * 2**20, 200


def decompressor(encoding: str) -> Decompress | None:
    """None for a body that is not compressed. A client asks for br or zstd only if it has the library."""
    match encoding.strip().lower():
        case "gzip" | "x-gzip" | "deflate":
            return _bounded(_Inflater().feed)
        case "br":
            return _bounded(partial(_unbrotli, _first_installed("brotli", "brotlicffi").Decompressor()))
        case "zstd":
            return _bounded(_Zstd().feed)
    return None


def _bounded(decompress: Decompress) -> Decompress:
    allowance = _FREE_BYTES

    def feed(chunk: bytes) -> Iterator[bytes]:
        nonlocal allowance
        allowance += len(chunk) * _LARGEST_RATIO
        try:
            for piece in decompress(chunk):
                if (allowance := allowance - len(piece)) < 0:
                    break
                yield piece
        except Exception as error:  # each library has its own
            raise Damaged from error
        if allowance < 0:
            raise TooLarge

    return feed


class _Inflater:
    _stream: Any = None
    _start = b""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        while chunk:
            if self._stream is None:
                chunk = self._start = self._start + chunk
                if len(chunk) < 2:
                    return
                wrapped = chunk[:2] == b"\x1f\x8b" or (chunk[0] & 15 == 8 and int.from_bytes(chunk[:2]) % 31 == 0)
                self._stream, self._start = zlib.decompressobj(47 if wrapped else -15), b""
            yield self._stream.decompress(chunk, _PIECE_BYTES)
            chunk = self._stream.unconsumed_tail
            if self._stream.eof:  # another gzip member may follow
                chunk, self._stream = self._stream.unused_data, None


def _unbrotli(stream: Any, chunk: bytes) -> Iterator[bytes]:
    if not hasattr(stream, "can_accept_more_data"):  # before 1.2
        yield from _sips(stream.process, chunk, _BROTLI_SIP_BYTES)
        return
    while piece := stream.process(chunk, output_buffer_limit=_PIECE_BYTES):
        yield piece
        chunk = b""
        if stream.is_finished():
            return


class _Zstd:
    _frame: Any = None

    def __init__(self) -> None:
        self._library = _first_installed("compression.zstd", "backports.zstd", "zstandard")

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        return _sips(self._decompress, chunk, _ZSTD_SIP_BYTES)

    def _decompress(self, data: bytes) -> bytes:
        output = b""
        while data:
            if self._frame is None or self._frame.eof:
                made = self._library.ZstdDecompressor()
                self._frame = made.decompressobj() if hasattr(made, "decompressobj") else made
            output += self._frame.decompress(data)
            data = self._frame.unused_data if self._frame.eof else b""
        return output


def _sips(decompress: Callable[[bytes], bytes], chunk: bytes, size: int) -> Iterator[bytes]:
    return (decompress(chunk[start : start + size]) for start in range(0, len(chunk), size))


def _first_installed(*names: str) -> Any:
    for name in names[:-1]:
        try:
            return import_module(name)
        except ImportError:
            pass
    return import_module(names[-1])
