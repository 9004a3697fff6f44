"""The rates that models get today, as a report."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from turnmeter.prices import supplement, updates
from turnmeter.prices.rates import DAY, RATE_NAMES, WIDER_KINDS
from turnmeter.prices.schedule import NO_END, Band, PriceList
from turnmeter.report import Column, Report, Row, Table, listed

Key = tuple[str | None, str | None, str | None, str | None]  # host, model, tier and region

_SHOWN = {"input": "in", "output": "out", "cache_read": "cached", "cache_write": "written"}
_COLUMNS = [Column("model", "model"), *(Column(f"{name}_text", label) for name, label in _SHOWN.items())]
_UNITS = {
    **dict.fromkeys(("requests", "web_searches", "file_searches", "search_units"), " a thousand"),
    "characters": " a million",
    "audio_hours": " each",
}


def listing(keys: Iterable[Key]) -> Report:
    prices = PriceList.from_settings()
    rows = [row for key in keys for row in _rows(key, _in_force(prices.bands(*key), time.time()))]
    notes = [f"The lists are {updates.current().source} and {supplement.table().source}."]
    if unpriced := [row["model"] for row in rows if row["basis"] is None]:
        notes.append(f"Unpriced: {listed(unpriced)}. Run `turnmeter prices update`, or add rates under [[prices]].")
    if not rows:
        notes.append("No call is recorded yet. Name a model to see its rates: turnmeter prices gpt-4o")
    table = Table("prices", "", _COLUMNS, rows, aside="remarks")
    return Report(title="Dollars per million tokens", tables=[table] if rows else [], notes=notes)


def _in_force(bands: tuple[Band, ...], now: float) -> list[Band]:
    """Bands are cut wherever any rate might change. This joins them again where none does."""
    current = [band for band in bands if band.from_s <= now < band.to_s]
    for earlier in bands:  # newest first
        current = [
            band._replace(from_s=earlier.from_s) if earlier.to_s == band.from_s and earlier[2:] == band[2:] else band
            for band in current
        ]
    spans_all = sum(band.to_time_of_day_s - band.from_time_of_day_s for band in current if not band.from_input_tokens)
    if spans_all == DAY and len({band.rate for band in current}) == 1:
        return [Band(max(band.from_s for band in current), NO_END, 0, DAY, 0, NO_END, current[0].rate)]
    return current


def _rows(key: Key, bands: list[Band]) -> Iterator[Row]:
    host, model, tier, region = key
    named = {"model": model, "host": host, "service_tier": tier, "region": region}
    where = [f"at {host}" * bool(host), f"{tier} tier" * bool(tier), f"kept to {region}" * bool(region)]
    if not bands:
        yield {**named, "basis": None, "remarks": list(filter(None, where))}
    for band in reversed(bands):
        rate = band.rate
        rates = {name: None if (usd := getattr(rate, name)) is None else round(usd, 9) for name in RATE_NAMES}
        since = datetime.fromtimestamp(band.from_s, UTC).date().isoformat() if band.from_s else None
        others = [
            f"{name} {_dollars(usd)}{_UNITS.get(name, '')}"
            for name, usd in rates.items()
            if usd and name not in _SHOWN and usd != rates.get(WIDER_KINDS.get(name, ""))
        ]
        remarks = [
            ", ".join(filter(None, [*where, *_conditions(band)])),
            ", ".join(others),
            f"{rate.source}" + f"; in force since {since}" * bool(since),
            "the list price of the model's maker" * (rate.basis == "maker"),
            f"a lower bound: no list has its {rate.stands_in_for}".replace("_", " ") * bool(rate.stands_in_for),
        ]
        yield {
            **named,
            **rates,
            **{f"{name}_text": _dollars(getattr(rate, name)) if rate.by_token else "-" for name in _SHOWN},
            "basis": rate.basis,
            "source": rate.source,
            "since": since,
            "above_input_tokens": band.from_input_tokens - 1 if band.from_input_tokens else None,
            "remarks": list(filter(None, remarks)),
        }


def _conditions(band: Band) -> Iterator[str]:
    if band.from_input_tokens:
        yield f"over {band.from_input_tokens - 1:,} tokens in"
    if band.to_input_tokens < NO_END:
        yield f"up to {band.to_input_tokens - 1:,} tokens in"
    if band.to_time_of_day_s - band.from_time_of_day_s < DAY:
        start, end = (f"{s // 3600:02}:{s // 60 % 60:02}" for s in (band.from_time_of_day_s, band.to_time_of_day_s))
        yield f"from {start} to {end} UTC"


def _dollars(usd: float) -> str:
    return f"${usd:.6g}"
