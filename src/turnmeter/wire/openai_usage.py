"""Usage as OpenAI's APIs and their many imitators report it."""

from typing import Annotated

from msgspec import Meta, Struct

from turnmeter.events.calls import Usage
from turnmeter.wire.reply import Count, Reply

_Dollars = Annotated[float, Meta(ge=0, le=1e6)] | None


class _Lifetimes(Struct, gc=False):
    ttl_12h_tokens: Count = None


class _Details(Struct, gc=False):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    cache_write_tokens_details: _Lifetimes | None = None
    reasoning_tokens: Count = None
    audio_tokens: Count = None


class _Cost(Struct, gc=False):
    upstream_inference_cost: _Dollars = None  # OpenRouter
    total_cost: _Dollars = None  # Perplexity


class OpenAIUsage(Struct, gc=False):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    # Responses and Realtime
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    input_token_details: _Details | None = None
    output_token_details: _Details | None = None
    # Other vendors
    cached_tokens: Count = None
    num_cached_tokens: Count = None
    prompt_cache_hit_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    reasoning_tokens: Count = None
    cost: _Dollars | _Cost = None
    cost_details: _Cost | None = None
    cost_in_usd_ticks: Annotated[int, Meta(ge=0, le=10**16)] | None = None
    is_byok: bool | None = None

    def tokens(self, model: str | None = None) -> Usage:
        taken = self.prompt_tokens_details or self.input_tokens_details or self.input_token_details or _NO_DETAILS
        given = self.completion_tokens_details or self.output_tokens_details or self.output_token_details or _NO_DETAILS
        input_tokens = self.input_tokens if self.prompt_tokens is None else self.prompt_tokens
        output_tokens = self.output_tokens if self.completion_tokens is None else self.completion_tokens
        if self.total_tokens and input_tokens is not None and self.total_tokens > input_tokens + (output_tokens or 0):
            output_tokens = self.total_tokens - input_tokens  # Gemini and xAI show thinking only in the total
        cached = taken.cached_tokens or self.cached_tokens or self.num_cached_tokens
        cached = cached or self.prompt_cache_hit_tokens or self.cache_read_input_tokens
        zeros = taken.cached_tokens, self.num_cached_tokens, self.prompt_cache_hit_tokens
        written, lifetimes = taken.cache_write_tokens, taken.cache_write_tokens_details
        return Usage(
            model=model,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=0 if not cached and 0 in zeros else cached,
            cache_write_tokens=self.cache_creation_input_tokens if written is None else written,
            cache_write_1h_tokens=(lifetimes.ttl_12h_tokens or None) if lifetimes else None,
            reasoning_tokens=self.reasoning_tokens if given.reasoning_tokens is None else given.reasoning_tokens,
            input_audio_tokens=taken.audio_tokens or None,
            output_audio_tokens=given.audio_tokens or None,
        )

    def report(self, reply: Reply) -> None:
        reply.usage = self.tokens()
        if self.cost_in_usd_ticks is not None:  # xAI
            reply.reported_cost_usd = self.cost_in_usd_ticks / 1e10
        elif isinstance(self.cost, _Cost):
            reply.reported_cost_usd = self.cost.total_cost
        elif self.cost is not None:
            # With the user's own key, `cost` is only OpenRouter's fee.
            upstream = self.cost_details.upstream_inference_cost if self.is_byok and self.cost_details else None
            reply.reported_cost_usd = self.cost + (upstream or 0)


_NO_DETAILS = _Details()
