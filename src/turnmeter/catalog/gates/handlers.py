"""What an app can dispatch: from a Python object, a list of names, or a command that prints one."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from enum import Enum
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from msgspec import Struct

from turnmeter.catalog.documents import MAX_BYTES, decode, read_bytes
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.sources import commands
from turnmeter.errors import TurnmeterError


class Handler(Struct, frozen=True):
    returns: bool = False  # whether it gives a result, as far as is known
    inferred: bool = False  # from an annotation, which cannot tell a result from an acknowledgement


def read_handlers(source: str | list[str], folder: Path) -> dict[str, Handler]:
    if isinstance(source, list):
        origin, found = "the handlers setting", _named(source, "the handlers setting")
    elif source.startswith("python:"):
        origin, found = source, _named(_imported(source.removeprefix("python:"), folder), source)
    elif source.startswith("command:"):
        with TemporaryFile() as output:
            commands.run(source.removeprefix("command:"), folder, output)
            output.seek(0)
            origin = f"the output of {commands.words(source.removeprefix('command:'))[0]}"
            found = _listed(output.read(MAX_BYTES + 1), origin)
    else:
        origin = str(folder / source)
        found = _listed(read_bytes(folder / source), origin)
    if not found:
        raise TurnmeterError(f"{origin} names no handlers")
    return found


def _listed(data: bytes, origin: str) -> dict[str, Handler]:
    text = decode(data, origin)
    if origin.lower().endswith((".json", ".yaml", ".yml")) or text.lstrip().startswith(("[", "{")):
        return _named(parse(data, origin), origin)
    names = []
    for number, line in enumerate(text.splitlines(), 1):
        for cell in re.split("[,;\t]", line.partition("#")[0]):
            name = cell.strip().removeprefix("- ").removeprefix("* ").strip().strip("\"'`\u201c\u201d\u2018\u2019")
            if not re.fullmatch(r"[\w./-]*", name):
                raise TurnmeterError(
                    f"{origin}:{number}: {name!r} is not a tool name; give one a line, or start a remark with #"
                )
            names.append(name)
    return dict.fromkeys(filter(None, names), Handler())


def _imported(reference: str, folder: Path) -> Any:
    sys.path.insert(0, str(folder.absolute()))
    try:
        with redirect_stdout(sys.stderr):
            found = pkgutil.resolve_name(reference)
            return found() if inspect.isfunction(found) else found
    except (Exception, SystemExit) as error:
        raise TurnmeterError(f"cannot load python:{reference}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(folder.absolute()))


def _named(found: Any, origin: str) -> dict[str, Handler]:
    if isinstance(found, Mapping) and len(found) == 1:
        found = next((found[key] for key in ("tools", "handlers") if isinstance(found.get(key), list | dict)), found)
    found = getattr(found, "tools", found)
    if isinstance(found, Mapping):
        pairs = [(_name(name), handler) for name, handler in found.items()]
    elif isinstance(found, Iterable) and not isinstance(found, str):
        pairs = [(_name(item), item) for item in found]
    else:
        raise TurnmeterError(f"{origin} should be a list of names or functions, or a mapping from names to handlers")
    for place, (name, _) in enumerate(pairs, 1):
        if not isinstance(name, str) or not name.strip():
            raise TurnmeterError(f"{origin}: entry {place} has no name")
    return {name.strip(): _handler(handler) for name, handler in pairs}


def _name(item: Any) -> Any:
    if isinstance(item, Enum):
        return item.value if isinstance(item.value, str) else item.name
    if isinstance(item, Mapping):
        return item.get("name")
    return item if isinstance(item, str) else getattr(item, "name", None) or getattr(item, "__name__", None)


def _handler(handler: Any) -> Handler:
    if isinstance(handler, Mapping):
        return Handler(returns=handler.get("returns") is True)
    if isinstance(handler, tuple) and handler:  # ElevenLabs' ClientTools keeps (function, is_async)
        handler = handler[0]
    annotation = getattr(handler, "__annotations__", {}).get("return")
    return Handler(returns=annotation not in (None, "None", type(None)), inferred=True)
