"""A tool and a catalog, whichever provider's shape they came in."""

from typing import Any

from msgspec import Struct

from turnmeter.catalog.documents import Json
from turnmeter.errors import TurnmeterError


class Tool(Struct, kw_only=True):
    name: str
    description: str
    parameters: Json  # JSON Schema, of only what the model fills in
    shape: str
    definition: Json  # all of it, in its own shape, less the provider's bookkeeping
    listed: Any  # as the source returned it
    origin: str
    built_in: bool = False  # defined by the provider, so its weight is unknown
    runs_in_app: bool = True
    deferred: bool = False
    strict: bool = False

    @property
    def seen(self) -> Json:
        """What can reach the model."""
        examples = {"input_examples": self.definition["input_examples"]} if "input_examples" in self.definition else {}
        return {"name": self.name, "description": self.description, "parameters": self.parameters, **examples}

    @property
    def is_client_tool(self) -> bool:
        """Whether this is the kind of tool that has `expects_response`."""
        return self.shape == "elevenlabs" and self.runs_in_app

    @property
    def expects_response(self) -> bool:
        """Whether the model is given the result."""
        return bool(self.definition.get("expects_response")) or not self.is_client_tool


class ToolCatalog(Struct):
    tools: list[Tool]
    profiles: dict[str, list[Tool]] = {}  # the agents that the source itself knows of
    prompt: str = ""  # the system prompt, where the source has one; never written


def distinct(tools: list[Tool]) -> list[Tool]:
    """Each tool once. Two different tools of one name cannot be declared together."""
    found: dict[str, Tool] = {}
    for tool in tools:
        first = found.setdefault(tool.name, tool)
        if first is not tool and (first.seen, first.expects_response) != (tool.seen, tool.expects_response):
            places = " and ".join(dict.fromkeys([first.origin, tool.origin]))
            raise TurnmeterError(
                f"{places}: two different tools are called {tool.name!r}. "
                "Rename one or, if they belong to different agents, choose one with --profile"
            )
    return list(found.values())
