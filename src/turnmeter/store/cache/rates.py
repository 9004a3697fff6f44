"""The rates of the models that were called. They are kept in the manifest, since the price list is slow to load."""

import json
import math
import threading
from collections.abc import Iterable

from xxhash import xxh3_64_hexdigest

from turnmeter import prices
from turnmeter.report import Row
from turnmeter.store import schema
from turnmeter.store.cache.files import Manifest
from turnmeter.store.scope import Scope

_ANY_CALL = {"earliest_s": 0, "latest_s": math.inf, "most_input_tokens": math.inf}
_adding = threading.Lock()


def reprice(manifest: Manifest) -> set[str]:
    """Take up the prices that hold now, and give the models whose rates they change."""
    before, version = manifest.models, prices.version()
    if version != manifest.prices:
        manifest.prices, manifest.models = version, {}
        _add(manifest, before)
    return {model for model, digest in before.items() if manifest.models[model] != digest}


def billed_calls(scope: Scope, manifest: Manifest) -> tuple[str, list[str]]:
    """A query for `loaded_calls` with their bills, and the models that it holds."""
    rows = scope.fetch(manifest.queries["models"]).rows
    in_parts, models = {row.pop("in_parts") for row in rows}, list(map(_key, rows))
    with _adding:
        if new := set(models) - manifest.models.keys():
            _add(manifest, new)
        queries = manifest.queries
    scope.define("rates", queries["rates"], materialised=True)
    scope.define("part_costs", queries["part_costs" if any(in_parts) else "no_part_costs"], materialised=True)
    return queries["billed"], models


def _add(manifest: Manifest, models: Iterable[str]) -> None:
    from turnmeter.billing import sql

    def select(keys: Iterable[str]) -> str:
        return sql.rates([json.loads(key) | _ANY_CALL for key in keys])

    manifest.models |= {model: xxh3_64_hexdigest(select([model]).encode()) for model in models}
    manifest.queries = {
        "models": sql.billed_models("loaded_calls"),
        "rates": select(sorted(manifest.models)),
        "part_costs": sql.part_costs("loaded_calls"),
        "no_part_costs": sql.NO_PART_COSTS,
        "billed": f"SELECT *, {schema.USAGE_COUNTS} FROM ({sql.priced('loaded_calls')}) AS billed",
    }


def _key(row: Row) -> str:
    return json.dumps({name: value for name, value in row.items() if name not in _ANY_CALL})
