"""Anthropic's SDK."""

from turnmeter.hooks.libraries.retry_layers import hook_stainless
from turnmeter.recorder.libraries import Layer, Library

LIBRARY = Library(
    tried="0.34, 1.17 and 2.25",
    hooks={"anthropic._base_client": hook_stainless},
    layers=(Layer("anthropic", "transport_retry", "max_retries on the anthropic client", user_agent="anthropic"),),
)
