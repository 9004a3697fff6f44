"""Holds what is declared against what the app can do."""

from collections.abc import Iterator

from turnmeter.catalog.gates.handlers import Handler
from turnmeter.catalog.model import Tool
from turnmeter.catalog.outcome import Problem


def parity(tools: list[Tool], handlers: dict[str, Handler]) -> Iterator[Problem]:
    declared = {tool.name for tool in tools}
    spellings = {_loosely(name): name for name in handlers if name not in declared}
    for name in sorted(handlers.keys() - declared):
        yield Problem("error", "handler-not-declared", f"{name} has a handler, but the model is never told of it", name)
    for tool in tools:
        handler = handlers.get(tool.name)
        if handler is None and tool.runs_in_app:
            hint = f"; the app spells it {other}" if (other := spellings.get(_loosely(tool.name))) else ""
            yield Problem(
                "error",
                "tool-has-no-handler",
                f"{tool.name} is declared, but has no handler{hint}",
                tool.name,
                tool.origin,
            )
        elif handler and handler.returns and tool.is_client_tool and tool.definition.get("expects_response") is False:
            message = f"{tool.name} returns a result that the model never gets, for expects_response is false"
            yield Problem("warning" if handler.inferred else "error", "mute-tool", message, tool.name, tool.origin)


def _loosely(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def unstated_responses(tools: list[Tool]) -> Iterator[Problem]:
    for tool in tools:
        if tool.is_client_tool and tool.definition.get("expects_response") is None:
            message = f"{tool.name} leaves expects_response to its default, false, so the model never gets its result"
            yield Problem("error", "expects-response-missing", message, tool.name, tool.origin)
