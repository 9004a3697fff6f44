"""Writes a catalog as one file per tool and one line per property."""

import hashlib
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from turnmeter.catalog.documents import compact, indented, spaced, write_text
from turnmeter.catalog.model import ToolCatalog
from turnmeter.catalog.secrets import placeholders, redacted
from turnmeter.catalog.sources.folder import INDEX, Index, files_on_disk, is_catalog_file, read_index
from turnmeter.catalog.sources.git import files_at
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table, counted

_RESERVED = re.compile(r"(?i)con|prn|aux|nul|com\d|lpt\d|_index|turnmeter-catalog")


def pull(catalog: ToolCatalog, folder: Path) -> Report:
    names = [tool.name for tool in catalog.tools]
    definitions = [redacted(tool) for tool in catalog.tools]
    files = {
        name: _laid_out(definition) + "\n" for name, definition in zip(file_names(names), definitions, strict=True)
    }
    index = Index(order=names, profiles={name: [t.name for t in tools] for name, tools in catalog.profiles.items()})
    index.pulled = {name: _digest(text.encode()) for name, text in files.items()} | {INDEX: _index_digest(index)}
    files[INDEX] = indented(msgspec.to_builtins(index)) + "\n"

    if folder.exists() and not folder.is_dir():
        raise TurnmeterError(f"{folder} is a file; --into takes a folder")
    present = files_on_disk(folder) if folder.is_dir() else {}
    stale = [
        name for name, data in present.items() if name not in files or _digest(data) != _digest(files[name].encode())
    ]
    _refuse_to_lose_edits(folder, present, stale)

    changes = {name: "removed" for name in stale if name not in files}
    changes |= {
        name: "updated" if name in present else "added" for name in files if name in stale or name not in present
    }
    for name, change in changes.items():  # removals come first: a new name may differ from an old one only in case
        if change == "removed":
            (folder / name).unlink()
        else:
            write_text(folder / name, files[name])
    rows = [{"change": change, "file": name} for name, change in changes.items() if name != INDEX]
    notes = [f"{len(names) - sum(row['change'] != 'removed' for row in rows)} unchanged."]
    if secrets := placeholders(definitions):
        notes.append(
            f"Left out {counted(len(secrets), 'possible secret')}; `export --with-secrets` fills in the placeholders."
        )
    table = Table("files", "Files", [Column("change", "change"), Column("file", "file")], rows)
    return Report(title=f"{counted(len(names), 'tool')} in {folder}", tables=[table] if rows else [], notes=notes)


def file_names(names: list[str]) -> list[str]:
    """Names that stay inside the folder and apart from each other on any disk."""
    stems = [re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80] for name in names]
    uses = Counter(stem.lower() for stem in stems)
    return [
        f"{stem}.json"
        if stem == name and uses[stem.lower()] == 1 and not _RESERVED.fullmatch(stem)
        else f"{stem}~{hashlib.sha256(name.encode()).hexdigest()[:12]}.json"
        for name, stem in zip(names, stems, strict=True)
    ]


def _refuse_to_lose_edits(folder: Path, present: dict[str, bytes], stale: list[str]) -> None:
    if not stale:
        return
    if INDEX not in present or any("/" in name for name in present):
        raise TurnmeterError(
            f"{folder} holds files that `pull` did not write, such as {stale[0]}; choose another folder"
        )
    index = read_index(present[INDEX], str(folder / INDEX))
    digests = {name: _digest(present[name]) for name in stale} | {INDEX: _index_digest(index)}
    if edited := [name for name in stale if index.pulled.get(name) != digests[name]]:
        try:
            committed = files_at("HEAD", folder, is_catalog_file)
        except TurnmeterError:  # outside git, nothing is committed
            committed = {}
        if lost := [n for n in edited if n not in committed or _digest(committed[n]) != _digest(present[n])]:
            raise TurnmeterError(
                f"nothing was written: {folder} has uncommitted edits to {', '.join(sorted(lost))}. "
                "Commit them or undo them, then pull again"
            )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _index_digest(index: Index) -> str:
    return _digest(compact([index.order, index.profiles]).encode())


def _laid_out(value: Any, indent: str = "", key: str = "", is_property: bool = False) -> str:
    """Indented JSON in which a property with no properties of its own takes one line, so a diff reads as a list."""
    line = spaced(value)
    if not value or not isinstance(value, dict | list) or (is_property and '"properties": {"' not in line):
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        named = key in ("properties", "path_params_schema") and not is_property
        parts = [f"{inner}{spaced(name)}: {_laid_out(item, inner, name, named)}" for name, item in value.items()]
        return "{\n" + ",\n".join(parts) + f"\n{indent}}}"
    if not any(isinstance(item, dict | list) for item in value):
        return line
    return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in value) + f"\n{indent}]"
