"""The simulator, run on a selection: where its money went, and what a change would have saved."""

from collections import defaultdict
from functools import cache, cached_property, reduce
from itertools import pairwise
from math import hypot, sqrt
from operator import or_
from typing import TypedDict

from turnmeter.report import Finding, Row, counted
from turnmeter.simulator import Call, Change, Thread, rebuild
from turnmeter.simulator.replay import Bill, replay
from turnmeter.store import Store
from turnmeter.store.sampling import KEPT_CALLS, draw_calls

_MANY_CALLS, _SAMPLE_CALLS = 100_000, 1000  # a report on so many has little time left for replays
_FEWEST_CALLS = 50  # before a tool's silence means anything


class Claim(TypedDict):
    """The fields of a finding that say what its fix would save."""

    saving_usd: float | None
    margin_usd: float | None
    whatif: str | None


NO_CLAIM = Claim(saving_usd=None, margin_usd=None, whatif=None)


class Savings:
    """`calls` and `cost_usd` are of the selected calls that have a prompt. A sample is scaled to them."""

    def __init__(self, store: Store, calls: int, cost_usd: float | None, most_calls: int | None = None) -> None:
        self._store, self._calls, self._cost_usd = store, calls, cost_usd
        self._wanted = most_calls or (KEPT_CALLS if calls <= _MANY_CALLS else _SAMPLE_CALLS)
        self._bills: dict[Change, Bill] = {}
        self.changes: dict[str, Change] = {}  # those that findings have named, by their `whatif`

    @cached_property
    def calls(self) -> list[Call]:
        return draw_calls(self._store, self._wanted, self._calls) if self._calls else []

    @cached_property
    def threads(self) -> list[Thread]:
        return rebuild(self.calls, 1 / self.times)

    @cached_property
    def times(self) -> float:
        """How many calls each one that is replayed stands for."""
        return max(self._calls / len(self.calls), 1) if self.calls else 1

    @cached_property
    def dollars(self) -> float:
        """And how many dollars each of theirs does."""
        return (self._cost_usd or 0) / self._replayed_usd if self.times > 1 and self._replayed_usd else 1

    @property
    def note(self) -> str | None:
        if self.times == 1:
            return None
        sessions = counted(len({call.session_id for call in self.calls}), "session")
        return f"Scaled up from a random sample of {sessions}, with {len(self.calls):,} of the {self._calls:,} calls."

    def bill(self, change: Change) -> Bill:
        """Of the calls that are replayed."""
        if change not in self._bills:
            self._bills[change] = replay(self.threads, change, cache(lambda id: self._catalog_share(change, id)))
        return self._bills[change]

    def of(self, change: Change) -> float | None:
        """How far the bill would have fallen. It is negative for a change that costs more."""
        if not any(call.prices for call in self.calls):
            return None
        return round((self._replayed_usd - self.bill(change).cost_usd) * self.dollars, 9) + 0.0

    def claim(self, change: Change) -> Claim:
        self.changes[options := change.options()] = change
        saving = self.of(change)
        if self.times > 1 and not saving:  # a sample may hold none of the calls that a fix is for
            return {"saving_usd": None, "margin_usd": None, "whatif": options}
        return {"saving_usd": saving, "margin_usd": self.margin(change), "whatif": options}

    def margin(self, change: Change) -> float | None:
        """How far a sample's saving may be out: two standard errors of a ratio, with the session as the unit."""
        if self.times == 1 or not self._replayed_usd:
            return None
        bill, errors = self.bill(change), defaultdict[str | None, float](float)
        ratio = bill.cost_usd / self._replayed_usd
        for thread, (before, after) in zip(self.threads, pairwise([0, *bill.running_usd]), strict=True):
            errors[thread[0].session_id] += after - before - ratio * sum(call.cost_usd or 0 for call in thread)
        return round(2 * hypot(*errors.values()) * sqrt(1 - 1 / self.times) * self.dollars, 6)

    def together(self, findings: list[Finding]) -> Change:
        """The fixes of all those that save something, so that one replay counts no token twice."""
        saving = [self.changes[each.whatif] for each in findings if each.whatif and (each.saving_usd or 0) > 0]
        return reduce(or_, saving, Change())

    def about(self, count: int, noun: str) -> str:
        """A count of what was replayed, for all that it stands for."""
        return "About " * (self.times > 1) + counted(round(count * self.times), noun)

    @cached_property
    def unused_tools(self) -> list[Row]:
        if not self._store.has("catalog"):
            return []
        return self._store.query(f"""
            SELECT * FROM tool_weights
            WHERE calls = 0 AND tokens > 0 AND declared_in >= {_FEWEST_CALLS}
            ORDER BY total_tokens DESC, tool
        """)

    @cached_property
    def declarations(self) -> dict[str, list[tuple[str, float]]]:
        """Each replayed catalog's tools, with their shares of it."""
        found: dict[str, list[tuple[str, float]]] = {}
        if ids := tuple(sorted({call.catalog_id for call in self.calls if call.catalog_id})):
            select = "SELECT catalog_id, tool, share FROM tool_declarations WHERE catalog_id IN $ids ORDER BY tool"
            for row in self._store.query(select, {"ids": ids}):
                found.setdefault(row["catalog_id"], []).append((row["tool"], row["share"]))
        return found

    @cached_property
    def _replayed_usd(self) -> float:
        return sum(call.cost_usd or 0 for call in self.calls)

    def _catalog_share(self, change: Change, catalog_id: str | None) -> float:
        unused = {row["tool"] for row in self.unused_tools} if "unused_tools" in change.fixes else set()
        tools = self.declarations.get(catalog_id or "", []) if unused or change.dropped else []
        return max(1 - sum(share for tool, share in tools if tool in unused or change.drops(tool)), 0)
