"""Decodes a reply so that an odd field costs that field, and never the reply."""

import json
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from msgspec import DecodeError, Raw, Struct, ValidationError
from msgspec.json import Decoder, encode
from msgspec.structs import fields

T = TypeVar("T")

# Python's json module writes these, so servers send them, but they are not JSON.
_PYTHONISMS = (b"NaN", b"Infinity", b"\\ud")


def decoder(kind: type[T]) -> Callable[[bytes], T]:
    """It raises `msgspec.DecodeError` only for what is no JSON object. Only an odd document is read twice."""
    strictly = Decoder(kind, strict=False).decode

    def decode(document: bytes) -> T:
        try:
            return strictly(document)
        except (DecodeError, UnicodeDecodeError):
            document = _as_json(document)
            return strictly(_fitted(Raw(document), kind) or document)

    return decode


@cache
def _decoder(kind: Any) -> Callable[[bytes | Raw], Any]:
    return Decoder(kind, strict=False).decode


def _as_json(document: bytes) -> bytes:
    text = document.decode(errors="replace")
    if any(mark in document for mark in _PYTHONISMS):
        try:
            text = json.dumps(json.loads(text, parse_constant=lambda name: None), ensure_ascii=False)
        except ValueError:
            raise DecodeError from None
    return text.encode(errors="replace").strip()


def _fitted(value: Raw, kind: Any) -> Raw | None:
    """`value` without the fields and items that do not fit `kind`, or None if it does not fit itself."""
    if _fits(value, kind):
        return value
    opening = bytes(memoryview(value)[:1])
    for option in get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,):
        kept: object
        if opening == b"[" and get_origin(option) is list:
            items = (_fitted(item, get_args(option)[0]) for item in _decoder(list[Raw])(value))
            kept = [item for item in items if item]
        elif opening == b"{" and isinstance(option, type) and issubclass(option, Struct):
            given = _decoder(dict[str, Raw])(value)
            members = {name: _fitted(given[name], inner) for name, inner in _fields(option) if name in given}
            kept = {name: member for name, member in members.items() if member}
        else:
            continue
        return pruned if _fits(pruned := Raw(encode(kept)), kind) else None
    return None


def _fits(value: Raw, kind: Any) -> bool:
    try:
        _decoder(kind)(value)
    except ValidationError:
        return False
    return True


@cache
def _fields(record: type[Struct]) -> list[tuple[str, Any]]:
    return [(field.encode_name, field.type) for field in fields(record)]
