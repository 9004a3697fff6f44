"""Keeps retry layers from sleeping on, wrapping or swallowing a refusal.

`BudgetExceeded` is an ordinary exception all the way up, so a program's own `except Exception` always sees it. Each
layer is touched at two points at most, and only on its failure path: where it wraps an error, and where it backs off.
"""

import sys
from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.libraries import FILES
from turnmeter.hooks.patches import before
from turnmeter.recorder.context import refuse_retry

_MAX_WRAPPINGS = 8


def pass_on(error: BaseException | None) -> None:
    """Raise the refusal that a library has caught. One that the program is handling is none of its business."""
    for _ in range(_MAX_WRAPPINGS):
        if error is None:
            return
        if isinstance(error, BudgetExceeded) and error.__traceback__:
            catcher = str(error.__traceback__.tb_frame.f_globals.get("__name__"))
            if catcher.partition(".")[0] in FILES:
                raise error from None
        error = error.__cause__ or error.__context__


def before_wrapping(*args: Any, **kwargs: Any) -> None:
    pass_on(sys.exception())


def before_backoff(*args: Any, **kwargs: Any) -> None:
    pass_on(sys.exception())
    refuse_retry()


def hook_stainless(base_client: ModuleType) -> None:
    """Stainless generates the SDKs of OpenAI, Anthropic, Groq and others."""
    before(base_client.APIConnectionError, "__init__", before_wrapping)
    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        before(client, "_sleep_for_retry" if hasattr(client, "_sleep_for_retry") else "_retry_request", before_backoff)
