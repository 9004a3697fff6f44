import pytest

_OUTSIDE = "GITHUB_ACTIONS GITHUB_WORKSPACE TURNMETER_SETTINGS OPENAI_API_KEY ANTHROPIC_API_KEY ELEVENLABS_API_KEY"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    for name in _OUTSIDE.split():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
