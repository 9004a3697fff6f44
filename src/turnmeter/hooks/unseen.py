"""Model traffic that passes no hooked library. It gets a notice, so that it never reads as a clean zero."""

import re
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import before
from turnmeter.recorder.writer import not_observed

_LITELLM_MODEL_ROUTES = ("chat_completions", "embeddings", "messages", "responses")
_is_model_method = re.compile(r"GenerateContent|EmbedContent|PredictionService/\w*Predict|xai_api\.Chat/").search


def hook_litellm(runtime: ModuleType) -> None:
    def notice(*, native_call: object, context: Any, **rest: Any) -> None:
        if native_call and context.route in _LITELLM_MODEL_ROUTES:
            not_observed("litellm_rust", "litellm's Rust route")

    before(runtime, "attempt", notice)
    before(runtime, "aattempt", notice)


def hook_grpc(_: ModuleType) -> None:
    def notice(call: Any, *args: Any, **kwargs: Any) -> None:
        if _is_model_method(str(call._method)):
            not_observed("grpc", "A model that is called over gRPC")

    blocking, awaited = import_module("grpc._channel"), import_module("grpc.aio._channel")
    before(blocking._UnaryUnaryMultiCallable, "_prepare", notice)
    before(blocking._UnaryStreamMultiCallable, "__call__", notice)
    before(awaited.UnaryUnaryMultiCallable, "__call__", notice)
    before(awaited.UnaryStreamMultiCallable, "__call__", notice)
