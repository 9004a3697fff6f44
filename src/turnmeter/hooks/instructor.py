"""instructor: one `create`, with all its re-asks, is a turn named after the response model."""

from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around
from turnmeter.recorder.scopes import Region, framework_region


def _region(func: object, response_model: object, *args: Any, **kwargs: Any) -> Region:
    return framework_region(getattr(response_model, "__name__", "instructor"), None)


def hook(_: ModuleType) -> None:
    retry = import_module("instructor.v2.core.retry")
    around(retry, "retry_sync_v2", _region)
    around(retry, "retry_async_v2", _region)
