"""Undoes a content encoding, a piece at a time."""

import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

Decompress = Callable[[bytes], Iterator[bytes]]

_PIECE_BYTES = 2**20
# Brotli and zstd cannot be told how much to produce, so they are given little at a time.
_SIP_BYTES = 256


def decompressor(encoding: str) -> Decompress | None:
    """None for a body that is not compressed. A client asks for br or zstd only if it has the library."""
    match encoding.strip().lower():
        case "gzip" | "x-gzip" | "deflate":
            return _Inflater().feed
        case "br":
            brotli = _first_installed("brotli", "brotlicffi").Decompressor()
            return lambda chunk: _sips(brotli.process, chunk)
        case "zstd":
            return _Zstd().feed
    return None


class _Inflater:
    _stream: Any = None
    _start = b""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if self._stream is None:
            chunk = self._start = self._start + chunk
            if len(chunk) < 2:
                return
            wrapped = chunk[:2] == b"\x1f\x8b" or (chunk[0] & 15 == 8 and int.from_bytes(chunk[:2]) % 31 == 0)
            self._stream, self._start = zlib.decompressobj(47 if wrapped else -15), b""
        while chunk:
            yield self._stream.decompress(chunk, _PIECE_BYTES)
            chunk = self._stream.unconsumed_tail
            if self._stream.eof:  # another gzip member may follow
                chunk, self._stream = self._stream.unused_data, None
                yield from self.feed(chunk)
                return


class _Zstd:
    _frame: Any = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        return _sips(self._decompress, chunk)

    def _decompress(self, data: bytes) -> bytes:
        output = b""
        while data:
            if self._frame is None or self._frame.eof:
                made = _first_installed("compression.zstd", "backports.zstd", "zstandard").ZstdDecompressor()
                self._frame = made.decompressobj() if hasattr(made, "decompressobj") else made
            output += self._frame.decompress(data)
            data = self._frame.unused_data if self._frame.eof else b""
        return output


def _sips(decompress: Callable[[bytes], bytes], chunk: bytes) -> Iterator[bytes]:
    return (decompress(chunk[start : start + _SIP_BYTES]) for start in range(0, len(chunk), _SIP_BYTES))


def _first_installed(*names: str) -> Any:
    for name in names[:-1]:
        try:
            return import_module(name)
        except ImportError:
            pass
    return import_module(names[-1])
