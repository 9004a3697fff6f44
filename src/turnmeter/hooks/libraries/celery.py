"""Celery. Each task is for someone else, and its retries are for the same."""

from functools import partial
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import undo
from turnmeter.recorder.context import requester
from turnmeter.recorder.libraries import Library


def _begin_task(task_id: str, **kwargs: Any) -> None:
    requester.set(task_id)


def _hook(signals: ModuleType) -> None:
    signals.task_prerun.connect(_begin_task)
    undo.append(partial(signals.task_prerun.disconnect, _begin_task))


LIBRARY = Library(tried="5.3 and 5.6", hooks={"celery.signals": _hook})
