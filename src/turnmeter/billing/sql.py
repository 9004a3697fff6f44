"""`billing.bill` for many calls at once: a table of rates, and the queries that apply the rules to it.

`calls` is a table's name, or a query in brackets, with the fields of a call and `started_s`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import astuple, fields

from turnmeter.billing import rules
from turnmeter.billing.translation import literal, translate
from turnmeter.prices import Band, PriceList, Rate
from turnmeter.prices.rates import DAY, RATE_NAMES

_KEY = ("host", "model", "tier", "region")
_COLUMNS = {
    **dict.fromkeys(_KEY, "VARCHAR"),
    **{name: "BIGINT" if name.endswith("tokens") else "DOUBLE" for name in Band._fields[:-1]},
    **{f.name: "DOUBLE" if f.name in RATE_NAMES else "BOOLEAN" if f.type is bool else "VARCHAR" for f in fields(Rate)},
}
NO_PART_COSTS = (
    "SELECT '' AS event_id, CAST(NULL AS DOUBLE) AS cost_usd, '' AS basis, '' AS unpriced_model, '' AS item WHERE false"
)
_CALL, _USAGE, _RATE = "billed", "billed.usage", "rates"


def billed_models(calls: str) -> str:
    """What needs a rate, and whether it was billed in parts."""
    key = ", ".join(f"{value} AS {name}" for name, value in _key().items())
    rows = f"SELECT {key}, started_s, {_USAGE}.input_tokens AS input_tokens"
    return f"""
        SELECT
            {", ".join(_KEY)}, min(started_s) AS earliest_s, max(started_s) AS latest_s,
            coalesce(max(input_tokens), 0) AS most_input_tokens, bool_or(is_part) AS in_parts
        FROM (
            {rows}, false AS is_part FROM {calls} AS billed UNION ALL {rows}, true FROM ({_parts(calls)}) AS billed
        ) AS keyed
        GROUP BY {", ".join(_KEY)}
    """


def rates(models: Iterable[Mapping[str, Any]]) -> str:
    """The table `rates`, for the rows of `billed_models`. Names are matched in Python, once for each model."""
    typed = ", ".join(f'CAST(NULL AS {kind}) AS "{name}"' for name, kind in _COLUMNS.items())
    values = ", ".join(f"({', '.join(map(literal, row))})" for row in _rate_rows(models))
    return f"SELECT {typed} WHERE false" + (f" UNION ALL VALUES {values}" if values else "")


def priced(calls: str) -> str:
    """The calls with their bills. It reads `rates` and `part_costs`."""
    missing = "billed.usage_missing"
    estimates = [
        translate(rule, _CALL, _USAGE, missing)
        for rule in (rules.estimated_input_tokens, rules.estimated_output_tokens)
    ]
    by_rate = "billed.reported_cost_usd IS NULL"
    whole = f"CASE WHEN {by_rate} AND parts.event_id IS NULL AND {translate(rules.is_priced, _USAGE, _RATE)} THEN 1 END"
    model = f"CASE WHEN parts.event_id IS NULL THEN {_unpriced_model(missing)} ELSE parts.unpriced_model END"
    unlisted = translate(rules.unlisted_item, _USAGE, _RATE)
    item = f"coalesce(billed.unpriced_item, CASE WHEN parts.event_id IS NULL THEN {unlisted} ELSE parts.item END)"
    return f"""
        SELECT * EXCLUDE (input_usd, settled_usd), coalesce(settled_usd, input_usd + output_usd + fees_usd) AS cost_usd
        FROM (
            SELECT
                billed.* REPLACE (CASE WHEN {by_rate} THEN {item} END AS unpriced_item),
                {translate(rules.input_usd, _USAGE, _RATE)} * {whole} AS input_usd,
                {translate(rules.output_usd, _USAGE, _RATE)} * {whole} AS output_usd,
                {translate(rules.fees_usd, _USAGE, _RATE)} * {whole} AS fees_usd,
                coalesce(billed.reported_cost_usd, parts.cost_usd) AS settled_usd,
                CASE WHEN {by_rate} THEN coalesce(parts.basis, rates.basis) ELSE 'reported' END AS price_basis,
                CASE WHEN {by_rate} THEN {model} END AS unpriced_model,
                {translate(rules.cost_missing, _CALL, _RATE, missing, model, item)} AS cost_missing,
                {translate(rules.input_chars, _CALL)} AS input_chars,
                {estimates[0]} AS estimated_input_tokens,
                {estimates[1]} AS estimated_output_tokens,
                CASE WHEN {missing} AND {by_rate} THEN {translate(rules.estimated_usd, *estimates, _RATE)} END
                    AS estimated_cost_usd,
                rates.input AS input_price, rates.output AS output_price, rates.cache_read AS read_price,
                rates.cache_write AS write_price, rates.cache_write_1h AS write_1h_price,
                rates.from_input_tokens AS band_from_tokens, rates.to_input_tokens AS band_to_tokens
            FROM ({_with_usage_missing(calls)}) AS billed {_join_rates()}
            LEFT JOIN part_costs AS parts ON parts.event_id = billed.event_id
        ) AS rated
    """


def _with_usage_missing(calls: str) -> str:
    return f"SELECT *, {translate(rules.usage_missing, _CALL, _USAGE)} AS usage_missing FROM {calls} AS billed"


def _parts(calls: str) -> str:
    """A row for each part of the calls that were billed in parts."""
    shared = "event_id, started_s, api, host, service_tier, region, usage_missing"
    return f"""
        SELECT {shared}, coalesce(part.model, model) AS model, part AS usage
        FROM (
            SELECT {shared}, model, unnest(usage_by_model) AS part FROM ({_with_usage_missing(calls)}) AS whole
            WHERE len(usage_by_model) > 0
        ) AS unnested
    """


def part_costs(calls: str) -> str:
    """The table `part_costs`. It is slow to plan and seldom has a row, so `NO_PART_COSTS` may stand in."""
    usd = " + ".join(translate(rule, _USAGE, _RATE) for rule in (rules.input_usd, rules.output_usd, rules.fees_usd))
    return f"""
        SELECT
            event_id,
            sum(({usd}) * CASE WHEN {translate(rules.is_priced, _USAGE, _RATE)} THEN 1 END) AS cost_usd,
            min(rates.basis) AS basis,
            min({_unpriced_model("billed.usage_missing")}) AS unpriced_model,
            min({translate(rules.unlisted_item, _USAGE, _RATE)}) AS item
        FROM ({_parts(calls)}) AS billed {_join_rates()}
        GROUP BY event_id
    """


def _unpriced_model(missing: str) -> str:
    return f"CASE WHEN {translate(rules.is_unpriced, _USAGE, _RATE, missing)} THEN coalesce(billed.model, '') END"


def _key() -> dict[str, str]:
    values = {name: f"billed.{name}" for name in _KEY} | {"tier": translate(rules.tier, _CALL)}
    return {name: f"coalesce({value}, '')" for name, value in values.items()}


def _join_rates() -> str:
    """`Band.holds`. Inside a CASE, the ranges are tested after a hash join on the key."""
    return f"""
        LEFT JOIN rates ON {" AND ".join(f"rates.{name} = {value}" for name, value in _key().items())}
            AND CASE WHEN rates.from_s <= billed.started_s AND billed.started_s < rates.to_s
                AND coalesce({_USAGE}.input_tokens, 0) BETWEEN rates.from_input_tokens AND rates.to_input_tokens - 1
            THEN CAST(floor(billed.started_s) AS BIGINT) % {DAY}
                BETWEEN rates.from_time_of_day_s AND rates.to_time_of_day_s - 1
            END
    """


def _rate_rows(models: Iterable[Mapping[str, Any]]) -> Iterator[tuple[object, ...]]:
    """Only the bands that some call could fall in."""
    prices = PriceList.from_settings()
    for billed in models:
        key = [billed[name] for name in _KEY]
        for band in prices.bands(*(name or None for name in key)):
            in_period = band.from_s <= billed["latest_s"] and billed["earliest_s"] < band.to_s
            if in_period and band.from_input_tokens <= billed["most_input_tokens"]:
                yield (*key, *band[:-1], *astuple(band.rate))
