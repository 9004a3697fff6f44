"""What the model could do with the old catalog and cannot with the new, and the harmless changes beside it."""

from collections.abc import Iterator

from msgspec import Struct

from turnmeter.catalog.gates.alternatives import TooComplex
from turnmeter.catalog.gates.schemas import Difference, differences
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.prose import Protection, texts
from turnmeter.errors import TurnmeterError

BREAKING = {
    "tool-removed",
    "tool-left-profile",
    "parameter-removed",
    "parameter-now-required",
    "enum-value-removed",
    "type-narrowed",
    "limit-narrowed",
    "expects-response-changed",
    "protected-sentence-removed",
}


class Change(Struct, frozen=True):
    rule: str
    tool: str
    path: str = ""
    detail: str = ""

    @property
    def breaking(self) -> bool:
        return self.rule in BREAKING

    @property
    def place(self) -> str:
        return f"{self.tool}.{self.path}" if self.path else self.tool

    @property
    def key(self) -> str:
        """Names this very change, so that accepting it accepts no other."""
        return f"{self.rule} {self.place} {self.detail}".strip()


def changes(old: ToolCatalog, new: ToolCatalog, protection: Protection) -> list[Change]:
    before, after = ({tool.name: tool for tool in catalog.tools} for catalog in (old, new))
    found = [Change("tool-removed", name) for name in before if name not in after]
    for name, tool in after.items():
        if name in before:
            found += (Change(rule, name, *rest) for rule, *rest in _differences(before[name], tool, protection))
        else:
            found.append(Change("tool-added", name))
    for profile, tools in old.profiles.items() if new.profiles else ():
        kept = {tool.name for tool in new.profiles.get(profile, ())}
        found += (
            Change("tool-left-profile", t.name, "", profile) for t in tools if t.name in after and t.name not in kept
        )
    return sorted(found, key=lambda change: not change.breaking)


def _differences(old: Tool, new: Tool, protection: Protection) -> Iterator[Difference]:
    if old.expects_response != new.expects_response:
        yield "expects-response-changed", "", f"{old.expects_response} -> {new.expects_response}".lower()
    if old.deferred != new.deferred:
        yield "tool-deferred" if new.deferred else "tool-undeferred", "", ""
    if old.seen == new.seen:
        return
    try:
        yield from differences(old.parameters, new.parameters) if old.parameters != new.parameters else ()
    except TooComplex as error:
        raise TurnmeterError(f"{new.origin}: cannot compare {new.name}: {error}") from None
    if (before := texts(old)) == (after := texts(new)):
        return
    yield from (("protected-sentence-removed", "", sentence) for sentence in protection.lost(before, after))
    if old.description != new.description or (set(before) - set(after) and set(after) - set(before)):
        yield "reworded", "", ""
