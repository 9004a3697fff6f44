"""Temporal, whose sandbox would give each workflow its own copy of any module that we import on first use."""

from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder.libraries import Library


def _passing_ours_through(original: Function) -> Function:
    def is_passed_through(importer: Any, name: str) -> Any:
        return name.partition(".")[0] == "turnmeter" or original(importer, name)

    return is_passed_through


def _hook(importer: ModuleType) -> None:
    patch(importer.Importer, "module_configured_passthrough", _passing_ours_through)


LIBRARY = Library(tried="1.38", hooks={"temporalio.worker.workflow_sandbox._importer": _hook})
