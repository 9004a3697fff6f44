from itertools import count

import clickhouse_connect
import pytest
from support.clickhouse import front


@pytest.fixture(scope="package")
def engine_path(tmp_path_factory):
    """A process can hold one embedded ClickHouse. This keeps it open."""
    path = tmp_path_factory.mktemp("clickhouse")
    with clickhouse_connect.get_client(interface="chdb", path=str(path)):
        yield path


@pytest.fixture(scope="package")
def databases():
    return (f"test_{number}" for number in count())


@pytest.fixture
def server(engine_path, databases):
    with front(engine_path, next(databases)) as running:
        yield running
