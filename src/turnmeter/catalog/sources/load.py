"""Turns the name of a source into its catalog."""

import sys
from pathlib import Path

from turnmeter.catalog.documents import MAX_BYTES
from turnmeter.catalog.elevenlabs.agents import live_catalog
from turnmeter.catalog.model import ToolCatalog, distinct
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.settings import Settings, home
from turnmeter.catalog.sources.folder import document_catalog, path_catalog
from turnmeter.errors import TurnmeterError

FORMS = (
    "a file, a folder, git:REVISION:PATH, stdio:COMMAND, the URL of an MCP server, elevenlabs:AGENT_ID or run:COMMAND"
)


def located(source: str | None, settings: Settings) -> tuple[str, Path]:
    """The source that was named, or else the one in the settings, and the folder that it is relative to."""
    if source:
        return source, Path()
    if not settings.source:
        raise TurnmeterError(f"name a catalog, or set `source` in the catalog settings. It can be {FORMS}")
    return settings.source, home()


def load(source: str | None, settings: Settings, profile: str | None = None, *, in_diff: bool = False) -> ToolCatalog:
    """A source's catalog, or the part that one profile declares. In a diff, missing tools are a result, not a fault."""
    catalog = read_source(*located(source, settings), settings)
    if profile is None:
        catalog.tools = distinct(catalog.tools)
    elif not in_diff and (unmatched := settings.unmatched(catalog, profile)):
        raise TurnmeterError(f"the profile {profile!r} lists {unmatched[0]!r}, which matches no tool")
    else:
        catalog = ToolCatalog(settings.profile_tools(catalog, profile), prompt=catalog.prompt)
    if not catalog.tools and not in_diff:
        raise TurnmeterError("the catalog has no tools")
    return catalog


def read_source(source: str, folder: Path, settings: Settings) -> ToolCatalog:
    scheme, colon, rest = source.partition(":")
    match scheme.lower() + colon:
        case "-":
            return document_catalog(parse(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin"), "stdin")
        case "elevenlabs:":
            return live_catalog(rest.strip())
        case "stdio:":
            from turnmeter.catalog.sources.mcp import stdio_catalog

            return stdio_catalog(rest, folder)
        case "http:" | "https:":
            from turnmeter.catalog.sources.mcp import http_catalog

            return http_catalog(source, settings.headers.get(source, {}))
        case "run:":
            from turnmeter.catalog.sources.program import program_catalog

            return program_catalog(rest, folder)
        case "git:":
            revision, _, path = rest.partition(":")
            if not path:
                path, folder = located(None, settings)
            return path_catalog(folder / path, revision or "HEAD")
    if colon and len(scheme) > 1 and not (folder / source).exists():
        raise TurnmeterError(f"there is no such file, and {scheme!r} is no kind of source. A source is {FORMS}")
    return path_catalog(folder / source)


def is_path(source: str) -> bool:
    return source != "-" and not source.lower().startswith(("elevenlabs:", "stdio:", "http:", "https:", "run:", "git:"))
