"""`catalog diff`: the changes to a catalog's contract and to its weight."""

from collections import Counter

from msgspec.structs import asdict

from turnmeter.catalog.documents import Json
from turnmeter.catalog.gates.contract import Change, changes
from turnmeter.catalog.ledger import FILE_NAME, Ledger, read_ledger
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.outcome import Outcome, Problem
from turnmeter.catalog.prose import Protection, plain, sentences
from turnmeter.catalog.schema import parameter_descriptions
from turnmeter.catalog.settings import Settings
from turnmeter.catalog.weight.latency import latency
from turnmeter.catalog.weight.rendering import Rendering, rendering_for
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table, counted

ACCEPT_HINT = f"If a change is meant, run again with --accept REASON and commit {FILE_NAME}."


def unaccepted(found: list[Change], new: ToolCatalog, ledger: Ledger, reason: str | None) -> list[Problem]:
    """The breaking changes that are not on record. A reason puts them there."""
    breaking = [change for change in found if change.breaking and change.key not in ledger.accepted]
    if reason and breaking:
        ledger.accepted |= {change.key: reason for change in breaking}
        ledger.save()
        return []
    files = {tool.name: tool.origin for tool in new.tools}
    return [Problem("error", c.rule, f"{c.place} {c.detail}".strip(), c.tool, files.get(c.tool)) for c in breaking]


def diff(
    old: ToolCatalog, new: ToolCatalog, settings: Settings, *, accept: str | None = None, everything: bool = True
) -> Outcome:
    if not old.tools:
        raise TurnmeterError("the old catalog has no tools, so there is no contract to hold")
    ledger = read_ledger()
    found = changes(old, new, Protection(settings.protect))
    problems = unaccepted(found, new, ledger, accept)
    rows = [
        {
            **asdict(change),
            "place": change.place,
            "breaking": change.breaking,
            "accepted": ledger.accepted.get(change.key),
        }
        for change in found
    ]
    rendering = rendering_for(settings.model, new.tools)
    weight = _weight(old.tools, new.tools, rendering)
    timing, timing_lines = latency(weight["tokens"], settings.model, ledger, settings.latency_budget_ms, sign="+")
    summary = [
        f"Weight: {weight['old_tokens']:,} -> {weight['new_tokens']:,} tokens, "
        f"{weight['tokens']:+,} ({rendering.label}).",
        f"Tool descriptions {weight['description_tokens']:+,}, schemas {weight['schema_tokens']:+,}.",
    ]
    if weight["moved_tokens"]:
        summary.append(
            f"{weight['moved_tokens']:,} tokens only moved from descriptions into schemas, and count in neither."
        )
    columns = [Column("rule", "rule"), Column("place", "where"), Column("detail", "what")]
    harmless = [row for row in rows if not row["breaking"]]
    counts = [{"count": number, "rule": rule} for rule, number in Counter(row["rule"] for row in harmless).items()]
    tables = [
        Table("breaking", "Breaking", columns, [row for row in rows if row["breaking"] and row["accepted"] is None]),
        Table("accepted", "Accepted", [*columns, Column("accepted", "why")], [row for row in rows if row["accepted"]]),
        Table("harmless", "Harmless", columns, harmless)
        if everything or len(harmless) <= 20
        else Table("harmless", "Harmless", [Column("count", "", "count"), columns[0]], counts, "--all lists them."),
    ]
    report = Report(
        title=f"{counted(len(problems), 'breaking change')}, {len(found) - len(problems):,} other",
        summary=summary + timing_lines,
        tables=[table for table in tables if table.rows],
        notes=[ACCEPT_HINT] if problems else [],
    )
    figures = {
        "passed": not problems,
        "model": settings.model,
        "weight": weight,
        "first_token": timing,
        "changes": rows,
    }
    return Outcome(report, figures, problems, failed=bool(problems))


def _weight(old: list[Tool], new: list[Tool], rendering: Rendering) -> Json:
    before, after = ({tool.name: tool for tool in tools if not tool.deferred} for tools in (old, new))
    totals = rendering.total(old), rendering.total(new)
    described = [
        sum(rendering.text(t.description) for t in side.values() if not t.built_in) for side in (before, after)
    ]
    moved = sum(_moved(before[name], tool, rendering) for name, tool in after.items() if name in before)
    descriptions = described[1] - described[0] + moved
    return {
        "old_tokens": totals[0],
        "new_tokens": totals[1],
        "tokens": totals[1] - totals[0],
        "description_tokens": descriptions,
        "schema_tokens": totals[1] - totals[0] - descriptions,
        "moved_tokens": moved,
        "calibrated": rendering.calibrated,
    }


def _moved(old: Tool, new: Tool, rendering: Rendering) -> int:
    """The sentences that left a tool's description and turned up in its parameters."""
    if old.description == new.description:
        return 0
    was, now = (plain(" ".join(parameter_descriptions(tool))) for tool in (old, new))
    kept = set(map(plain, sentences(new.description)))
    left = [sentence for sentence in sentences(old.description) if plain(sentence) not in kept]
    return sum(rendering.text(sentence) for sentence in left if plain(sentence) in now and plain(sentence) not in was)
