"""What may be different when the traffic is billed again."""

import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase

from turnmeter.report import listed
from turnmeter.simulator.misses import OF_THE_OPENING

MENDS = (*OF_THE_OPENING, "history_rewritten", "probably_expired")
FIXES = (*MENDS, "not_cached", "written_never_read", "reask", "loop", "unused_tools", "trim_history")
LONG_TURNS, KEPT_TURNS = 8, 2  # the fix `trim_history` cuts the one to the other, so that the cache seldom breaks
SUMMARY_TOKENS = 2000


@dataclass(frozen=True, kw_only=True)
class Change:
    fixes: frozenset[str] = frozenset()  # each is one of FIXES, perhaps with ":" and whom it is for
    model: str | None = None
    cache: bool | None = None
    caps: tuple[tuple[str, int], ...] = ()  # a pattern of tools, and characters
    dropped: tuple[str, ...] = ()  # patterns of tools
    keep_turns: int | None = None
    briefing_tokens: float = 0  # that stand for the turns which are not kept
    compact_at: int | None = None
    summary_tokens: float = SUMMARY_TOKENS  # what the summariser writes
    compacted_tokens: float | None = None  # of the messages that then stand for the history, if not just the summary

    @classmethod
    def fixing(cls, *fixes: str) -> "Change":
        return cls(fixes=frozenset(fixes))

    def __or__(self, other: "Change") -> "Change":
        """Both. Where they disagree, the first holds."""
        return Change(
            fixes=self.fixes | other.fixes,
            model=self.model or other.model,
            cache=other.cache if self.cache is None else self.cache,
            caps=self.caps + other.caps,
            dropped=self.dropped + other.dropped,
            keep_turns=other.keep_turns if self.keep_turns is None else self.keep_turns,
            compact_at=self.compact_at or other.compact_at,
        )

    def mends(self, fix: str | None) -> bool:
        return fix is not None and (fix in self.fixes or fix.partition(":")[0] in self.fixes)

    def cap(self, tool: str | None) -> int | None:
        return min((chars for pattern, chars in self.caps if fnmatchcase(tool or "", pattern)), default=None)

    def drops(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.dropped)

    def options(self) -> str:
        """As `turnmeter whatif` takes it."""
        pairs = [("--fix", fix) for fix in sorted(self.fixes)]
        pairs += [("--cap-result", f"{tool}={chars}") for tool, chars in self.caps]
        pairs += [("--drop-tool", tool) for tool in self.dropped]
        cache = None if self.cache is None else "on" if self.cache else "off"
        single = {"model": self.model, "cache": cache, "keep-turns": self.keep_turns, "compact-at": self.compact_at}
        pairs += [(f"--{name}", str(value)) for name, value in single.items() if value is not None]
        return shlex.join(word for pair in pairs for word in pair)

    def assumptions(self) -> list[str]:
        rules = {fix.partition(":")[0] for fix in self.fixes}
        ideal = ["--cache on"] * bool(self.cache) + sorted(rules & {*MENDS, "not_cached"})
        found = ["It assumes the same calls and replies, and says nothing of quality."]
        if ideal:
            found.append(f"With {listed(ideal)}, the calls concerned hit the cache whenever its rules allow.")
        found.append("Other misses are kept as they happened." if ideal else "Cache misses are kept as they happened.")
        if self.model:
            found.append(f"{self.model} is taken to count the same tokens.")
        if self.caps or self.compact_at or self.keep_turns is not None or "trim_history" in rules:
            found.append("The model is taken not to fetch again what was cut.")
        if self.compact_at:
            found.append(f"Each summary takes one more call, and is {self.summary_tokens:,.0f} tokens long.")
        return found
