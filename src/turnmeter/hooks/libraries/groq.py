"""Groq's SDK."""

from turnmeter.hooks.libraries.retry_layers import hook_stainless
from turnmeter.recorder.libraries import Library

LIBRARY = Library(tried="none", hooks={"groq._base_client": hook_stainless})
