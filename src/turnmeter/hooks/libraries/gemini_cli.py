"""Gemini CLI, through the proxy."""

from turnmeter.recorder.libraries import Layer, Library

LIBRARY = Library(
    tried="0.72",
    layers=(
        Layer("gemini-cli", "resend", "general.maxAttempts in Gemini CLI's settings", user_agent="geminicli"),
        Layer("gemini-cli", "fallback", "the model given to Gemini CLI", user_agent="geminicli"),
    ),
)
