"""What is billable, what is estimated and what it costs.

Budgets call these functions and `billing.sql` translates them, so they keep to what both languages can say:
assignments, `if` and `return`, arithmetic, comparisons, `min`, `max`, `ceil`, `float` and calls to each other.
`count or 0` stands for a count that may be missing.
"""

from math import ceil

from turnmeter.events.calls import Call, Usage
from turnmeter.prices.rates import LOCAL, Rate

CHARS_PER_TOKEN = 4

# Failures that come after the request was sent, by the names that we, the HTTP libraries and the SDKs give them.
# The model may have run, and its provider bills what it wrote: https://github.com/openai/openai-python/issues/3828
_LOST_REPLIES = (
    *("stream_cut", "invalid_response", "TimeoutError", "ConnectionResetError", "IncompleteRead", "DecodeError"),
    *("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("ReadTimeoutError", "ProtocolError", "RemoteDisconnected"),  # urllib3
    *("SocketTimeoutError", "ServerTimeoutError", "ServerDisconnectedError", "ClientPayloadError"),  # aiohttp
    *("ConnectionClosedError", "ConnectionClosedOK"),  # websockets
    *("APITimeoutError", "openai.APITimeoutError", "anthropic.APITimeoutError", "httpx.ReadTimeout"),  # in spans
)
_GATEWAY_TIMEOUTS = (504, 524)
_UNFINISHED = ("queued", "in_progress")
_BACKGROUND_TOKENS = 8000  # the output assumed of a background response until it is polled
# A stream that is silent for long before its first token is taken to be reasoning, which its size does not show.
_USUAL_SILENCE_MS = 3000
_MS_PER_TOKEN = 10


def tier(call: Call) -> str | None:
    """Only Ollama serves its own API, whether or not it answered."""
    return LOCAL if call.api == "ollama" else call.service_tier


def has_tokens(usage: Usage) -> bool:
    return usage.input_tokens is not None or usage.output_tokens is not None


def has_units(usage: Usage) -> bool:
    """Some models are not billed by the token."""
    return usage.characters is not None or usage.audio_seconds is not None or usage.search_units is not None


def may_be_billed(call: Call) -> bool:
    """A request that the provider turned down, or that never reached it, costs nothing."""
    lost = call.error_type in _LOST_REPLIES and (call.status or 0) < 300
    return call.outcome != "error" or (call.reply_chars or 0) > 0 or lost or call.status in _GATEWAY_TIMEOUTS


def usage_missing(call: Call, usage: Usage) -> bool:
    incomplete = usage.input_tokens is None or (usage.output_tokens is None and not call.embedding)
    return incomplete and not has_units(usage) and (has_tokens(usage) or may_be_billed(call))


def input_chars(call: Call) -> float:
    prefix = float(call.catalog_chars) + call.system_chars + call.history_chars
    return prefix + call.tool_result_chars + call.agent_message_chars + call.new_input_chars


def estimated_input_tokens(call: Call, usage: Usage, missing: bool) -> int | None:
    return ceil(input_chars(call) / CHARS_PER_TOKEN) if missing and usage.input_tokens is None else None


def estimated_output_tokens(call: Call, usage: Usage, missing: bool) -> int | None:
    if not missing or usage.output_tokens is not None:
        return None
    reasoned = max((call.first_token_ms or 0) - _USUAL_SILENCE_MS, 0) / _MS_PER_TOKEN
    unseen = _BACKGROUND_TOKENS if call.stop_reason in _UNFINISHED else reasoned
    return ceil(call.reply_chars / CHARS_PER_TOKEN + min(unseen, call.max_output_tokens or 1e9))


def estimated_usd(input_tokens: int | None, output_tokens: int | None, rate: Rate) -> float:
    return ((input_tokens or 0) * rate.input + (output_tokens or 0) * rate.output) / 1e6


def input_usd(usage: Usage, rate: Rate) -> float:
    """Each part is capped at what is left of its whole, since providers report impossible counts."""
    whole = usage.input_tokens or 0
    read = min(usage.cache_read_tokens or 0, whole)
    written = min(usage.cache_write_tokens or 0, whole - read)
    as_text = (whole - read - written) * rate.input + read * rate.cache_read + written * rate.cache_write
    media = (usage.input_audio_tokens or 0) + (usage.input_image_tokens or 0) + (usage.input_video_tokens or 0)
    is_plain = media + (usage.cache_write_1h_tokens or 0) == 0
    return (as_text + (0 if is_plain else input_surcharge(usage, rate, whole - read - written, read, written))) / 1e6


def input_surcharge(usage: Usage, rate: Rate, fresh: int, read: int, written: int) -> float:
    """For the tokens that have a rate of their own. The counts of audio and images include those that were cached."""
    read_audio = min(usage.cache_read_audio_tokens or 0, usage.input_audio_tokens or 0, read)
    read_image = min(usage.cache_read_image_tokens or 0, usage.input_image_tokens or 0, read - read_audio)
    audio = min((usage.input_audio_tokens or 0) - read_audio, fresh)
    image = min((usage.input_image_tokens or 0) - read_image, fresh - audio)
    video = min(usage.input_video_tokens or 0, fresh - audio - image)
    return (
        audio * (rate.input_audio - rate.input)
        + image * (rate.input_image - rate.input)
        + video * (rate.input_video - rate.input)
        + read_audio * (rate.cache_read_audio - rate.cache_read)
        + read_image * (rate.cache_read_image - rate.cache_read)
        + min(usage.cache_write_1h_tokens or 0, written) * (rate.cache_write_1h - rate.cache_write)
    )


def output_usd(usage: Usage, rate: Rate) -> float:
    media = (usage.output_audio_tokens or 0) + (usage.output_image_tokens or 0) + (usage.output_video_tokens or 0)
    is_plain = media == 0 and rate.reasoning == rate.output
    return ((usage.output_tokens or 0) * rate.output + (0 if is_plain else output_surcharge(usage, rate))) / 1e6


def output_surcharge(usage: Usage, rate: Rate) -> float:
    whole = usage.output_tokens or 0
    audio = min(usage.output_audio_tokens or 0, whole)
    image = min(usage.output_image_tokens or 0, whole - audio)
    video = min(usage.output_video_tokens or 0, whole - audio - image)
    reasoning = min(usage.reasoning_tokens or 0, whole - audio - image - video)
    return (
        audio * (rate.output_audio - rate.output)
        + image * (rate.output_image - rate.output)
        + video * (rate.output_video - rate.output)
        + reasoning * (rate.reasoning - rate.output)
    )


def fees_usd(usage: Usage, rate: Rate) -> float:
    """All that is not billed by the token."""
    searches = (usage.web_searches or 0) * (rate.web_searches or 0)
    files = (usage.file_searches or 0) * (rate.file_searches or 0)
    reranks = (usage.search_units or 0) * (rate.search_units or 0)
    speech = (usage.characters or 0) * (rate.characters or 0) / 1e6
    audio = (usage.audio_seconds or 0) * (rate.audio_hours or 0) / 3600
    return (searches + files + reranks + rate.requests) / 1e3 + speech + audio


def is_priced(usage: Usage, rate: Rate) -> bool:
    """Whether the model has a rate for the measure in which it was counted."""
    return (
        (has_tokens(usage) and rate.by_token)
        or (usage.characters is not None and rate.characters is not None)
        or (usage.audio_seconds is not None and rate.audio_hours is not None)
        or (usage.search_units is not None and rate.search_units is not None)
        or rate.basis == LOCAL
    )


def is_unpriced(usage: Usage, rate: Rate, missing: bool) -> bool:
    counted = has_tokens(usage) or has_units(usage)
    return (counted and not is_priced(usage, rate)) or (missing and rate.basis is None)


def unlisted_item(usage: Usage, rate: Rate) -> str | None:
    """What a priced model also bills for, at a rate that we lack."""
    if not is_priced(usage, rate) or rate.basis == LOCAL:
        return None
    if (usage.web_searches or 0) > 0 and rate.web_searches is None:
        return "web_searches"
    if (usage.file_searches or 0) > 0 and rate.file_searches is None:
        return "file_searches"
    if (usage.cache_write_1h_tokens or 0) > 0 and not rate.lists_long_writes:
        return "long_cache_writes"
    return rate.stands_in_for


def cost_missing(call: Call, rate: Rate, missing: bool, unpriced_model: str | None, unpriced_item: str | None) -> bool:
    """Whether the cost is unknown, or only a lower bound."""
    doubtful = (missing and rate.basis != LOCAL) or unpriced_model is not None or unpriced_item is not None
    return doubtful and call.reported_cost_usd is None
