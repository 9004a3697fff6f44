"""LangGraph's retries. Its runs are LangChain's."""

from typing import Any

from turnmeter.hooks.libraries.retry_layers import before_backoff
from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder.libraries import Layer, Library


def _should_retry_on(original: Function) -> Function:
    def should_retry_on(*args: Any, **kwargs: Any) -> Any:
        if retries := original(*args, **kwargs):
            before_backoff()
        return retries

    return should_retry_on


_RETRY = "langgraph.pregel._retry"
LIBRARY = Library(
    tried="1.3",
    hooks={_RETRY: lambda retry: patch(retry, "_should_retry_on", _should_retry_on)},
    layers=(Layer("langgraph", "resend", "max_attempts in langgraph's RetryPolicy", (_RETRY,), precedence=5),),
)
