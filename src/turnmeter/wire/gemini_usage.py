"""Usage as Google's APIs report it: generateContent in one shape, and Interactions and Decisions in another."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from turnmeter.events.calls import Usage
from turnmeter.wire.counts import Count, total
from turnmeter.wire.reply import Reply

# Vertex's REST transport asks for enums as integers. Their values are in google/cloud/aiplatform_v1/types.
_MODALITIES = {2: "IMAGE", 3: "VIDEO", 4: "AUDIO"}
_TIERS: dict[str | int | None, str] = {
    **dict.fromkeys((2, "PROVISIONED_THROUGHPUT"), "provisioned"),
    **dict.fromkeys((3, "ON_DEMAND_PRIORITY"), "priority"),
    **dict.fromkeys((4, "ON_DEMAND_FLEX"), "flex"),
    "ON_DEMAND_OFFPEAK": "offpeak",
}
_is_billed_by_prompt = re.compile(r"gemini-[12]\.").search


class _Modality(Struct, gc=False):
    modality: str | int | None = None
    tokenCount: Count = None
    tokens: Count = None


class GeminiUsage(Struct, rename="camel", gc=False):
    prompt_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    cached_content_token_count: Count = None
    candidates_token_count: Count = None
    thoughts_token_count: Count = None
    total_token_count: Count = None
    prompt_tokens_details: list[_Modality] | None = None
    cache_tokens_details: list[_Modality] | None = None
    candidates_tokens_details: list[_Modality] | None = None
    service_tier: str | None = None
    traffic_type: str | int | None = None

    def report(self, reply: Reply) -> None:
        if tier := self.service_tier or _TIERS.get(self.traffic_type):
            reply.service_tier = tier.lower().removeprefix("service_tier_")
        sent, made = self.prompt_token_count, total(self.candidates_token_count, self.thoughts_token_count)
        if sent is None and made is None:
            return
        if sent is not None and self.tool_use_prompt_token_count:
            reply.context_tokens, sent = sent, sent + self.tool_use_prompt_token_count
        if self.candidates_token_count is None and sent and self.total_token_count:
            made = max(self.total_token_count - sent, made or 0)
        usage = Usage(
            input_tokens=sent,
            output_tokens=made or 0,  # zeros are omitted
            cache_read_tokens=self.cached_content_token_count,
            reasoning_tokens=self.thoughts_token_count,
        )
        _add_media(usage, self.prompt_tokens_details, self.cache_tokens_details, self.candidates_tokens_details)
        reply.count(usage)  # each chunk's counts replace the last's, and can be lower


class _Grounding(Struct, gc=False):
    type: str | None = None
    count: Count = None


class InteractionUsage(Struct, gc=False):
    """google/genai/_gaos/types/interactions/usage.py"""

    total_input_tokens: Count = None
    total_tool_use_tokens: Count = None
    total_cached_tokens: Count = None
    total_output_tokens: Count = None
    total_thought_tokens: Count = None
    total_audio_seconds: Count = None
    total_audio_video_seconds: Count = None
    input_tokens_by_modality: list[_Modality] | None = None
    cached_tokens_by_modality: list[_Modality] | None = None
    output_tokens_by_modality: list[_Modality] | None = None
    grounding_tool_count: list[_Grounding] | None = None

    def report(self, reply: Reply) -> None:
        sent = self.total_input_tokens
        if sent is not None and self.total_tool_use_tokens:
            reply.context_tokens, sent = sent, sent + self.total_tool_use_tokens
        usage = Usage(
            input_tokens=sent,
            output_tokens=total(self.total_output_tokens, self.total_thought_tokens),
            cache_read_tokens=self.total_cached_tokens,
            reasoning_tokens=self.total_thought_tokens,
            audio_seconds=total(self.total_audio_seconds, self.total_audio_video_seconds) or None,
        )
        _add_media(usage, self.input_tokens_by_modality, self.cached_tokens_by_modality, self.output_tokens_by_modality)
        for tool in self.grounding_tool_count or ():
            if tool.type == "google_search":
                usage.web_searches = total(usage.web_searches, tool.count) or None
            elif tool.count:
                reply.unpriced_item = "maps_grounding" if tool.type == "google_maps" else "retrieval_grounding"
        reply.count(usage)


def bill_grounding(reply: Reply, model: str | None, other_tools: bool) -> None:
    """Gemini 3 bills each query, and earlier models each prompt. Neither bills what a search retrieved as input.

    https://ai.google.dev/gemini-api/docs/google-search#pricing and https://ai.google.dev/gemini-api/docs/pricing
    """
    usage = reply.usage
    if usage and (usage.web_searches or reply.unpriced_item == "maps_grounding"):
        if usage.web_searches and _is_billed_by_prompt(model or ""):
            usage.web_searches = 1
        if reply.context_tokens and not other_tools:  # whose tokens are billed, and are in the same count
            reply.usage_by_model = (replace(usage, input_tokens=reply.context_tokens),)


def _add_media(usage: Usage, *details: Iterable[_Modality] | None) -> None:
    for prefix, counts in zip(("input", "cache_read", "output"), details, strict=False):
        for each in counts or ():
            if each.modality != "TEXT":
                kind = _MODALITIES.get(each.modality) if isinstance(each.modality, int) else each.modality
                if hasattr(usage, name := f"{prefix}_{str(kind).lower()}_tokens"):
                    setattr(usage, name, each.tokenCount or each.tokens or None)
