"""`catalog weigh`: what a catalog costs on every call, and its diet."""

from textwrap import shorten

import msgspec

from turnmeter.catalog.documents import Json, compact, decode, read_bytes
from turnmeter.catalog.ledger import read_ledger
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.outcome import Outcome
from turnmeter.catalog.prose import Protection, texts
from turnmeter.catalog.settings import Settings, home
from turnmeter.catalog.weight.diet import Saving, diet
from turnmeter.catalog.weight.exact import exact_tokens
from turnmeter.catalog.weight.latency import latency
from turnmeter.catalog.weight.rendering import Rendering, rendering_for
from turnmeter.catalog.weight.tokenizer import count
from turnmeter.report import Column, Finding, Report, Table, counted, figure

_FINDINGS = 5
_ADVICE = {
    "unused-defs": ("Unused $defs", "Give each tool only the definitions that it refers to."),
    "repeated-schema": ("Repeated schema", "Merge the tools that share it, or defer the ones that are rarely called."),
    "repeated-text": ("Repeated text", "Say it once, in the system prompt or in one tool."),
    "repeats-prompt": ("Text that the system prompt already has", "Keep it in one of the two places."),
    "enum-in-description": (
        "An enum spelled out again",
        "Drop the list from the description; the model sees the enum.",
    ),
}
_COLUMNS = [
    Column("name", "tool"),
    Column("tokens", "tokens", "count"),
    Column("share", "share", "share"),
    Column("description_tokens", "descriptions", "count"),
    Column("schema_tokens", "schema", "count"),
]


def weigh(catalog: ToolCatalog, settings: Settings, *, exact: bool = False, top: int | None = None) -> Outcome:
    """`top` cuts the report's lists short; the figures always hold everything."""
    rendering = rendering_for(settings.model, catalog.tools)
    loaded = [tool for tool in catalog.tools if not tool.deferred]
    estimate = rendering.total(loaded)
    tokens = exact_tokens(loaded, rendering) if exact else estimate
    rows = _rows(loaded, rendering, estimate)
    deferred = _rows([tool for tool in catalog.tools if tool.deferred], rendering, 0)
    built_in = [tool.name for tool in loaded if tool.built_in]
    prompt = catalog.prompt
    if settings.prompt:
        prompt = decode(read_bytes(home() / settings.prompt), settings.prompt)
    savings = diet(loaded, rendering, Protection(settings.protect), prompt)
    timing, timing_lines = latency(tokens, settings.model, read_ledger(), settings.latency_budget_ms)

    def total(key: str, among: list[Json] = rows) -> int:
        return sum(row[key] or 0 for row in among)

    seen, listed = total("model_json_tokens"), total("listed_json_tokens")
    saved, saved_json = sum(s.tokens for s in savings), sum(s.json_tokens for s in savings)
    figures = {
        "tokens": tokens,
        "model": settings.model,
        "method": "exact" if exact else "estimate",
        "calibrated": rendering.calibrated,
        "lower_bound": bool(built_in) and not exact,
        "estimated_tokens": estimate,
        "overhead_tokens": estimate - total("tokens"),
        **{
            key: total(key)
            for key in ("description_tokens", "schema_tokens", "model_json_tokens", "listed_json_tokens")
        },
        "deferred_tokens": total("tokens", deferred),
        "diet_tokens": saved,
        "diet_json_tokens": saved_json,
        "first_token": timing,
        "tools": rows,
        "deferred_tools": deferred,
        "diet": msgspec.to_builtins(savings),
    }
    summary = [
        f"Estimated split: descriptions {total('description_tokens'):,}, schemas {total('schema_tokens'):,}, "
        f"provider's framing {figures['overhead_tokens']:,}.",
        f"As JSON: {seen:,} tokens can reach the model, of {listed:,} that the source lists.",
        *timing_lines,
    ]
    if savings:
        summary.append(
            f"The diet saves up to {saved:,} tokens. As JSON that is {saved_json:,}: "
            f"{figure(saved_json / seen, 'share')} of what can reach the model, "
            f"{figure(saved_json / listed, 'share')} of what the source lists."
        )
    tables = [Table("tools", "Tools, estimated", _COLUMNS, rows[:top], _more(len(rows), top, "tool"))]
    if deferred:
        title = f"Deferred: {total('tokens', deferred):,} tokens, paid only once a search loads them"
        columns = [column for column in _COLUMNS if column.key != "share"]
        tables.append(Table("deferred", title, columns, deferred[:top], _more(len(deferred), top, "tool")))
    shown = top and min(top, _FINDINGS)
    notes = [note] if (note := _more(len(savings), shown, "saving")) else []
    if built_in:
        notes.append(f"The provider defines these, so their weight is unknown offline: {', '.join(built_in)}.")
    how = f"counted by the provider for {settings.model}" if exact else rendering.label
    amount = figure(tokens, at_least=bool(figures["lower_bound"]))
    report = Report(
        title=f"{counted(len(loaded), 'tool')}: {amount} tokens on every call ({how})",
        summary=summary,
        findings=[_finding(saving) for saving in savings[:shown]],
        tables=tables,
        notes=notes,
    )
    return Outcome(report, figures)


def _rows(tools: list[Tool], rendering: Rendering, total: int) -> list[Json]:
    rows: list[Json] = []
    for tool in tools:
        tokens = rendering.tool(tool)
        described = min(tokens, sum(map(rendering.text, texts(tool))))
        weights = {
            "tokens": tokens,
            "share": tokens / total if total else None,
            "description_tokens": described,
            "schema_tokens": tokens - described,
            "model_json_tokens": count(compact(tool.seen)),
        }
        known = dict.fromkeys(weights) if tool.built_in else weights
        rows.append({"name": tool.name, **known, "listed_json_tokens": count(compact(tool.listed))})
    return sorted(rows, key=lambda row: -(row["tokens"] or 0))


def _more(total: int, shown: int | None, noun: str) -> str | None:
    return f"--all shows {counted(total - shown, 'more ' + noun)}." if shown and total > shown else None


def _finding(saving: Saving) -> Finding:
    title, fix = _ADVICE[saving.rule]
    what = shorten(saving.what[:1000], 160, placeholder="...")
    what = what[0].upper() + what[1:] if saving.rule in ("unused-defs", "repeated-schema") else f'"{what}"'
    others = f" and {len(saving.tools) - 3} more" if len(saving.tools) > 3 else ""
    return Finding(
        rule=saving.rule,
        title=f"{title}: {saving.tokens:,} tokens ({saving.json_tokens:,} as JSON)",
        evidence=f"{what}. In {', '.join(saving.tools[:3])}{others}.",
        fix=fix,
    )
