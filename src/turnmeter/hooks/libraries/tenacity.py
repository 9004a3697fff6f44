"""tenacity, which also runs the retries of stamina, instructor, google-genai, litellm and LangChain's `with_retry`."""

from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.libraries.retry_layers import before_backoff, pass_on
from turnmeter.hooks.patches import before
from turnmeter.recorder.libraries import Layer, Library


def _before_deciding(retrying: Any, retry_state: Any) -> None:
    error = retry_state.outcome.exception() if retry_state.outcome else None
    if isinstance(error, BudgetExceeded):
        raise error
    pass_on(error)


def _hook(tenacity: ModuleType) -> None:
    before(tenacity.BaseRetrying, "iter", _before_deciding)
    if "iter" in vars(tenacity.AsyncRetrying):
        before(tenacity.AsyncRetrying, "iter", _before_deciding)
    before(tenacity.RetryCallState, "prepare_for_next_attempt", before_backoff)


LIBRARY = Library(
    tried="9.1",
    hooks={"tenacity": _hook},
    layers=(Layer("tenacity", "resend", "tenacity's stop=stop_after_attempt(N)", ("tenacity",), precedence=3),),
)
