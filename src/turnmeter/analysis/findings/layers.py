"""The libraries that repeat calls, and the setting in each that bounds them."""

_SETTINGS = {
    "openai": "max_retries on the openai client",
    "anthropic": "max_retries on the anthropic client",
    "stainless": "max_retries on the provider's client",
    "botocore": "retries={'total_max_attempts': N} in botocore's Config",
    "google-genai": "retry_options in google-genai's HttpOptions",
    "litellm": "litellm's num_retries",
    "instructor": "instructor's max_retries",
    "pydantic-ai": "retries on the pydantic-ai Agent",
    "openai-agents": "max_retries in the Agents SDK's ModelRetrySettings",
    "langgraph": "max_attempts in langgraph's RetryPolicy",
    "langchain": "handle_errors in LangChain's ToolStrategy, which has no cap of its own",
    "langchain.with_retry": "stop_after_attempt in LangChain's with_retry",
    "langchain.fallbacks": "the models in LangChain's with_fallbacks",
    "langchain.middleware": "max_retries in LangChain's ModelRetryMiddleware",
    "dspy": "num_retries on dspy.LM",
    "llama-index": "max_iterations in the LlamaIndex agent's run",
    "tenacity": "tenacity's stop=stop_after_attempt(N)",
    "turnmeter.retry": "the attempts that turnmeter.retry is allowed",
}
_FALLBACK_SETTINGS = {"litellm": "litellm's fallbacks", "pydantic-ai": "the models in pydantic-ai's FallbackModel"}


def name(layer: str | None, cause: str | None = None) -> str:
    layer = _or_sdk(layer, cause)
    return "the SDK" if layer == "stainless" else layer or "the application"


def setting(layer: str | None, cause: str | None = None) -> str:
    if (layer := _or_sdk(layer, cause)) is None:
        return "the application's own retry loop"
    special = _FALLBACK_SETTINGS.get(layer) if cause == "fallback" else None
    return special or _SETTINGS.get(layer, f"the retry setting of {layer}")


def _or_sdk(layer: str | None, cause: str | None) -> str | None:
    """Only an SDK numbers its retries in a header."""
    return layer or ("stainless" if cause == "transport_retry" else None)
