"""Why the bill changed between two selections, whose part changed most, and since when."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from math import isclose, log

from turnmeter.report import Column, Row, Table, figure
from turnmeter.store import Store
from turnmeter.store.filter import label
from turnmeter.store.sql import literal

_CAUSES = {
    "volume": "the number of calls",
    "model": "the models' prices",
    "cache": "the share of the input that was cached",
    "context": "the input of each call",
    "output": "the output of each call",
    "other": "fees, and calls with no rates",
}
_HOUR, _DAY = 3600, 86_400
_MOST_LABELS = 16
# Where a provider reports one cost, the output is taken at its listed rate and the rest is input.
_SUMS = """
    SELECT
        agent, count(*) AS calls, coalesce(sum(cost_usd), 0) AS cost_usd,
        coalesce(sum(CASE WHEN rated THEN input_tokens END), 0) AS input_tokens,
        coalesce(sum(CASE WHEN rated THEN output_tokens END), 0) AS output_tokens,
        coalesce(sum(CASE WHEN rated THEN input_tokens * input_price / 1e6 END), 0) AS uncached_usd,
        coalesce(sum(CASE WHEN rated THEN cost_usd - written_usd - coalesce(fees_usd, 0) END), 0) AS paid_usd,
        coalesce(sum(CASE WHEN rated THEN written_usd END), 0) AS output_usd
    FROM (
        SELECT
            *, cost_usd IS NOT NULL AND input_price IS NOT NULL AS rated,
            coalesce(output_usd, output_tokens * output_price / 1e6, 0) AS written_usd
        FROM selected_calls
    ) AS calls
    GROUP BY agent
"""


def change_usd(earlier: Store, later: Store) -> dict[str, float]:
    """The parts sum to the later cost less the earlier. Each agent is split apart, so a change of mix is volume."""
    old, new = ({row["agent"]: row for row in side.query(_SUMS)} for side in (earlier, later))
    parts = dict.fromkeys(_CAUSES, 0.0)
    for agent in old.keys() | new.keys():
        if agent in old and agent in new:
            for before, after in zip(_factors(old[agent]), _factors(new[agent]), strict=True):
                for cause, usd in _split(before, after):
                    parts[cause] += usd
        else:
            parts["volume"] += new[agent]["cost_usd"] if agent in new else -old[agent]["cost_usd"]
    return {cause: round(usd, 9) + 0.0 for cause, usd in parts.items()}


def _factors(sums: Row) -> Iterator[tuple[float, dict[str, float]]]:
    """The input's cost, the output's and the rest, each with the factors whose product it is."""
    calls, read, wrote = sums["calls"], float(sums["input_tokens"]), float(sums["output_tokens"])
    paid, uncached, output_usd = sums["paid_usd"], sums["uncached_usd"], sums["output_usd"]
    rest = round(sums["cost_usd"] - paid - output_usd, 12)
    price, cache = uncached / (read or 1), paid / (uncached or 1)
    yield paid, {"volume": calls, "context": read / calls, "model": price, "cache": cache}
    yield output_usd, {"volume": calls, "output": wrote / calls, "model": output_usd / (wrote or 1)}
    yield rest, {"volume": calls, "other": rest / calls}


def _split(before: tuple[float, dict[str, float]], after: tuple[float, dict[str, float]]) -> list[tuple[str, float]]:
    """By the logarithmic mean Divisia index, which leaves no remainder and depends on no order of the factors."""
    (old_usd, old), (new_usd, new) = before, after
    if nothing := [cause for cause in old if min(old[cause], new[cause]) <= 0]:
        return [(nothing[0], new_usd - old_usd)]
    mean = old_usd if isclose(old_usd, new_usd) else (new_usd - old_usd) / log(new_usd / old_usd)
    return [(cause, mean * log(new[cause] / old[cause])) for cause in old]


def table(earlier: Store, later: Store, parts: dict[str, float]) -> Table:
    rows: list[Row] = [
        {"cause": cause, "change_usd": usd, "change_text": signed_usd(usd), "meaning": _CAUSES[cause]}
        for cause, usd in sorted(parts.items(), key=lambda part: -abs(part[1]))
        if usd
    ]
    note = None
    if mover := _mover(earlier, later, sum(parts.values())):
        key, value, usd = mover
        note = f"{'Agent ' + value if key is None else f'{key}={value}'} moved most: {signed_usd(usd)}."
    if rows and (began := _beginning(earlier, later, mover, per_call=rows[0]["cause"] != "volume")):
        note = f"{note or ''} The change began around {began} UTC.".strip()
    columns = [Column("cause", "cause"), Column("change_text", "change"), Column("meaning", "of")]
    return Table("change", f"The bill changed by {signed_usd(sum(parts.values()))}", columns, rows, note)


def signed_usd(usd: float) -> str:
    return ("-" if usd < 0 else "+") + figure(abs(usd), "usd")


def _column(key: str | None) -> str:
    return "agent" if key is None else label(key)


def _mover(earlier: Store, later: Store, total_usd: float) -> tuple[str | None, str, float] | None:
    """The agent, or a label's key and value, that moved furthest the way the bill did."""
    keys = later.query("SELECT DISTINCT unnest(map_keys(labels)) AS key FROM selected_turns")
    others = sorted({row["key"] for row in keys} - earlier.filter.labels.keys() - later.filter.labels.keys())
    found = []
    for key in (None, *others[:_MOST_LABELS]):
        costs = f"SELECT {_column(key)} AS value, coalesce(sum(cost_usd), 0) AS usd FROM selected_calls GROUP BY 1"
        old, new = ({row["value"]: row["usd"] for row in side.query(costs)} for side in (earlier, later))
        values = old.keys() | new.keys()
        # One value is only the whole bill again, and where all are new, as sessions are, none has moved.
        if len(values) > 1 and old.keys() & new.keys():
            found += [(key, value, new.get(value, 0) - old.get(value, 0)) for value in sorted(values - {None})]
    return max((each for each in found if each[2] * total_usd > 0), key=lambda each: abs(each[2]), default=None)


def _beginning(earlier: Store, later: Store, mover: tuple[str | None, str, float] | None, per_call: bool) -> str | None:
    """Between two periods, the hour or day that best parts the time into a level before it and another after."""
    since, until = earlier.filter.since, later.filter.until
    if since is None or until is None or (earlier.filter.until or until) > (later.filter.since or since):
        return None
    step = _HOUR if until - since <= 3 * _DAY else _DAY
    whose = f"{_column(mover[0])} = {literal(mover[1])}" if mover else "true"
    rows = later.where(replace(later.filter, since=since)).query(f"""
        SELECT floor(started_s / {step}) * {step} AS start_s, count(*) AS calls, coalesce(sum(cost_usd), 0) AS usd
        FROM selected_calls WHERE {whose} GROUP BY 1 ORDER BY 1
    """)
    if not rows:
        return None
    spent = [0.0, *accumulate(row["usd"] for row in rows)]
    # How much lies before each bucket and in all: of calls, or of time, in which an idle bucket counts too.
    sizes = [0, *accumulate(row["calls"] for row in rows)] if per_call else [row["start_s"] - since for row in rows]
    whole = sizes[-1] if per_call else until - since

    def contrast(at: int) -> float:
        share = sizes[at] / whole
        return float(abs(spent[at] - share * spent[-1]) / (share * (1 - share)) ** 0.5) if 0 < share < 1 else 0

    best = max(range(len(rows)), key=contrast)
    moment = datetime.fromtimestamp(rows[best]["start_s"], UTC)
    return f"{moment:%Y-%m-%d %H:00}"[: None if step == _HOUR else 10] if contrast(best) else None
