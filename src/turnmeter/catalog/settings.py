"""The `catalog` section of the settings."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from turnmeter.catalog.model import Tool, ToolCatalog, distinct
from turnmeter.errors import TurnmeterError
from turnmeter.settings import section, settings_file

Positive = Annotated[int, Meta(gt=0)]


class Guarded(Struct, kw_only=True, forbid_unknown_fields=True):
    """What can be said of the whole catalog or of one profile."""

    handlers: str | list[str] | None = None
    live: str | None = None
    goal: Positive | None = None


class Profile(Guarded, kw_only=True):
    tools: list[str] | None = None
    exclude: list[str] = []


class Settings(Guarded, kw_only=True):
    source: str | None = None
    model: str = "gpt-4o"
    baseline: str | None = None
    prompt: str | None = None
    protect: list[Annotated[str, Meta(pattern=r"\w")]] = []
    latency_budget_ms: Positive | None = None
    headers: dict[str, dict[str, str]] = {}
    profiles: dict[str, Profile] = {}

    def profile_tools(self, catalog: ToolCatalog, name: str) -> list[Tool]:
        """The tools of a profile that these settings define, or else that the source does."""
        if name not in self.profiles and name not in catalog.profiles:
            known = ", ".join({**self.profiles, **catalog.profiles}) or "none"
            raise TurnmeterError(f"no profile is called {name!r}; the profiles are: {known}")
        profile = self.profiles.get(name, Profile())
        tools = catalog.profiles.get(name, catalog.tools)
        if profile.tools is not None:
            tools = _matching(tools, profile.tools)
        excluded = {tool.name for tool in _matching(tools, profile.exclude)}
        return distinct([tool for tool in tools if tool.name not in excluded])

    def unmatched(self, catalog: ToolCatalog, name: str) -> list[str]:
        """What a profile lists that is no tool of the catalog."""
        names = {tool.name for tool in catalog.tools}
        patterns = self.profiles.get(name, Profile()).tools or []
        return [pattern for pattern in patterns if pattern not in names and not _matching(catalog.tools, [pattern])]


def _matching(tools: list[Tool], patterns: list[str]) -> list[Tool]:
    names, globs = set(patterns), [pattern for pattern in patterns if set(pattern) & set("*?[")]
    return [tool for tool in tools if tool.name in names or any(fnmatchcase(tool.name, glob) for glob in globs)]


def read_settings() -> Settings:
    return section("catalog", Settings, Settings())


def home() -> Path:
    """The folder that paths and commands in the settings are relative to."""
    path = settings_file()
    return Path() if path is None or path.absolute().parent == Path.cwd() else path.parent
