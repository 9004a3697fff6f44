import os
from pathlib import Path

import pytest
from hypothesis import settings
from support.provider import Provider, events

import turnmeter
from turnmeter import prices

# Tests reach no outside host.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    FASTMCP_CHECK_FOR_UPDATES="off",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_TELEMETRY="False",
    NO_GCE_CHECK="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """Each test works in an empty folder with a data directory of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / ".turnmeter"))
    prices.configured.cache_clear()
    return tmp_path / ".turnmeter"


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


class Recorded:
    def __init__(self, directory):
        self.directory = directory
        self.expects_losses = False

    def __call__(self, kind="call"):
        return events(self.directory, kind)

    def column(self, field, kind="call"):
        return [event.get(field) for event in self(kind)]

    def turns(self):
        """The causes of each turn's calls."""
        grouped = {}
        for call in self():
            grouped.setdefault(call.get("turn_id"), []).append(call.get("cause"))
        return list(grouped.values())


@pytest.fixture
def recorded(data_dir, caplog):
    """Records in this process. An error that the recorder swallowed fails the test."""
    turnmeter.install()
    yield (result := Recorded(data_dir))
    turnmeter.uninstall()
    assert result.expects_losses or not [gap for gap in result("gap") if gap["kind"] == "lost"], caplog.get_records(
        "call"
    )
    assert result.expects_losses or not [
        each for each in caplog.get_records("call") if "be hooked" in each.getMessage()
    ]


@pytest.fixture(name="settings")
def _settings(request):
    """Write the settings, and then record under them."""

    def start(text):
        Path("turnmeter.toml").write_text(text)
        return request.getfixturevalue("recorded")

    return start
