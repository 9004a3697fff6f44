"""Prices in SQL: a table of rates for the models that were called, and the expressions that apply it."""

from collections.abc import Iterator

from msgspec.structs import astuple

from turnmeter.prices import Band, PriceList, Rate
from turnmeter.prices.rates import DAY, RATE_NAMES
from turnmeter.report import Row
from turnmeter.store.sql import Value, literal

_KEY = ("host", "model", "service_tier")
_COLUMNS = {
    **dict.fromkeys(_KEY, "VARCHAR"),
    **{name: "BIGINT" if name.endswith("tokens") else "DOUBLE" for name in Band._fields[:-1]},
    **{name: "DOUBLE" if name in RATE_NAMES else "VARCHAR" for name in Rate.__struct_fields__},
}

# Both are written for a relation `billed` that has the key columns, started_s and usage.
JOIN_RATES = f"""
LEFT JOIN rates
    ON {" AND ".join(f"rates.{name} = coalesce(billed.{name}, '')" for name in _KEY)}
    AND CASE WHEN rates.from_s <= billed.started_s AND billed.started_s < rates.to_s
        AND coalesce(billed.usage.input_tokens, 0) BETWEEN rates.from_input_tokens AND rates.to_input_tokens - 1
    THEN CAST(floor(billed.started_s) AS BIGINT) % {DAY} BETWEEN rates.from_time_of_day_s AND rates.to_time_of_day_s - 1
    END
"""


def _cost() -> str:
    """`Rate.cost_usd` in SQL."""

    def count(name: str) -> str:
        return f"CAST(coalesce(billed.usage.{name}, 0) AS DOUBLE)"

    input, output = count("input_tokens"), count("output_tokens")
    read = f"least({count('cache_read_tokens')}, {input})"
    write = f"least({count('cache_write_tokens')}, {input} - {read})"
    write_1h = f"least({count('cache_write_1h_tokens')}, {write})"
    audio_in = f"least({count('input_audio_tokens')}, {input} - {read} - {write})"
    audio_out = f"least({count('output_audio_tokens')}, {output})"
    return f"""((
        ({input} - {read} - {write} - {audio_in}) * rates.input
        + {read} * rates.cache_read
        + ({write} - {write_1h}) * rates.cache_write
        + {write_1h} * rates.cache_write_1h
        + {audio_in} * rates.input_audio
        + ({output} - {audio_out}) * rates.output
        + {audio_out} * rates.output_audio
    ) / 1e6 + ({count("web_searches")} * rates.web_searches + rates.requests) / 1e3)"""


COST = _cost()


def select_rates(billed_models: list[Row]) -> str:
    """Names are matched in Python, once per model. Only the bands that some call could fall in are kept."""
    typed = ", ".join(f'CAST(NULL AS {kind}) AS "{name}"' for name, kind in _COLUMNS.items())
    values = ", ".join(map(literal, _rows(billed_models)))
    return f"SELECT {typed} WHERE false" + (f" UNION ALL VALUES {values}" if values else "")


def _rows(billed_models: list[Row]) -> Iterator[tuple[Value, ...]]:
    prices = PriceList.from_settings()
    for billed in billed_models:
        key = [billed[name] for name in _KEY]
        for band in prices.bands(*(name or None for name in key)):
            in_period = band.from_s <= billed["latest_s"] and billed["earliest_s"] < band.to_s
            if in_period and band.from_input_tokens <= billed["most_input_tokens"]:
                yield (*key, *band[:-1], *astuple(band.rate))
