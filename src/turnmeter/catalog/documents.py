"""Files of plain JSON values: their limits, and how they are read and written."""

import gc
import json
from pathlib import Path
from typing import Any

from turnmeter.errors import TurnmeterError

Json = dict[str, Any]

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 100
TOO_LARGE = f"is larger than the limit of {MAX_BYTES // 2**20} MiB"
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # Sized by the file where it has a size: asking for the limit each time would allocate it each time.
            data = file.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)
    except OSError as error:
        raise TurnmeterError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise TurnmeterError(f"{path} {TOO_LARGE}")
    return data


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a failure leaves the old one and a link is never written through."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.write_bytes(text.encode())
        draft.replace(path)
    except OSError as error:
        raise TurnmeterError(f"cannot write {path}: {error.strerror}") from None


def decode(data: bytes, origin: str) -> str:
    if len(data) > MAX_BYTES:
        raise TurnmeterError(f"{origin} {TOO_LARGE}")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TurnmeterError(f"{origin}:{line}: this is not UTF-8; save the file as UTF-8") from None


def unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: Json = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise ValueError(f"the key {key!r} is given twice, with different values")
    return found


def checked(value: Any, origin: str) -> Any:
    """`value`, once it is known to be shallow enough to recurse into and fit to be written back as JSON."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = gc.get_referents(*level)  # what the lists and objects hold, without a loop in Python
    if level:
        raise TurnmeterError(f"{origin} {TOO_DEEP}")
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise TurnmeterError(f"{origin} holds a value that JSON cannot: {error}") from None
    return value


compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
spaced = json.JSONEncoder(ensure_ascii=False).encode
canonical = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode
indented = json.JSONEncoder(ensure_ascii=False, indent=2).encode
