"""Reads JSON and YAML into plain JSON values. An error names the file and the place."""

import json
from typing import Any

from turnmeter.catalog.documents import TOO_DEEP, checked, decode, unique_keys
from turnmeter.errors import TurnmeterError


def parse(data: bytes, origin: str) -> Any:
    text = decode(data, origin)
    if not text.strip():
        raise TurnmeterError(f"{origin} is empty")
    name = origin.lower()
    if name.endswith((".yaml", ".yml")) or not (name.endswith(".json") or text.lstrip()[0] in "[{"):
        from turnmeter.catalog.yaml_loader import parse_yaml

        return checked(parse_yaml(text, origin), origin)
    try:
        return checked(json.loads(text, object_pairs_hook=unique_keys), origin)
    except json.JSONDecodeError as error:
        raise TurnmeterError(f"{origin}:{error.lineno}:{error.colno}: not valid JSON: {_mistake(error)}") from None
    except RecursionError:
        raise TurnmeterError(f"{origin} {TOO_DEEP}") from None
    except ValueError as error:
        raise TurnmeterError(f"{origin}: {error}") from None


def _mistake(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#", "```")):
        return "remove the comment or code fence"
    if rest.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return "remove the trailing comma"
    return error.msg
