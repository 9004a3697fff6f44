"""aider: each message is a turn, with its reflections and its commit message."""

import os
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around, before, reject_next, runs, summarises
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.live import recorder
from turnmeter.recorder.regions import Region, framework_region

_NAME = "aider"


def _message(coder: Any, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(_NAME, None, coder.io and (os.getpid(), id(coder.io), recorder.writer.run_id), _NAME)


def _typed_message(coder: Any, /, *args: Any, **kwargs: Any) -> Region:
    """aider has shown the refusal by then, and an exception would end the chat."""
    region = _message(coder)
    region.raises = False
    return region


def _run(coder: Any, with_message: str | None = None, *args: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    return _message(coder) if with_message else nullcontext()


def _sending(coder: Any, message: object) -> None:
    if coder.num_reflections:
        reject_next(_NAME)


def _hook(coders: ModuleType) -> None:
    around(coders.Coder, "run", _run)
    runs(coders.Coder, "run_one", _typed_message)
    runs(coders.Coder, "run_stream", _message)
    before(coders.Coder, "send_message", _sending)


LIBRARY = Library(
    tried="0.86",
    hooks={
        "aider.coders.base_coder": _hook,
        "aider.history": lambda module: summarises(module.ChatSummary, "summarize_all"),
    },
    layers=(
        Layer(_NAME, "reask", "max_reflections on aider's Coder"),
        Layer(_NAME, "resend", "RETRY_TIMEOUT in aider.models", ("aider.",)),
    ),
)
