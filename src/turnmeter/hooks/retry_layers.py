"""Keeps retry layers from sleeping on, wrapping or swallowing a refusal.

`BudgetExceeded` is an ordinary exception all the way up, so a program's own `except Exception` always sees it. Each
layer is touched at two points at most, and only on its failure path: where it wraps an error, and where it backs off.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.patches import around, before, patch
from turnmeter.recorder.scopes import refuse_retry, repeat_refusal

_LIBRARIES = ("openai", "anthropic", "groq", "botocore", "litellm", "langchain", "langgraph", "agents", "dspy")
_MAX_WRAPPINGS = 8


def _pass_on(error: BaseException | None) -> None:
    """Raise the refusal that a library has caught. One that the program is handling is none of its business."""
    for _ in range(_MAX_WRAPPINGS):
        if error is None:
            return
        if isinstance(error, BudgetExceeded) and error.__traceback__:
            catcher = str(error.__traceback__.tb_frame.f_globals.get("__name__"))
            if catcher.partition(".")[0] in _LIBRARIES:
                raise error from None
        error = error.__cause__ or error.__context__


def _before_wrapping(*args: Any, **kwargs: Any) -> None:
    _pass_on(sys.exception())


def _before_backoff(*args: Any, **kwargs: Any) -> None:
    _pass_on(sys.exception())
    refuse_retry()


def hook_sdk(base_client: ModuleType) -> None:
    before(base_client.APIConnectionError, "__init__", _before_wrapping)
    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        before(client, "_sleep_for_retry" if hasattr(client, "_sleep_for_retry") else "_retry_request", _before_backoff)


def hook_botocore(_: ModuleType) -> None:
    before(import_module("botocore.exceptions").HTTPClientError, "__init__", _before_wrapping)
    before(import_module("botocore.retries.standard").RetryPolicy, "compute_retry_delay", _before_backoff)
    before(import_module("botocore.retryhandler"), "delay_exponential", _before_backoff)


def hook_tenacity(tenacity: ModuleType) -> None:
    """Also covers stamina, instructor, google-genai, LangChain's `with_retry` and litellm's `num_retries`."""

    def before_deciding(retrying: Any, retry_state: Any) -> None:
        error = retry_state.outcome.exception() if retry_state.outcome else None
        if isinstance(error, BudgetExceeded):
            raise error
        _pass_on(error)

    before(tenacity.BaseRetrying, "iter", before_deciding)
    if "iter" in vars(tenacity.AsyncRetrying):
        before(tenacity.AsyncRetrying, "iter", before_deciding)
    before(tenacity.RetryCallState, "prepare_for_next_attempt", _before_backoff)


@contextmanager
def _unswallowed(*args: Any, **kwargs: Any) -> Iterator[None]:
    """When an async retry fails, litellm raises the first attempt's error."""
    try:
        yield
    except BudgetExceeded:
        raise
    except Exception as error:
        repeat_refusal(error)
        raise


def hook_litellm(litellm: ModuleType) -> None:
    before(import_module("litellm.litellm_core_utils.exception_mapping_utils"), "exception_type", _before_wrapping)
    around(litellm, "acompletion", _unswallowed)
    around(litellm, "aresponses", _unswallowed)


def hook_litellm_router(core: ModuleType) -> None:
    before(core, "_sleep_seconds", _before_backoff)


def hook_langchain_middleware(retry: ModuleType) -> None:
    before(retry, "should_retry_exception", _before_wrapping)
    before(retry, "calculate_delay", _before_backoff)


def hook_langgraph(retry: ModuleType) -> None:
    def make(original: Any) -> Any:
        def should_retry_on(*args: Any, **kwargs: Any) -> Any:
            if retries := original(*args, **kwargs):
                _before_backoff()
            return retries

        return should_retry_on

    patch(retry, "_should_retry_on", make)


def hook_dspy(execution: ModuleType) -> None:
    before(import_module("dspy.clients.errors"), "wrap_error", _before_wrapping)
    before(execution, "_delay", _before_backoff)


def hook_openai_agents(model_retry: ModuleType) -> None:
    before(model_retry, "_sleep_for_retry", _before_backoff)
