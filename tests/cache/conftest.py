from pathlib import Path

import pytest
from support.cache import CACHE_PRICES

from turnmeter import prices


@pytest.fixture(autouse=True)
def cache_prices(data_dir):
    Path("turnmeter.toml").write_text(CACHE_PRICES)
    prices.configured.cache_clear()
    yield
    prices.configured.cache_clear()
