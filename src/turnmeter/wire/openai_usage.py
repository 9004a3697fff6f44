"""Usage as OpenAI's APIs and their many imitators report it."""

from typing import Annotated

from msgspec import Meta, Struct

from turnmeter.events.calls import Usage
from turnmeter.wire.counts import Amount, Count, reconcile
from turnmeter.wire.reply import Reply


class _Lifetimes(Struct, gc=False):
    ttl_12h_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


class _Details(Struct, gc=False):
    cached_tokens: Count = None
    cached_tokens_details: "_Details | None" = None
    cache_write_tokens: Count = None
    cache_write_tokens_details: _Lifetimes | None = None
    reasoning_tokens: Count = None
    audio_tokens: Count = None
    image_tokens: Count = None
    video_tokens: Count = None
    cache_creation_input_tokens: Count = None  # DashScope
    # litellm/types/utils.py
    cache_creation_tokens: Count = None
    cache_creation_token_details: _Lifetimes | None = None
    web_search_requests: Count = None


class _Cost(Struct, gc=False):
    upstream_inference_cost: Amount = None  # OpenRouter
    total_cost: Amount = None  # Perplexity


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
    seconds: Amount = None  # of a transcription
    # Other vendors
    cached_tokens: Count = None
    num_cached_tokens: Count = None
    prompt_cache_hit_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Lifetimes | None = None
    reasoning_tokens: Count = None
    server_tool_use: _Details | None = None
    prompt_audio_seconds: Amount = None  # Mistral
    num_search_queries: Count = None  # Perplexity
    citation_tokens: Count = None
    num_sources_used: Count = None  # xAI
    num_server_side_tools_used: Count = None
    cost: Amount | _Cost = None
    cost_details: _Cost | None = None
    cost_in_usd_ticks: Annotated[int, Meta(ge=0, le=10**16)] | None = None
    is_byok: bool | None = None

    def tokens(self, model: str | None = None) -> Usage:
        taken = self.prompt_tokens_details or self.input_tokens_details or self.input_token_details or _NO_DETAILS
        given = self.completion_tokens_details or self.output_tokens_details or self.output_token_details or _NO_DETAILS
        read = taken.cached_tokens or self.cached_tokens or self.num_cached_tokens
        read = read or self.prompt_cache_hit_tokens or self.cache_read_input_tokens
        zeros = taken.cached_tokens, self.num_cached_tokens, self.prompt_cache_hit_tokens
        written = taken.cache_write_tokens or taken.cache_creation_input_tokens or taken.cache_creation_tokens
        written = written or self.cache_creation_input_tokens
        # A vendor may give a count under two names, with a zero under one.
        sent = self.prompt_tokens or self.input_tokens
        made = self.completion_tokens or self.output_tokens
        usage = Usage(
            model=model,
            input_tokens=self.prompt_tokens if sent is None else sent,
            output_tokens=self.completion_tokens if made is None else made,
            cache_read_tokens=0 if not read and 0 in zeros else read,
            cache_write_tokens=taken.cache_write_tokens if written is None else written,
            reasoning_tokens=self.reasoning_tokens if given.reasoning_tokens is None else given.reasoning_tokens,
            web_searches=self.num_search_queries or (self.server_tool_use or taken).web_search_requests or None,
        )
        if lifetimes := taken.cache_write_tokens_details or taken.cache_creation_token_details or self.cache_creation:
            usage.cache_write_1h_tokens = lifetimes.ttl_12h_tokens or lifetimes.ephemeral_1h_input_tokens or None
        if taken.audio_tokens or taken.image_tokens or taken.video_tokens or given.audio_tokens or given.image_tokens:
            _add_media(usage, taken, given)
        return reconcile(usage, self.total_tokens)

    def report(self, reply: Reply) -> None:
        reply.count(self.tokens())
        if self.citation_tokens:
            reply.unpriced_item = "citation_tokens"
        elif self.num_sources_used or self.num_server_side_tools_used:
            reply.unpriced_item = "hosted_tools"
        if self.cost_in_usd_ticks is not None:  # xAI
            cost: float | None = self.cost_in_usd_ticks / 1e10
        elif self.cost is None:
            return
        elif isinstance(self.cost, _Cost):
            cost = self.cost.total_cost
        else:
            # With the user's own key, `cost` is only OpenRouter's fee.
            upstream = self.cost_details.upstream_inference_cost if self.is_byok and self.cost_details else None
            cost = self.cost + (upstream or 0)
        reply.reported_cost_usd = cost or reply.reported_cost_usd or cost


_NO_DETAILS = _Details()


def _add_media(usage: Usage, taken: _Details, given: _Details) -> None:
    """The counts by kind include the cached ones: realtime_response_usage_input_token_details.py in the SDK."""
    cached = taken.cached_tokens_details or _NO_DETAILS
    usage.input_audio_tokens, usage.output_audio_tokens = taken.audio_tokens or None, given.audio_tokens or None
    usage.input_image_tokens, usage.output_image_tokens = taken.image_tokens or None, given.image_tokens or None
    usage.cache_read_audio_tokens = cached.audio_tokens or None
    usage.cache_read_image_tokens = cached.image_tokens or None
    usage.input_video_tokens = taken.video_tokens or None
