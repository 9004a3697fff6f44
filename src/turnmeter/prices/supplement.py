"""The second list: what genai-prices lacks, from litellm's table. `benchmarks/prices/extract.py` writes its file."""

import gzip
import re
from functools import cache
from pathlib import Path

import msgspec

from turnmeter.prices.overrides import SNAPSHOT_DATE

FILE = Path(__file__).with_name("litellm.json.gz")
# Each seller, by litellm's name, and its hosts.
HOSTS = {
    "openai": r"(\w+\.)?api\.openai\.com",
    "anthropic": r"api\.anthropic\.com",
    "azure": r".*\.(openai\.azure|cognitiveservices\.azure|services\.ai\.azure)\.com",
    "gemini": r"generativelanguage\.googleapis\.com",
    "vertex_ai": r"([\w-]+-)?aiplatform\.(\w+\.rep\.)?googleapis\.com",
    "bedrock": r"bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com",
    "bedrock_mantle": r"bedrock-mantle\.[\w-]+\.api\.aws",
    "cerebras": r"api\.cerebras\.ai",
    "cohere": r"api\.cohere\.(ai|com)",
    "dashscope": r"dashscope-intl\.aliyuncs\.com",
    "databricks": r".*\.(databricks\.com|azuredatabricks\.net)",
    "deepinfra": r"api\.deepinfra\.com",
    "fireworks_ai": r"api\.fireworks\.ai",
    "groq": r"api\.groq\.com",
    "jina_ai": r"api\.jina\.ai",
    "mistral": r"api\.mistral\.ai",
    "nebius": r"api\.(studio|tokenfactory)\.nebius\.(ai|com)",
    "sambanova": r"api\.sambanova\.ai",
    "snowflake": r".*\.snowflakecomputing\.com",
    "together_ai": r"api\.together\.(ai|xyz)",
    "vercel_ai_gateway": r"ai-gateway\.vercel\.sh",
    "voyage": r"api\.voyageai\.com",
    "xai": r"api\.x\.ai",
}
_MAKERS = ("openai", "anthropic", "gemini", "bedrock", "cohere", "voyage")

Rates = dict[str, float]


class Entry(msgspec.Struct, omit_defaults=True):
    rates: Rates
    tiers: dict[str, Rates] = {}
    sizes: dict[int, Rates] = {}  # for calls with more input than this
    regional: float = 1.0  # the factor at an endpoint that keeps data in one region


class Table(msgspec.Struct):
    source: str
    sellers: dict[str, dict[str, Entry]]


@cache
def table() -> Table:
    return msgspec.json.decode(gzip.decompress(FILE.read_bytes()), type=Table)


def seller_at(host: str | None) -> str | None:
    return next((seller for seller, pattern in HOSTS.items() if re.fullmatch(pattern, host or "")), None)


def find(seller: str | None, *names: str) -> Entry | None:
    """With no seller, the maker's entry."""
    lists = [table().sellers.get(each, {}) for each in ([seller] if seller else _MAKERS)]
    spellings = [spelling for name in names for spelling in (name, SNAPSHOT_DATE.sub("", name))]
    return next((entries[name] for name in spellings for entries in lists if name in entries), None)
