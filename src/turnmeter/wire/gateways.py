"""What gateways and clouds tell of a call in the headers of its reply."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import DecodeError, convert

from turnmeter.wire.counts import Amount
from turnmeter.wire.reply import Reply

# A hit is a replay from the gateway's own cache, with the first call's usage and no charge.
_CACHE_STATUSES = (
    "cf-aig-cache-status",  # https://github.com/cloudflare/cloudflare-docs/pull/15170
    "helicone-cache",  # https://docs.helicone.ai/features/advanced-usage/caching
    "x-cache-status",  # any caching proxy, such as nginx or Kong
    "x-openrouter-cache-status",  # https://openrouter.ai/docs/guides/features/response-caching
    "x-portkey-cache-status",  # https://portkey.ai/docs/product/ai-gateway/cache-simple-and-semantic
)
_LITELLM_HIT, _LITELLM_COST = "x-litellm-cache-key", "x-litellm-response-cost"  # proxy/common_request_processing.py
_SERVED_MODEL = "x-ms-served-model"  # Azure's body names the deployment: github.com/openai/openai-python/issues/3271
_GEMINI_TIER = "x-gemini-service-tier"  # pydantic_ai/models/google.py

HEADERS = frozenset((*_CACHE_STATUSES, _LITELLM_HIT, _LITELLM_COST, _SERVED_MODEL, _GEMINI_TIER))


def read_headers(reply: Reply, told: Mapping[str, str], stream: bool) -> None:
    """`told` has its names in lower case."""
    reply.model = told.get(_SERVED_MODEL) or reply.model
    reply.service_tier = reply.service_tier or told.get(_GEMINI_TIER, "").lower() or None
    if told.get(_LITELLM_HIT) or any(told.get(name, "").lower().endswith("hit") for name in _CACHE_STATUSES):
        reply.reported_cost_usd = 0.0
    elif _LITELLM_COST in told and not stream:  # a stream's headers are sent before its cost is known
        with suppress(DecodeError):
            reply.reported_cost_usd = convert(told[_LITELLM_COST], Amount, strict=False)
