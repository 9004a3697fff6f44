"""The tools that a Python program really sends, taken from its requests."""

from pathlib import Path
from tempfile import TemporaryDirectory

from turnmeter.catalog.documents import read_bytes
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.shapes import read_tools
from turnmeter.catalog.sources import commands
from turnmeter.errors import TurnmeterError
from turnmeter.launch import environment

_STDERR = 2  # stdout is for our own result


def program_catalog(command: str, folder: Path) -> ToolCatalog:
    """Each named agent becomes a profile. A tool that an agent rewords as it runs counts as first sent."""
    origin = f"run:{commands.words(command)[0]}"
    with TemporaryDirectory() as scratch:
        sent = Path(scratch, "catalogs.jsonl")
        recording = environment() | {"TURNMETER_DIR": str(Path(scratch, "data")), "TURNMETER_CATALOG_FILE": str(sent)}
        commands.run(command, folder, _STDERR, recording)
        if not sent.exists():
            raise TurnmeterError(f"{origin}: the program sent no request with tools")
        requests = [parse(line, origin) for line in read_bytes(sent).splitlines()]
    agents: dict[str | None, dict[str, Tool]] = {}
    for request in requests:
        for tool in read_tools(request["tools"], origin):
            agents.setdefault(request["agent"], {}).setdefault(tool.name, tool)
    profiles = {agent: list(tools.values()) for agent, tools in agents.items() if agent}
    return ToolCatalog([tool for tools in agents.values() for tool in tools.values()], profiles)
