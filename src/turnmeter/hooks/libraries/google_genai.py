"""Google's Gen AI SDK. Its retries carry no number, and run on tenacity."""

from turnmeter.recorder.libraries import Layer, Library

LIBRARY = Library(
    tried="3.12",
    layers=(Layer("google-genai", "resend", "retry_options in google-genai's HttpOptions", user_agent="google-genai"),),
)
