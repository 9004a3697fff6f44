"""Writes the second price list from the installed litellm's table:  python benchmarks/prices/extract.py"""

import gzip
import json
import re
from datetime import date
from importlib import metadata

import msgspec

from turnmeter.prices.supplement import FILE, HOSTS, Entry, Table

# Our name for a rate, litellm's, and how many of its units ours is for.
KEYS = [
    ("input", "input_cost_per_token", 1e6),
    ("output", "output_cost_per_token", 1e6),
    ("cache_read", "cache_read_input_token_cost", 1e6),
    ("cache_write", "cache_creation_input_token_cost", 1e6),
    ("cache_write_1h", "cache_creation_input_token_cost_above_1hr", 1e6),
    ("cache_write_1h", "cache_creation_input_token_cost_above_12hr", 1e6),
    ("input_audio", "input_cost_per_audio_token", 1e6),
    ("output_audio", "output_cost_per_audio_token", 1e6),
    ("input_image", "input_cost_per_image_token", 1e6),
    ("output_image", "output_cost_per_image_token", 1e6),
    ("output_video", "output_cost_per_video_token", 1e6),
    ("cache_read_audio", "cache_read_input_audio_token_cost", 1e6),
    ("cache_read_image", "cache_read_input_image_token_cost", 1e6),
]
UNITS = {
    "rerank": ("search_units", "input_cost_per_query", 1e3),
    "audio_speech": ("characters", "input_cost_per_character", 1e6),
    "audio_transcription": ("audio_hours", "input_cost_per_second", 3600),
}
TIERS = {"priority": "priority", "flex": "flex", "batch": "batches", "ultrafast": "ultrafast"}
SAME_SELLER = {"azure_ai": "azure", "bedrock_converse": "bedrock", "cohere_chat": "cohere"}
REGIONAL = ("regional_endpoint_uplift_multiplier", "regional_processing_uplift_multiplier_eu")


def litellm_table():
    """Read as a file, since importing litellm goes online."""
    path = metadata.distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    return json.loads(path.read_text())


def rates(row, suffix="", keys=KEYS):
    return {name: round(row[key + suffix] * per, 9) for name, key, per in keys if row.get(key + suffix)}


def entry(row):
    standard = rates(row, keys=[UNITS[row["mode"]]]) if row.get("mode") in UNITS else {}
    if not standard and not (row.get("output_cost_per_image") and "output_cost_per_image_token" not in row):
        standard = rates(row) if row.get("input_cost_per_token") and "tiered_pricing" not in row else {}
    if not standard:
        return None
    if len(fees := set((row.get("search_context_cost_per_query") or {}).values())) == 1:
        standard["web_searches"] = round(fees.pop() * 1e3, 9)
    sizes = [found[1] for key in row if (found := re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key))]
    return Entry(
        standard,
        {tier: found for tier, suffix in TIERS.items() if (found := rates(row, f"_{suffix}"))},
        {int(size) * 1000: rates(row, f"_above_{size}k_tokens") for size in sizes},
        next((float(row[key]) for key in REGIONAL if key in row), 1.0),
    )


def extract():
    sellers = {seller: {} for seller in HOSTS}
    # Of two entries for one model, the later stays: the one under the seller's own name.
    rows = sorted(litellm_table().items(), key=lambda item: (item[0].partition("/")[0] in HOSTS, item[0]))
    for key, row in rows:
        provider = str(row.get("litellm_provider")).partition("-")[0]
        seller = SAME_SELLER.get(provider, provider)
        if seller in sellers and (found := entry(row)):
            sellers[seller][key.removeprefix(f"{provider}/").lower()] = found
    return Table(f"litellm {metadata.version('litellm')} (extracted {date.today()})", sellers)


if __name__ == "__main__":
    table = extract()
    FILE.write_bytes(gzip.compress(msgspec.json.encode(table), mtime=0))
    print(f"{sum(map(len, table.sellers.values()))} models from {table.source}: {FILE.stat().st_size:,} bytes")
