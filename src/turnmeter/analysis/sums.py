"""Sums of calls as columns and as words, with their lower bounds."""

from turnmeter.analysis.summary import Summary, added
from turnmeter.report import Column, Row, Table, figure

INPUT_PARTS = {
    "catalog_tokens": "catalog",
    "system_tokens": "system",
    "history_tokens": "history",
    "tool_result_tokens": "tool results",
    "agent_message_tokens": "other agents",
    "new_input_tokens": "new input",
    "media_tokens": "media",
}

CALLS = Column("calls", "calls", "count")
INPUT = Column("input_tokens", "in", "count", at_least="usage_missing")
CACHED = Column("cache_read_tokens", "cached", "count", absent="input_known")
OUTPUT = Column("output_tokens", "out", "count", at_least="usage_missing")
COST = Column("cost_usd", "cost", "usd", at_least="cost_missing")
PREVIEW = 12


def total(column: str, missing: str) -> str:
    """A sum in SQL. With nothing to add it is zero, or unknown if something is missing."""
    return f"CASE WHEN bool_or({missing}) THEN nullif(sum({column}), 0) ELSE coalesce(sum({column}), 0) END"


def headline(totals: Row, extent: Column) -> Table:
    columns = [COST, extent, CALLS, Column("repeats", "repeats", "count")]
    columns += [Column(each.key, f"tokens {each.label}", "count", each.at_least) for each in (INPUT, OUTPUT)]
    return Table("headline", "Totals", columns, [totals])


def any_answered(summary: Summary) -> bool:
    """A run with a bad key spends nothing, so it would keep to any budget and pass for a saving."""
    return summary.any(lambda call: not call.embedding and call.outcome != "error")


def input_split(summary: Summary) -> list[Row]:
    """The input by line item, largest first. The items add up to the provider's count."""
    calls = [group for group in summary.calls if not group.embedding]
    row = {part: added(calls, part) for part in INPUT_PARTS} | {"whole": added(calls, "input_tokens")}
    tokens = {label: int(row[part]) for part, label in INPUT_PARTS.items() if row[part]}
    if not tokens or not row["whole"]:
        return []
    tokens["not split"] = row["whole"] - sum(tokens.values())
    largest = sorted(tokens.items(), key=lambda item: -item[1])
    return [{"part": label, "tokens": count, "share": count / row["whole"]} for label, count in largest if count]


def cost_text(row: Row) -> str:
    return "cost unknown" if row["cost_usd"] is None else figure(row["cost_usd"], "usd", at_least=row["cost_missing"])


def tokens_text(row: Row) -> str:
    if row["input_tokens"] is None and row["output_tokens"] is None:
        return "tokens unknown"
    input, output = (figure(row[key], at_least=row["usage_missing"]) for key in ("input_tokens", "output_tokens"))
    return f"{input} tokens in, {output} out"
