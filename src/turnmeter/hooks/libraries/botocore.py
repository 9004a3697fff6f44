"""botocore, which sends through urllib3."""

from importlib import import_module
from types import ModuleType

from turnmeter.hooks.libraries.retry_layers import before_backoff, before_wrapping
from turnmeter.hooks.patches import before
from turnmeter.recorder.libraries import Layer, Library


def _hook(_: ModuleType) -> None:
    before(import_module("botocore.exceptions").HTTPClientError, "__init__", before_wrapping)
    before(import_module("botocore.retries.standard").RetryPolicy, "compute_retry_delay", before_backoff)
    before(import_module("botocore.retryhandler"), "delay_exponential", before_backoff)


_SETTING = "retries={'total_max_attempts': N} in botocore's Config"
LIBRARY = Library(
    tried="1.45",
    hooks={"botocore.client": _hook},
    layers=(Layer("botocore", "transport_retry", _SETTING, user_agent="botocore"),),
)
