"""`catalog check`: every gate that the settings give enough to run, for the catalog and for each profile."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from turnmeter.catalog.diff import ACCEPT_HINT, unaccepted
from turnmeter.catalog.documents import Json
from turnmeter.catalog.gates import ratchet
from turnmeter.catalog.gates.contract import BREAKING, changes
from turnmeter.catalog.gates.drift import drift
from turnmeter.catalog.gates.handlers import read_handlers
from turnmeter.catalog.gates.parity import parity, unstated_responses
from turnmeter.catalog.ledger import FILE_NAME, read_ledger
from turnmeter.catalog.model import Tool, ToolCatalog, distinct
from turnmeter.catalog.outcome import Outcome, Problem
from turnmeter.catalog.prose import Protection
from turnmeter.catalog.settings import Guarded, Settings, home
from turnmeter.catalog.sources.folder import path_catalog
from turnmeter.catalog.sources.load import is_path, located, read_source
from turnmeter.catalog.weight.rendering import rendering_for
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Finding, Report, Table, counted

# A title and a fix for each rule. The rules that say the same of every tool list only the tools' names.
_BY_NAME = {
    "handler-not-declared": (
        "The app can run tools that the model is never told of",
        "Declare them, or remove the handlers.",
    ),
    "expects-response-missing": (
        "Client tools leave expects_response to its default, false, so the model never gets their results",
        "Set it to true, or to false where the model needs no result.",
    ),
    "mute-tool": (
        "Handlers return results that the model never gets",
        "Set expects_response to true, unless the result is only an acknowledgement.",
    ),
}
_BY_MESSAGE = {
    "tool-has-no-handler": (
        "The model can call tools that the app cannot run",
        "Add the handlers, or stop declaring them.",
    ),
    "profile-tool-missing": ("A profile lists tools that the catalog lacks", "Correct the profile in the settings."),
    "drift": (
        "The live catalog differs from the repository",
        "Take the live one with `pull`, or publish this one with `export`.",
    ),
    "over-ceiling": (
        "The catalog has outgrown its ceiling",
        f"`weigh` lists a diet. To allow it, raise the ceiling in {FILE_NAME}.",
    ),
    **{rule: (f"The contract is broken: {rule}", ACCEPT_HINT) for rule in BREAKING},
}


class Check:
    def __init__(
        self, source: str | None, settings: Settings, *, lower: bool = False, accept: str | None = None
    ) -> None:
        self._settings, self._lower, self._accept = settings, lower, accept
        self._source, self._folder = located(source, settings)
        self._catalog = read_source(self._source, self._folder, settings)
        if not self._catalog.tools:
            raise TurnmeterError("the catalog has no tools, so there is nothing to check")
        self._ledger = read_ledger()
        self._gates: list[Json] = []
        self._weights: list[Json] = []
        self._problems: list[Problem] = []

    def run(self, only: str | None, given: Guarded, strict: bool = False) -> Outcome:
        """`given` holds the command line's options, which go before the settings of the catalog or of `only`."""
        tools = self._tools(self._catalog, only)
        if any(tool.is_client_tool for tool in tools):
            self._record("expects_response", only, unstated_responses(tools))
        if self._settings.baseline:
            self._contract(self._settings.baseline, only)
        self._scope(only, given)
        for profile in () if only else self._settings.profiles | self._catalog.profiles:
            self._scope(profile, Guarded())
        if not self._gates:
            raise TurnmeterError(
                "nothing to check against: give --handlers, --baseline or --live, or set a ceiling with --ratchet"
            )
        return self._outcome(strict)

    def _tools(self, catalog: ToolCatalog, profile: str | None) -> list[Tool]:
        return self._settings.profile_tools(catalog, profile) if profile else distinct(catalog.tools)

    def _record(self, gate: str, profile: str | None, found: Iterable[Problem]) -> None:
        problems = [replace(problem, profile=profile) for problem in found]
        errors = sum(problem.level == "error" for problem in problems)
        counts = [counted(n, noun) for n, noun in ((errors, "error"), (len(problems) - errors, "warning")) if n]
        self._gates.append({"gate": gate, "profile": profile, "result": ", ".join(counts) or "ok"})
        self._problems += problems

    def _contract(self, revision: str, only: str | None) -> None:
        if not is_path(self._source):
            raise TurnmeterError("a baseline is a git revision, so the catalog must be a file or a folder")
        old, new = path_catalog(self._folder / self._source, revision), self._catalog
        if only:
            old, new = ToolCatalog(self._tools(old, only)), ToolCatalog(self._tools(new, only))
        found = changes(old, new, Protection(self._settings.protect))
        self._record("contract", only, unaccepted(found, new, self._ledger, self._accept))

    def _scope(self, profile: str | None, given: Guarded) -> None:
        settings = self._settings
        stated = settings.profiles.get(profile, Guarded()) if profile else settings
        tools = self._tools(self._catalog, profile)
        if profile and (missing := settings.unmatched(self._catalog, profile)):
            self._record("profile", profile, [Problem("error", "profile-tool-missing", name) for name in missing])
        if handlers := given.handlers or stated.handlers:
            self._record(
                "parity", profile, parity(tools, read_handlers(handlers, Path() if given.handlers else home()))
            )
        if live := given.live or stated.live:
            self._record(
                "drift",
                profile,
                drift(tools, distinct(read_source(live, Path() if given.live else home(), settings).tools)),
            )
        tokens = rendering_for(settings.model, tools).total(tools)
        ceiling = ratchet.ceiling_for(self._ledger, settings.model, profile, tokens, self._lower)
        if ceiling is not None:
            self._record("ratchet", profile, ratchet.over_ceiling(tokens, ceiling))
        goal = given.goal or stated.goal
        self._weights.append(
            {"profile": profile, "tools": len(tools), "tokens": tokens, "ceiling": ceiling, "goal": goal}
        )

    def _outcome(self, strict: bool) -> Outcome:
        problems = sorted(self._problems, key=lambda problem: problem.level)
        failing = sum(strict or problem.level == "error" for problem in problems)
        columns = [Column("gate", "gate"), Column("result", "result")]
        if any(gate["profile"] for gate in self._gates):
            columns.insert(1, Column("profile", "profile", absent="gate"))
        ran = {gate["gate"] for gate in self._gates}
        idle = [gate for gate in ("parity", "drift", "contract", "ratchet") if gate not in ran]
        report = Report(
            title=f"Failed: {counted(failing, 'problem')}" if failing else "Passed",
            summary=[_weight_line(weight) for weight in self._weights],
            findings=_findings(problems),
            tables=[Table("gates", "Gates", columns, self._gates)],
            notes=[
                f"Tokens are an {rendering_for(self._settings.model, self._catalog.tools).label}.",
                *([f"Not set up, so not checked: {', '.join(idle)}."] if idle else []),
            ],
        )
        figures = {
            "passed": not failing,
            "gates": self._gates,
            "weights": self._weights,
            "problems": msgspec.to_builtins(problems),
        }
        return Outcome(report, figures, problems, failed=bool(failing))


def _weight_line(weight: Json) -> str:
    parts = [f"{weight['profile'] or 'Catalog'}: {counted(weight['tools'], 'tool')}, {weight['tokens']:,} tokens"]
    parts += [f"ceiling {weight['ceiling']:,}"] if weight["ceiling"] is not None else []
    parts += [ratchet.distance(weight["tokens"], weight["goal"])] if weight["goal"] else []
    return "; ".join(parts) + "."


def _findings(problems: list[Problem]) -> list[Finding]:
    groups: dict[tuple[str, str, str | None], list[Problem]] = defaultdict(list)
    for problem in problems:
        groups[problem.level, problem.rule, problem.profile].append(problem)
    findings = []
    for (level, rule, profile), group in groups.items():
        title, fix = _BY_NAME.get(rule) or _BY_MESSAGE[rule]
        lead = ("Warning: " if level == "warning" else "") + (f"[{profile}] " if profile else "")
        evidence = ", ".join(str(p.tool) for p in group) if rule in _BY_NAME else "\n".join(p.message for p in group)
        findings.append(Finding(rule=rule, title=f"{lead}{title} ({len(group)})", evidence=evidence, fix=fix))
    return findings
