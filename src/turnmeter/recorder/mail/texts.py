"""Finds known messages inside a longer text, in one pass however many messages there are.

Texts are compared as words, so that quoting, indenting or wrapping one in JSON does not hide it.
"""

import re
from bisect import insort
from collections.abc import Iterator
from itertools import accumulate, compress, count
from typing import NamedTuple

from xxhash import xxh3_64_digest

from turnmeter.recorder.prompts import DIGEST_ENCODING

_OPENING_WORDS = 3
_SHORT_WORDS = 6  # a text with fewer could be part of any sentence, so it counts only where it stands alone
_PROBE_WORDS = 5
_END_PROBES, _SPREAD_PROBES = 3, 10
_PARTIAL_SHARE = 0.3

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])")
_words_and_gaps = re.compile(r"(\W+)").split


def _pieces(text: str) -> list[str]:
    """Words at the even places and gaps at the odd ones. The first and last words may be empty."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "\n", text)
    return _words_and_gaps(text)


class Fingerprint:
    __slots__ = ("chars", "digest", "first_word", "key", "opening", "probes", "word_sum", "words")

    def __init__(self, text: str) -> None:
        words = tuple(filter(None, _pieces(text)[::2]))
        self.chars, self.words = len(text), len(words)
        self.digest = xxh3_64_digest(text.encode(DIGEST_ENCODING, "replace"))
        self.key = hash(words or text)  # shared by texts that read alike
        self.first_word = hash(words[0]) if words else 0
        self.opening, self.word_sum = hash(words[:_OPENING_WORDS]), sum(map(hash, words))
        starts = range(0, len(words) - _PROBE_WORDS + 1, _PROBE_WORDS)
        chosen = {*starts[:_END_PROBES], *starts[:: len(starts) // _SPREAD_PROBES + 1], *starts[-_END_PROBES:]}
        self.probes = tuple(hash(words[start : start + _PROBE_WORDS]) for start in sorted(chosen))

    @property
    def is_short(self) -> bool:
        return self.words < _SHORT_WORDS


class Found(NamedTuple):
    at: int  # in characters
    chars: int
    key: int
    whole: bool


class Finder:
    def __init__(self) -> None:
        self._texts: dict[int, Fingerprint] = {}
        self._first_words: set[int] = set()
        self._lengths: dict[int, list[int]] = {}  # in words, by opening
        self._word_sums: set[int] = set()
        self._probes: dict[int, Fingerprint | None] = {}  # None where several texts share one

    def add(self, text: Fingerprint) -> None:
        if not text.words or text.key in self._texts:
            return
        self._texts[text.key] = text
        self._first_words.add(text.first_word)
        self._word_sums.add(text.word_sum)
        if text.words not in (lengths := self._lengths.setdefault(text.opening, [])):
            insort(lengths, text.words)
        for probe in text.probes:
            self._probes[probe] = text if self._probes.get(probe, text) is text else None

    def find(self, text: str) -> list[Found]:
        """In order. A message that is only quoted inside another is not found."""
        pieces = _pieces(text)
        words, offsets = pieces[::2], list(accumulate(map(len, pieces), initial=0))
        found, rest = [], 0
        probed: dict[Fingerprint, dict[int, int]] = {}
        for start, known in self._wholes(words, pieces[1::2]):
            self._probe(words, rest, start, probed)
            found.append(Found(offsets[2 * start], known.chars, known.key, True))
            rest = start + known.words
        self._probe(words, rest, len(words), probed)
        for known, starts in probed.items():
            if _is_enough(known.probes, starts):
                at, end = offsets[2 * min(starts.values())], offsets[2 * (max(starts.values()) + _PROBE_WORDS) - 1]
                found.append(Found(at, min(end - at, known.chars), known.key, False))
        return sorted(found)

    def _wholes(self, words: list[str], gaps: list[str]) -> Iterator[tuple[int, Fingerprint]]:
        hashes = list(map(hash, words))
        sums, free = list(accumulate(hashes, initial=0)), 0
        for start in compress(count(), map(self._first_words.__contains__, hashes)):
            if start >= free and (known := self._longest_at(start, words, gaps, sums)):
                yield start, known
                free = start + known.words

    def _longest_at(self, start: int, words: list[str], gaps: list[str], sums: list[int]) -> Fingerprint | None:
        for size in range(_OPENING_WORDS, 0, -1):
            for length in reversed(self._lengths.get(hash(tuple(words[start : start + size])), ())):
                end = start + length
                if end <= len(words) and sums[end] - sums[start] in self._word_sums:
                    known = self._texts.get(hash(tuple(words[start:end])))
                    if known and not (known.is_short and " " in (*gaps[start - 1 : start], *gaps[end - 1 : end])):
                        return known
        return None

    def _probe(self, words: list[str], start: int, end: int, probed: dict[Fingerprint, dict[int, int]]) -> None:
        runs = list(map(hash, zip(*(words[start + shift : end] for shift in range(_PROBE_WORDS)), strict=False)))
        for at in compress(count(), map(self._probes.get, runs)):
            if known := self._probes[runs[at]]:
                probed.setdefault(known, {}).setdefault(runs[at], start + at)


def _is_enough(probes: tuple[int, ...], present: dict[int, int]) -> bool:
    """A good part of the text is there, or else its opening or its close."""
    ends = probes[:_END_PROBES], probes[-_END_PROBES:]
    return len(present) > 1 and (
        len(present) >= _PARTIAL_SHARE * len(probes) or any(all(probe in present for probe in end) for end in ends)
    )
