"""Each provider's rules for its prompt cache. All of them cache a prefix: tools, system prompt, then messages."""

import re
from functools import lru_cache
from typing import NamedTuple


class CacheRules(NamedTuple):
    minimum_tokens: int  # a shorter prefix is not cached
    lifetime_s: int = 300  # from the start of the last request that used it
    long_lifetime_s: int | None = None
    long_setting: str | None = None  # how a request asks for that
    step_tokens: int = 1  # reads come in multiples of this
    needs_marks: bool = False  # nothing is cached unless the request says where


# https://platform.claude.com/docs/en/build-with-claude/prompt-caching
ANTHROPIC = CacheRules(1024, 300, 3600, 'ttl="1h" in cache_control', needs_marks=True)
# https://developers.openai.com/api/docs/guides/prompt-caching
OPENAI = CacheRules(1024, 300, 86_400, 'prompt_cache_retention="24h"', step_tokens=128)
# From gpt-5.6, which bills for writes: `PromptCacheOptions` in the openai SDK.
OPENAI_WITH_WRITES = CacheRules(1024, 1800, 43_200, 'prompt_cache_options={"ttl": "12h"}')

# The first match holds. Minimum sizes are from the pages above and litellm's `prompt_cache_min_tokens`.
_BY_MODEL = {
    r"claude-(opus-5|(sonnet|haiku)-5[-.]5|fable|mythos)": ANTHROPIC._replace(minimum_tokens=512),
    r"claude-(haiku-4[-.]5|opus-4[-.][56])": ANTHROPIC._replace(minimum_tokens=4096),
    r"claude-(opus-4[-.]7|3([-.]5)?-haiku)": ANTHROPIC._replace(minimum_tokens=2048),
    r"claude": ANTHROPIC,
    r"gpt-(5\.[6-9]|[6-9])": OPENAI_WITH_WRITES,
    r"gpt-(5|4\.1)": OPENAI,
    r"gpt-|\bo[134]\b": OPENAI._replace(long_lifetime_s=None, long_setting=None),
    # https://ai.google.dev/gemini-api/docs/caching, which promises no lifetime.
    r"gemini-2\.5": CacheRules(2048),
    r"gemini-3-flash": CacheRules(1024),
    r"gemini": CacheRules(4096),
}
SMALLEST_TOKENS = min(rules.minimum_tokens for rules in _BY_MODEL.values())


@lru_cache(maxsize=1024)
def cache_rules(model: str | None, api: str | None) -> CacheRules:
    """A model that is not listed is taken to follow its API's owner, or else to cache by itself."""
    for pattern, rules in _BY_MODEL.items():
        if re.search(pattern, model or ""):
            return rules
    return ANTHROPIC if (api or "").startswith(("anthropic", "bedrock")) else CacheRules(1024)
