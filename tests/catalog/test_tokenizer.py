import random
import subprocess
import sys

import pytest
import tiktoken
from support.catalogs import tool, write
from tiktoken_ext import openai_public

from turnmeter.catalog.weight import tokenizer
from turnmeter.catalog.weight.tokenizer import count

BITS = [
    *" \t\n\r\x0b\x1c\x85\xa0\u2003\u3000/'\"{}:,._-0179aZ\u017f\u0301\u01c5\u02b0\u0663\xb2\u200d",
    *("  ", " ", " ", "\n\n", "'s", "'LL", "'re", "owner", "HTTPServer", "pullNumber", "aaaaaaa", '":{"'),
    *("Größe", "заказ", "注文を検索", "查询订单", "आदेश", "طلب", "คำสั่ง", "\N{ROCKET}", "\U00011de0"),
]


@pytest.fixture(scope="module")
def reference():
    """tiktoken with its own pattern, and our copy of the vocabulary in place of a download."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: tokenizer._encoding()._mergeable_ranks)
        encoding = tiktoken.Encoding(**openai_public.o200k_base())
    return lambda text: len(encoding.encode_ordinary(text))


def test_any_text_counts_as_in_tiktoken(reference):
    rng = random.Random(0)
    for _ in range(500):
        bits = [*BITS, *(chr(rng.randrange(0xD800)) for _ in range(5))]
        text = "".join(rng.choices(rng.sample(bits, 8), k=rng.randrange(20)))
        assert count(text) == reference(text), ascii(text)


def test_it_takes_any_text():
    assert count("hello world") == 2
    assert count("<|endoftext|>") > 1
    assert count("one more word, " * 5000) == 4 * 5000 + 1
    assert count(" " * 1_100_000 + "x") > 0


def test_an_ordinary_catalog_loads_nothing_heavy():
    path = write("tools.json", [tool(description="Zeigt die Größe einer Bestellung.")])
    command = [sys.executable, "-X", "importtime", "-m", "turnmeter", "catalog", "weigh", path]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "msgspec" in loaded
    assert not {"yaml", "httpx2", "duckdb"}.intersection(loaded)
