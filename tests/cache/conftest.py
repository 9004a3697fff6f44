from pathlib import Path

import pytest
from support.cache import CACHE_PRICES


@pytest.fixture(autouse=True)
def cache_prices(data_dir):
    Path("turnmeter.toml").write_text(CACHE_PRICES)
