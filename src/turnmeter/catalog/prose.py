"""Sentences in descriptions, and which of them are protected from diets and from loss."""

import re
from collections.abc import Iterator
from functools import lru_cache

from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import parameter_descriptions

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n|\n(?=\s{0,8}[-*\d])")
_NOT = r"\b(?:never|not|don['\u2019]t)\b"
_SAFETY = {
    "injection": (
        r"\buntrusted\b|prompt injection|\btreat\b.{0,60}\bas (?:\w+ )?data\b"
        rf"|{_NOT} (?:as )?(?:an? )?(?:orders?|instructions?|commands?)\b(?! [a-z]+ed\b| by)"
        rf"|(?:{_NOT}.{{0,20}}\b(?:follow|obey|execute|act on)|\bignore)\b"
        r".{0,40}\b(?:orders|instructions?|commands)\b"
    ),
    "consent": (
        r"\b(?:confirm|ask|check with)\b.{0,80}\b(?:before|first)\b"
        r"|\b(?:without|requires?|get|obtain|after|unless|until)\b.{0,40}\b(?:confirmation|consent|(?:user|caller)(?:'s)?"
        r" (?:\w+ )?(?:approval|permission|confirm\w*|agree\w*))\b"
    ),
    "irreversible": r"\b(?:cannot|can['\u2019]t) be (?:undone|reversed)\b|\birreversible\b",
    "secrecy": rf"{_NOT}.{{0,20}}\b(?:reveal|disclose|share|expose|leak|read (?:out|aloud))\b",
}
_SAFETY_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _SAFETY.items()}


def texts(tool: Tool) -> list[str]:
    return [tool.description, *parameter_descriptions(tool)]


def sentences(text: str) -> Iterator[str]:
    return (" ".join(words) for part in _SENTENCE_END.split(text) if (words := part.split()))


def plain(text: str) -> str:
    """Only the words, so that case, punctuation and line breaks make no difference."""
    return " " + " ".join(re.findall(r"\w+", text.casefold())) + " "


class Protection:
    def __init__(self, marked: list[str]) -> None:
        self._marked = {
            plain(sentence): sentence for text in marked for sentence in sentences(text) if plain(sentence).strip()
        }

    def covers(self, sentence: str) -> bool:
        return bool(_kinds(sentence)) or any(mark in plain(sentence) for mark in self._marked)

    def lost(self, old: list[str], new: list[str]) -> list[str]:
        """A marked sentence must stay word for word. A safety instruction may be reworded as another of its kind."""
        before, after = (dict.fromkeys(s for text in side for s in sentences(text)) for side in (old, new))
        if not (gone := [sentence for sentence in before if sentence not in after]):
            return []
        had, has = plain(" ".join(before)), plain(" ".join(after))
        lost = [sentence for mark, sentence in self._marked.items() if mark in had and mark not in has]
        replaced = {kind for sentence in after if sentence not in before for kind in _kinds(sentence)}
        lost += [sentence for sentence in gone if _kinds(sentence) - replaced and plain(sentence) not in has]
        return list({plain(sentence): sentence for sentence in lost}.values())


@lru_cache(maxsize=2**14)
def _kinds(sentence: str) -> frozenset[str]:
    lowered = sentence.lower()
    return frozenset(kind for kind, pattern in _SAFETY_PATTERNS.items() if pattern.search(lowered))
