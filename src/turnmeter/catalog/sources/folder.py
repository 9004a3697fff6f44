"""A catalog in a file or a folder, on disk or at a git revision."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from turnmeter.catalog import ledger
from turnmeter.catalog.documents import MAX_BYTES, TOO_LARGE, read_bytes
from turnmeter.catalog.elevenlabs import agents
from turnmeter.catalog.elevenlabs_shape import field
from turnmeter.catalog.model import ToolCatalog
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.shapes import read_tools
from turnmeter.errors import TurnmeterError

INDEX = "_index.json"


class Index(Struct, kw_only=True):
    """What a folder of one file per tool cannot say by itself."""

    format: int = 1
    order: list[str] = []
    profiles: dict[str, list[str]] = {}
    pulled: dict[str, str] = {}  # a digest of each file as `pull` wrote it, to tell when it has been edited


def is_catalog_file(name: str) -> bool:
    placed = "/" not in name or name.partition("/")[0] in agents.CLI_FOLDERS
    file = name.rpartition("/")[2]
    visible = not file.startswith(".") and file != ledger.FILE_NAME
    return placed and visible and file.lower().endswith((".json", ".yaml", ".yml"))


def files_on_disk(path: Path) -> dict[str, bytes]:
    """As `files_at`, for the working tree."""
    if not path.is_dir():
        return {"": read_bytes(path)}
    files, total = {}, 0
    nested = (file.relative_to(path).as_posix() for folder in agents.CLI_FOLDERS for file in (path / folder).rglob("*"))
    for name in (*(file.name for file in path.glob("*")), *nested):
        if is_catalog_file(name) and not (file := path / name).is_dir():
            files[name] = read_bytes(file)
            if (total := total + len(files[name])) > MAX_BYTES:
                raise TurnmeterError(f"{path} {TOO_LARGE}")
    return files


def read_index(data: bytes, origin: str) -> Index:
    try:
        index = msgspec.convert(parse(data, origin), Index)
    except msgspec.ValidationError as error:
        raise TurnmeterError(f"{origin}: {error}") from None
    if index.format > Index().format:
        raise TurnmeterError(f"{origin} was written by a later turnmeter; upgrade to read it")
    return index


def document_catalog(document: Any, origin: str) -> ToolCatalog:
    if agents.is_agent(document):
        return agents.agent_catalog(document, origin)
    return ToolCatalog(read_tools(document, origin))


def path_catalog(path: Path, revision: str | None = None) -> ToolCatalog:
    if revision:
        from turnmeter.catalog.sources.git import files_at

        files = files_at(revision, path, is_catalog_file)
    else:
        files = files_on_disk(path)

    def origin(name: str) -> str:
        return f"{revision}:{path / name}" if revision else str(path / name)

    def read(name: str) -> tuple[Any, str]:
        place = origin(name)
        return parse(files[name], place), place

    if not files:
        hint = ". Until the catalog is in that revision, give `check` --baseline ''" if revision else ""
        raise TurnmeterError(f"{origin('')}: there is no JSON or YAML file here{hint}")
    if "" in files:
        document, _ = read("")
        entries = field(document, "tools") or field(document, "agents")
        if isinstance(entries, list) and all(isinstance(field(entry, "config"), str) for entry in entries):
            return path_catalog(path.parent, revision)  # one of the ElevenLabs CLI's lists of its files
        return document_catalog(document, origin(""))
    if any("/" in name for name in files):
        return agents.project_catalog(sorted(files), read)
    index = read_index(files[INDEX], origin(INDEX)) if INDEX in files else Index()
    tools = [tool for name in sorted(files) if name != INDEX for tool in document_catalog(*read(name)).tools]
    position = {name: place for place, name in enumerate(index.order)}
    tools.sort(key=lambda tool: position.get(tool.name, len(position)))
    named = {tool.name: tool for tool in tools}
    profiles = {profile: [named[name] for name in names if name in named] for profile, names in index.profiles.items()}
    return ToolCatalog(tools, profiles)
