"""Counts o200k_base tokens from the vocabulary in this package, so every machine gets the same number offline.

tiktoken takes a quarter of a second to load the vocabulary, and a catalog uses few distinct words. So each word is
counted once, here, and tiktoken is loaded only for text that gives it enough to do.
"""

import re
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from unicodedata import category

from turnmeter.catalog.weight.vocabulary import NO_RANK, rank, ranks

if TYPE_CHECKING:
    import tiktoken

# Merging this much in Python takes about as long as loading tiktoken.
_MOST_MERGED_BYTES, _LONGEST_PIECE_BYTES = 100_000, 500
# tiktoken overflows on a very long run of one kind of character, so long text is counted in parts that end at a word.
_PART = re.compile(r"(?s).{1,20000}\Z|.{10000,20000}(?<=[a-z])(?= )|.{20000}")
_WORD_START = re.compile(r" (?<=\S )")  # no token reaches across such a space

_merged_bytes = 0


def _pattern(letter: str, number: str, upper: str, lower: str) -> str:
    """What cuts text into the pieces that are merged into tokens, given the classes of characters."""
    lead, suffix = rf"[^\r\n{letter}{number}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    return (
        rf"{lead}[{upper}]*[{lower}]+{suffix}|{lead}[{upper}]+[{lower}]*{suffix}"
        rf"|[{number}]{{1,3}}| ?[^\s{letter}{number}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_PIECE = _pattern(r"\p{L}", r"\p{N}", r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}")
_ASCII_PIECE = re.compile(_pattern("A-Za-z", "0-9", "A-Z", "a-z"), re.ASCII)


@lru_cache(maxsize=2**15)
def count(text: str) -> int:
    return sum(map(_count_part, _PART.findall(text)))


def _count_part(text: str) -> int:
    if _merged_bytes > _MOST_MERGED_BYTES and not text.isascii():  # words recur less in other scripts
        return len(_tiktoken().encode_ordinary(text))
    first, *words = _WORD_START.split(text)
    return _count_pieces(first) + sum(map(_count_word, words))


@cache
def _count_word(word: str) -> int:
    return _count_pieces(" " + word)


def _count_pieces(text: str) -> int:
    if text.isascii():
        return sum(map(_count_piece, _ASCII_PIECE.findall(text)))
    if "Cn" in map(category, text):  # newer than Python's Unicode, so regex and tiktoken may class it differently
        return len(_tiktoken().encode_ordinary(text))
    return sum(map(_count_piece, _unicode_piece().findall(text)))


@cache
def _count_piece(piece: str) -> int:
    global _merged_bytes
    if rank(data := piece.encode()) != NO_RANK:
        return 1
    _merged_bytes += len(data)
    if _merged_bytes > _MOST_MERGED_BYTES or len(data) > _LONGEST_PIECE_BYTES:
        return len(_tiktoken().encode_ordinary(piece))
    return len(_merged(data))


def _merged(piece: bytes) -> list[bytes]:
    """Joins the neighbours that make the token of lowest rank, until no two make a token."""
    parts = [piece[place : place + 1] for place in range(len(piece))]
    joins = [rank(left + right) for left, right in pairwise(parts)]
    while joins and (lowest := min(joins)) != NO_RANK:
        place = joins.index(lowest)
        parts[place] += parts.pop(place + 1)
        del joins[place]
        if place > 0:
            joins[place - 1] = rank(parts[place - 1] + parts[place])
        if place < len(joins):
            joins[place] = rank(parts[place] + parts[place + 1])
    return parts


@cache
def _unicode_piece() -> Any:
    import regex  # type: ignore[import-untyped]

    return regex.compile(_PIECE)


@cache
def _tiktoken() -> "tiktoken.Encoding":
    import tiktoken

    return tiktoken.Encoding("o200k_base", pat_str=_PIECE, mergeable_ranks=ranks(), special_tokens={})
