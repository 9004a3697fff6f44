"""Sums over the selected calls, with their lower bounds, and the columns that show them."""

from turnmeter.report import Column, Row, figure
from turnmeter.store import Store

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


_SUMS = f"""
    coalesce(sum(CASE WHEN NOT embedding THEN attempts END), 0) AS calls,
    coalesce(sum(CASE WHEN embedding THEN attempts END), 0) AS embeddings,
    coalesce(sum(CASE WHEN is_repeat THEN attempts END), 0) AS repeats,
    {total("input_tokens", "usage_missing")} AS input_tokens,
    {total("output_tokens", "usage_missing")} AS output_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    round({total("cost_usd", "cost_missing")}, 9) AS cost_usd,
    round(coalesce(sum(call_ms), 0) + coalesce(sum(backoff_ms), 0), 2) AS time_ms,
    round(coalesce(sum(backoff_ms), 0), 2) AS backoff_ms,
    coalesce(bool_or(usage_missing), false) AS usage_missing,
    coalesce(bool_or(cost_missing), false) AS cost_missing,
    NOT coalesce(bool_and(usage_missing), false) AS input_known,
    max(example_turn_id) AS example_turn_id
"""


def sums_by(store: Store, *keys: str, where: str = "true", by_key: bool = False) -> list[Row]:
    """One row for each value of the keys: the costliest first, or in the order of the keys."""
    named = ", ".join(keys)
    rows = store.query(f"SELECT {named}, {_SUMS} FROM call_groups WHERE {where} GROUP BY {named} ORDER BY {named}")
    return rows if by_key else sorted(rows, key=lambda row: (-(row["cost_usd"] or 0), -row["calls"]))


def sums(store: Store, where: str = "true") -> Row:
    [row] = store.query(f"SELECT {_SUMS} FROM call_groups WHERE {where}")
    return row


def any_answered(store: Store) -> bool:
    """A run with a bad key spends nothing, so it would keep to any budget and pass for a saving."""
    return store.any("call_events WHERE NOT embedding AND outcome <> 'error'")


def input_split(store: Store) -> list[Row]:
    """The input by line item, largest first. The items add up to the provider's count."""
    parts = ", ".join(f"sum({part}) AS {part}" for part in INPUT_PARTS)
    [row] = store.query(f"SELECT sum(input_tokens) AS whole, {parts} FROM call_groups WHERE NOT embedding")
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
