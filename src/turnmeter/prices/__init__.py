"""A model's rates: the user's own over the public lists, by date, tier, region and request size."""

from functools import cache

from xxhash import xxh3_64_hexdigest

from turnmeter import settings
from turnmeter.prices.overrides import Override
from turnmeter.prices.rates import Rate
from turnmeter.prices.schedule import Band, PriceList

__all__ = ["Band", "PriceList", "Rate", "configured", "version"]

configured = cache(PriceList.from_settings)  # settings are read once


def version() -> str:
    """It changes when any rate may have, except by a new release of turnmeter."""
    from turnmeter.prices import updates

    return xxh3_64_hexdigest(repr((updates.stamp(), settings.section("prices", list[Override], []))).encode())
