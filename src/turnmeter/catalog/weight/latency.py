"""Turns tokens into first-token time, by the slope that was measured for that very model."""

from turnmeter.catalog.documents import Json
from turnmeter.catalog.ledger import Ledger


def latency(
    tokens: int, model: str, ledger: Ledger, budget_ms: int | None, sign: str = ""
) -> tuple[Json | None, list[str]]:
    """The estimate as figures and as sentences; nothing for a model that has no slope of its own."""
    measurement = ledger.slopes.get(model)
    if measurement is None:
        return None, []
    figures: Json = {"measured_on": measurement.date}
    lines = []
    for kind, slope in (("uncached", measurement.uncached), ("cached", measurement.cached)):
        if slope is None:
            continue
        if (slope.interval[0] if slope.interval else slope.ms) <= 0:
            figures[kind] = None
            lines.append(f"First token, {kind}: no delay could be told from noise on {measurement.date}.")
            continue
        thousands = tokens * measurement.scale / 1000
        ms = slope.ms * thousands
        interval = sorted(bound * thousands for bound in slope.interval) if slope.interval else None
        share = ms / budget_ms if budget_ms else None
        figures[kind] = {"ms": ms, "interval_ms": interval, "budget_share": share}
        spread = f"{interval[0]:,.0f} to {interval[1]:,.0f}" if interval else f"from {slope.samples} points"
        budget = f", {share:{sign}.0%} of the {budget_ms:,} ms budget" if share is not None else ""
        lines.append(
            f"First token, {kind}: an estimated {ms:{sign},.0f} ms ({spread}){budget}; slope of {measurement.date}."
        )
    return figures, lines
