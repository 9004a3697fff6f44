"""gRPC, which we cannot read. A model that is called over it gets a notice, so that it never reads as a clean zero."""

import re
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import before
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.live import writer

_is_model_method = re.compile(r"GenerateContent|EmbedContent|PredictionService/\w*Predict|xai_api\.Chat/").search


def _notice(call: Any, *args: Any, **kwargs: Any) -> None:
    if _is_model_method(str(call._method)):
        writer.not_observed("grpc", "A model that is called over gRPC")


def _hook(_: ModuleType) -> None:
    blocking, awaited = import_module("grpc._channel"), import_module("grpc.aio._channel")
    before(blocking._UnaryUnaryMultiCallable, "_prepare", _notice)
    before(blocking._UnaryStreamMultiCallable, "__call__", _notice)
    before(awaited.UnaryUnaryMultiCallable, "__call__", _notice)
    before(awaited.UnaryStreamMultiCallable, "__call__", _notice)


LIBRARY = Library(tried="1.86", hooks={"grpc": _hook})
