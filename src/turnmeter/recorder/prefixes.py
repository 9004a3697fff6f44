"""Why a call could not reuse the prefix that an earlier call left in the provider's cache."""

from xxhash import xxh3_64_intdigest

from turnmeter.billing.caching import ANTHROPIC, OPENAI_WITH_WRITES
from turnmeter.events.calls import Call, Usage
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt, text_chars
from turnmeter.recorder.steps import Prefix, Step
from turnmeter.wire.request import SYSTEM

_MAX_ENTRIES = 4096
_AUTOMATIC_CACHE_TOKENS = 1024
_VARYING = b"0123456789abcdef"  # what clocks, counters and ids are made of

_Opening = tuple[str | None, int, bytes]  # a model, its tools in their order, and a system prompt


class Openings:
    """How the conversations so far have begun."""

    def __init__(self) -> None:
        self._sent: set[_Opening] = set()
        self._last_alike: dict[tuple[str | None, int, int], _Opening] = {}

    def compare_with_last_alike(self, step: Step, prompt: Prompt) -> Prefix:
        """Conversations share their tools and system prompt, unless the order drifts or the prompt holds a clock."""
        opening = step.model, step.catalog.in_order, step.system
        if opening in self._sent:  # a cache holds many prefixes, so agents that take turns break nothing
            return None, None, step.catalog.chars + prompt.chars[SYSTEM]
        if len(self._sent) >= _MAX_ENTRIES:
            self._sent.clear()
            self._last_alike.clear()
        self._sent.add(opening)
        text = "".join([part.text for part in prompt.system_parts]).encode()
        alike = step.model, step.catalog.in_any_order, xxh3_64_intdigest(text.translate(None, _VARYING))
        last, self._last_alike[alike] = self._last_alike.get(alike), opening
        if last is None:
            return None, None, 0
        if last[1] != step.catalog.in_order:
            return "tools_reordered", None, 0
        return "system_changed", None, step.catalog.chars


def compare_with_earlier(step: Step, prompt: Prompt, earlier: Step) -> Prefix:
    """The first difference, in the order in which providers lay out a prompt."""
    if step.model != earlier.model:
        return "model_changed", None, 0
    if step.catalog.in_order != earlier.catalog.in_order:
        reordered = step.catalog.in_any_order == earlier.catalog.in_any_order
        return "tools_reordered" if reordered else "tools_changed", None, 0
    if step.system != earlier.system and _replaces_system(step, prompt, earlier):
        return "system_changed", None, step.catalog.chars
    if step.follows or earlier.follows:
        return None, None, earlier.prompt_chars
    if earlier.history is not None:
        return _compare_history(step, prompt, earlier, earlier.history)
    # Another call has followed from the earlier one, of which only the size is still known.
    if step.prompt_chars < earlier.prompt_chars:
        return "history_rewritten", None, step.catalog.chars + prompt.chars[SYSTEM]
    return None, None, earlier.prompt_chars


def _replaces_system(step: Step, prompt: Prompt, earlier: Step) -> bool:
    """Where the provider holds the history, a system message is added to it. Only instructions stand before it."""
    if not (step.follows or earlier.follows):
        return True
    has_instructions = bool(prompt.system_parts) and prompt.system_parts[0].message == 0
    return has_instructions and step.system[:DIGEST_BYTES] != earlier.system[:DIGEST_BYTES]


def _compare_history(step: Step, prompt: Prompt, earlier: Step, history: bytes) -> Prefix:
    if not history.endswith(earlier.last_input):  # it ended in a prefill, which the reply has since completed
        history = history[:-DIGEST_BYTES]
    if prompt.history.startswith(history):
        return None, None, earlier.prompt_chars
    offsets = range(0, len(history), DIGEST_BYTES)
    differs = (at for at in offsets if prompt.history[at : at + DIGEST_BYTES] != history[at : at + DIGEST_BYTES])
    index = min((len(prompt.system) + next(differs)) // DIGEST_BYTES, len(prompt.parts) - 1)
    return "history_rewritten", prompt.parts[index].message, step.catalog.chars + sum(text_chars(prompt.parts[:index]))


def note_cache_use(step: Step, call: Call, usage: Usage) -> None:
    """Note how long the provider probably keeps this call's prefix, and whether it had let the last one go."""
    if step.cache_seconds is None and not (usage.cache_read_tokens or usage.cache_write_tokens or _is_large(usage)):
        return
    started = step.ended - (call.duration_ms or 0) / 1000
    if started > step.cache_expires and not call.cache_break and _was_missed(step, call, usage):
        call.cache_break = "probably_expired"
    is_openai = usage.cache_write_tokens is not None and (call.model or "").rpartition("/")[2].startswith("gpt-")
    rules = OPENAI_WITH_WRITES if is_openai else ANTHROPIC
    short, long = rules.lifetime_s, rules.long_lifetime_s
    if usage.cache_write_1h_tokens:
        step.cache_seconds = long
    elif usage.cache_read_tokens or usage.cache_write_tokens:
        step.cache_seconds = step.cache_seconds or short
    else:  # providers that cache automatically report reads, but no writes
        automatic = _is_large(usage) and usage.cache_write_tokens is None and usage.cache_read_tokens is not None
        step.cache_seconds = short if automatic else None
    step.cache_expires = started + (step.cache_seconds or float("inf"))


def _is_large(usage: Usage) -> bool:
    return (usage.input_tokens or 0) >= _AUTOMATIC_CACHE_TOKENS


def _was_missed(step: Step, call: Call, usage: Usage) -> bool:
    """Some of it may still be read, since other conversations keep the catalog and the system prompt warm."""
    read_chars = (usage.cache_read_tokens or 0) / (usage.input_tokens or 1) * step.prompt_chars
    return read_chars <= call.stable_prefix_chars / 2
