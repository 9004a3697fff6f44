import os

import pytest
from hypothesis import settings

# Tests reach no outside host.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    FASTMCP_CHECK_FOR_UPDATES="off",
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
    return tmp_path / ".turnmeter"
