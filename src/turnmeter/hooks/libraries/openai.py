"""OpenAI's SDK."""

from turnmeter.hooks.libraries.retry_layers import hook_stainless
from turnmeter.recorder.libraries import Layer, Library

LIBRARY = Library(
    tried="1.40, 2.54 and 3.77",
    hooks={"openai._base_client": hook_stainless},
    layers=(Layer("openai", "transport_retry", "max_retries on the openai client", user_agent="openai"),),
)
