"""litellm and its Router. Its Rust route passes no hooked library, and gets a notice."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.libraries.retry_layers import before_backoff, before_wrapping
from turnmeter.hooks.patches import around, before
from turnmeter.recorder.context import repeat_refusal
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.live import writer

_MODEL_ROUTES = ("chat_completions", "embeddings", "messages", "responses")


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


def _hook(litellm: ModuleType) -> None:
    before(import_module("litellm.litellm_core_utils.exception_mapping_utils"), "exception_type", before_wrapping)
    around(litellm, "acompletion", _unswallowed)
    around(litellm, "aresponses", _unswallowed)


def _hook_router(core: ModuleType) -> None:
    before(core, "_sleep_seconds", before_backoff)


def _notice(*, native_call: object, context: Any, **rest: Any) -> None:
    if native_call and context.route in _MODEL_ROUTES:
        writer.not_observed("litellm_rust", "litellm's Rust route")


def _hook_rust(runtime: ModuleType) -> None:
    before(runtime, "attempt", _notice)
    before(runtime, "aattempt", _notice)


LIBRARY = Library(
    tried="1.81, 1.115 and 1.116",
    user_agent="litellm/",
    hooks={"litellm": _hook, "litellm.router_rust.core": _hook_router, "litellm.rust_bridge.runtime": _hook_rust},
    layers=(
        Layer("litellm", "resend", "litellm's num_retries", ("litellm",), precedence=1),
        Layer("litellm", "fallback", "litellm's fallbacks", ("litellm",), precedence=1),
    ),
)
