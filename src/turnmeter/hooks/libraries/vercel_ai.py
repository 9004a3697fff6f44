"""Vercel's AI SDK, through the proxy."""

from turnmeter.recorder.libraries import Layer, Library

_ASKS_AGAIN = ("Invalid input for tool ", "Model tried to call unavailable tool ")
LIBRARY = Library(
    tried="6.0",
    user_agent="ai-sdk/",
    layers=(
        Layer("ai-sdk", "resend", "maxRetries in the AI SDK's call", user_agent="ai-sdk/"),
        Layer("ai-sdk", "reask", "stopWhen in the AI SDK's call", openings=_ASKS_AGAIN),
    ),
)
