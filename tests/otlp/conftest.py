import pytest
from support.provider import Provider
from support.spans import ACCEPTED


@pytest.fixture
def backend(monkeypatch):
    with Provider() as running:
        running.play(ACCEPTED)
        monkeypatch.setenv("TURNMETER_OTLP_ENDPOINT", running.url)
        yield running
