"""`pytest --quick`: a test is skipped if it is marked slow, imports an SDK or a browser, or starts a process."""

import sys

import pytest

SLOW_IMPORTS = {
    *("openai", "anthropic", "boto3", "google.genai", "litellm", "ollama", "mcp", "fastmcp"),
    *("langchain_core", "agents", "pydantic_ai", "instructor", "dspy", "smolagents", "llama_index"),
    *("playwright", "chdb"),
}
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"}


class SlowImports:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in SLOW_IMPORTS:
            pytest.skip(f"imports {name}", allow_module_level=True)


def skip_processes(event, arguments):
    if event in PROCESS_EVENTS:
        pytest.skip("starts a process", allow_module_level=True)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__)


def pytest_runtest_setup(item):
    if item.config.option.quick and item.get_closest_marker("slow"):
        pytest.skip("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    is_worker = hasattr(session.config, "workerinput") or not session.config.getoption("numprocesses", None)
    if session.config.option.quick and is_worker:
        sys.meta_path.insert(0, SlowImports)
        sys.addaudithook(skip_processes)
