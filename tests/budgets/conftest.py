import pytest
from support.redis_server import RedisServer


@pytest.fixture
def redis_server(tmp_path, monkeypatch):
    with RedisServer(tmp_path) as server:
        monkeypatch.setenv("TURNMETER_BUDGET_STORE", server.url)
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def each_store(request):
    """The server, or None for SQLite."""
    return request.getfixturevalue("redis_server") if request.param == "redis" else None
