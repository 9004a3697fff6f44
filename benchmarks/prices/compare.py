"""Our prices against the installed litellm's table:  python benchmarks/prices/compare.py [--all]

Each chat model of each seller is priced for three calls, by turnmeter and from litellm's rates. Only models that we
price from genai-prices are compared, since the others' rates are from litellm already. Neither list is the truth: a
difference is a reason to read the seller's own page.
"""

import sys
import time
from collections import Counter

from extract import SAME_SELLER, litellm_table

from turnmeter import billing, prices
from turnmeter.events.calls import Call, Usage

HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "gemini": "generativelanguage.googleapis.com",
    "vertex_ai": "aiplatform.googleapis.com",
    "bedrock": "bedrock-runtime.us-east-1.amazonaws.com",
    "azure": "example.openai.azure.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "xai": "api.x.ai",
}
CALLS = {
    "plain": Usage(input_tokens=10_000, output_tokens=1000),
    "cached": Usage(input_tokens=50_000, output_tokens=1000, cache_read_tokens=40_000),
    "long": Usage(input_tokens=300_000, output_tokens=1000),
}
TOLERANCE = 0.01


def their_cost(row, usage):
    """None where the table has no rate for part of this call, or the model does not take it."""
    sizes = [size for size in (100, 128, 200, 256, 272) if usage.input_tokens > size * 1000]
    suffixes = [*(f"_above_{size}k_tokens" for size in reversed(sizes)), ""]

    def rate(key):
        return next((row[key + suffix] for suffix in suffixes if key + suffix in row), None)

    read = usage.cache_read_tokens or 0
    counts = {"input_cost_per_token": usage.input_tokens - read, "output_cost_per_token": usage.output_tokens}
    counts |= {"cache_read_input_token_cost": read} if read else {}
    if usage.input_tokens > row.get("max_input_tokens", 0) or not all(map(rate, counts)):
        return None
    return sum(count * rate(key) for key, count in counts.items())


def pairs():
    now = time.time()
    for key, row in litellm_table().items():
        provider = str(row.get("litellm_provider")).partition("-")[0]
        host, model = HOSTS.get(SAME_SELLER.get(provider, provider)), key.removeprefix(f"{provider}/")
        if not host or row.get("mode") not in ("chat", "responses") or "/" in model:
            continue
        for name, usage in CALLS.items():
            rate = prices.configured().rate(host, model, None, None, now, usage.input_tokens)
            if rate and rate.source.startswith("genai-prices") and (theirs := their_cost(row, usage)):
                ours = billing.bill(Call(started_at=now, host=host, model=model, usage=usage)).cost_usd
                yield host, model, name, ours, theirs


if __name__ == "__main__":
    compared = list(pairs())
    differing = [pair for pair in compared if abs(pair[3] / pair[4] - 1) > TOLERANCE]
    totals, misses = Counter(pair[0] for pair in compared), Counter(pair[0] for pair in differing)
    for host, total in totals.items():
        print(f"{host:<42}{total - misses[host]:>4} of {total} agree")
    print(f"{len(compared) - len(differing)} of {len(compared)} calls agree within {TOLERANCE:.0%}\n")
    differing.sort(key=lambda pair: min(pair[3] / pair[4], pair[4] / pair[3]))
    for host, model, name, ours, theirs in differing if "--all" in sys.argv else differing[:20]:
        print(f"{host:<42}{model:<52}{name:<8}ours ${ours:<10.5f}litellm ${theirs:.5f}")
