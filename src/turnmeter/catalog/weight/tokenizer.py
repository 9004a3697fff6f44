"""Counts o200k_base tokens from the vocabulary in this package, so every machine gets the same number offline."""

import gzip
import hashlib
import re
from binascii import a2b_base64
from functools import cache, lru_cache
from itertools import count as numbers
from pathlib import Path

import tiktoken

from turnmeter.errors import TurnmeterError

_VOCABULARY = Path(__file__).with_name("o200k_base.tiktoken.gz")
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PIECES = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# tiktoken overflows on a very long run of one kind of character, so long text is counted in parts that end at a word.
_PART = re.compile(r"(?s).{1,20000}\Z|.{10000,20000}(?<=[a-z])(?= )|.{20000}")


@cache
def _encoding() -> tiktoken.Encoding:
    vocabulary = gzip.decompress(_VOCABULARY.read_bytes())
    if hashlib.sha256(vocabulary).hexdigest() != _SHA256:
        raise TurnmeterError(f"{_VOCABULARY} is damaged; reinstall turnmeter")
    ranks = dict(zip(map(a2b_base64, vocabulary.split()[::2]), numbers()))  # the lines are in order of rank
    return tiktoken.Encoding("o200k_base", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})


@lru_cache(maxsize=2**15)
def count(text: str) -> int:
    return sum(len(_encoding().encode_ordinary(part)) for part in _PART.findall(text))
