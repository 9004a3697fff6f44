"""instructor: one `create`, with all its re-asks, is a turn named after the response model."""

from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import runs
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.regions import Region, framework_region


def _region(func: object, response_model: object, *args: Any, **kwargs: Any) -> Region:
    return framework_region(getattr(response_model, "__name__", "instructor"), None, layer="instructor")


def _hook(_: ModuleType) -> None:
    runs(import_module("instructor.v2.core.retry"), "retry_sync_v2 retry_async_v2", _region)


_SETTING = "instructor's max_retries"
LIBRARY = Library(
    tried="1.18",
    hooks={"instructor": _hook},
    layers=(
        Layer("instructor", "reask", _SETTING, openings=("Correct your JSON",)),
        Layer(
            "instructor",
            "reask",
            _SETTING,
            openings=("Validation Error", '{"error": "Validation Error'),
            proof="Recall the function",
        ),
        Layer("instructor", "resend", _SETTING, ("instructor",), precedence=2),
    ),
)
