"""One file for each library, with all that is known of it as its `LIBRARY`. None is loaded before it is needed."""

from functools import cache
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.libraries import Library

_SAME_NAME = (
    *("aiohttp", "httpx", "urllib3", "websockets", "grpc"),
    *("anthropic", "botocore", "groq", "litellm", "openai", "tenacity"),
    *("agent_framework", "agno", "aider", "crewai", "dspy", "haystack", "instructor", "langgraph", "minisweagent"),
    *("livekit", "mcp", "pipecat", "pydantic_ai", "smolagents", "strands"),
    *("anyio", "celery", "django", "flask", "gevent", "prompt_toolkit", "starlette", "temporalio", "uvicorn"),
)
# The package whose import is awaited, and its file here.
FILES = {name: name for name in _SAME_NAME} | {
    "agents": "openai_agents",
    "autogen_agentchat": "autogen",
    "fastmcp": "mcp",
    "google.adk": "google_adk",
    "google.genai": "google_genai",
    "httpx2": "httpx",
    "langchain": "langchain",
    "langchain_core": "langchain",
    "llama_index": "llama_index",
    "sse_starlette": "starlette",
    "vcr": "vcr",  # after the transports, which it refers to
    "werkzeug": "flask",
}
_SEEN_THROUGH_THE_PROXY = ("codex", "gemini_cli", "vercel_ai")


def load(file: str) -> "Library":
    library: Library = import_module(f"{__name__}.{file}").LIBRARY
    return library


@cache
def load_all() -> "list[Library]":
    """For those who read the calls of other processes."""
    return [load(file) for file in dict.fromkeys([*FILES.values(), *_SEEN_THROUGH_THE_PROXY])]
