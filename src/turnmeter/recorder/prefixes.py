"""Why a call could not reuse the prefix that an earlier call left in the provider's cache."""

from xxhash import xxh3_64_intdigest

from turnmeter.events.calls import CacheBreak, Usage
from turnmeter.recorder.steps import DIGEST_BYTES, Prompt, Step
from turnmeter.wire.request import MEDIA, SYSTEM

Prefix = tuple[CacheBreak | None, int | None, int]  # the break, the rewritten message, and the characters kept

_MAX_ENTRIES = 512
_SHORT_LIFETIME_SECONDS, _LONG_LIFETIME_SECONDS = 300, 3600
_AUTOMATIC_CACHE_TOKENS = 1024

_shapes: dict[bytes, int] = {}
_last_alike: dict[tuple[str | None, int, int], tuple[int, bytes]] = {}


def compare_with_last_alike(step: Step, prompt: Prompt) -> Prefix:
    """Conversations share their tools and system prompt, unless the order drifts or the prompt holds a clock."""
    if len(_shapes) >= _MAX_ENTRIES or len(_last_alike) >= _MAX_ENTRIES:
        _shapes.clear()
        _last_alike.clear()
    shape = _shapes.get(step.system)
    if shape is None:
        text = "".join([part.text for part in prompt.system_parts]).encode()
        shape = _shapes[step.system] = xxh3_64_intdigest(text.translate(None, b"0123456789"))
    alike = step.model, step.catalog.in_any_order, shape
    last, _last_alike[alike] = _last_alike.get(alike), (step.catalog.in_order, step.system)
    if last is None:
        return None, None, 0
    if last[0] != step.catalog.in_order:
        return "tools_reordered", None, 0
    if last[1] != step.system:
        return "system_changed", None, step.catalog.chars
    return None, None, step.catalog.chars + prompt.chars[SYSTEM]


def compare_with_earlier(step: Step, prompt: Prompt, earlier: Step) -> Prefix:
    """The first difference, in the order in which providers lay out a prompt."""
    if step.model != earlier.model:
        return "model_changed", None, 0
    if step.catalog.in_order != earlier.catalog.in_order:
        reordered = step.catalog.in_any_order == earlier.catalog.in_any_order
        return "tools_reordered" if reordered else "tools_changed", None, 0
    if step.system != earlier.system:
        return "system_changed", None, step.catalog.chars
    if step.follows or earlier.follows or earlier.history is None or prompt.history.startswith(earlier.history):
        return None, None, earlier.prompt_chars
    offsets = range(0, len(earlier.history), DIGEST_BYTES)
    differs = (
        at for at in offsets if prompt.history[at : at + DIGEST_BYTES] != earlier.history[at : at + DIGEST_BYTES]
    )
    index = min(next(differs) // DIGEST_BYTES, len(prompt.parts) - 1)
    kept = sum(len(part.text) for part in (*prompt.system_parts, *prompt.parts[:index]) if part.kind != MEDIA)
    return "history_rewritten", prompt.parts[index].message, step.catalog.chars + kept


def cache_seconds(usage: Usage, earlier: float | None) -> float | None:
    """How long the provider probably keeps this call's prefix; None if it shows no sign of caching."""
    if usage.cache_write_1h_tokens:
        return _LONG_LIFETIME_SECONDS
    if usage.cache_read_tokens or usage.cache_write_tokens:
        return earlier or _SHORT_LIFETIME_SECONDS
    # Providers that cache automatically report reads, but no writes.
    automatic = usage.cache_write_tokens is None and usage.cache_read_tokens is not None
    return _SHORT_LIFETIME_SECONDS if automatic and (usage.input_tokens or 0) >= _AUTOMATIC_CACHE_TOKENS else None
