"""The simulator, run on a selection: where its money went, and what a change would have saved."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, partial, reduce
from itertools import pairwise
from math import hypot, inf, sqrt
from operator import or_
from typing import TypedDict

from turnmeter.report import Finding, Row, counted
from turnmeter.simulator import Call, Change, Thread, rebuild
from turnmeter.simulator.replay import Bill, replay
from turnmeter.store import Store
from turnmeter.store.sampling import KEPT_CALLS, draw_calls

_MANY_CALLS, _SAMPLE_CALLS = 100_000, 2500  # a report on so many has little time left for replays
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
        calls = draw_calls(self._store, self._wanted, self._calls) if self._calls else []
        if 0 < len(calls) < self._calls:
            costs = [call.cost_usd or 0 for call in calls]
            sizes, whole = (
                (costs, self._cost_usd) if any(costs) and self._cost_usd else ([1.0] * len(calls), self._calls)
            )
            _weigh(calls, sizes, whole)
        return calls

    @cached_property
    def threads(self) -> list[Thread]:
        return rebuild(self.calls, len(self.calls) / self._calls if self.is_sample else 1)

    @property
    def is_sample(self) -> bool:
        return 0 < len(self.calls) < self._calls

    @property
    def note(self) -> str | None:
        if not self.is_sample:
            return None
        sessions = counted(len({call.session_id for call in self.calls}), "session")
        return f"Scaled up from a random sample of {sessions}, with {len(self.calls):,} of the {self._calls:,} calls."

    def bill(self, change: Change) -> Bill:
        if change not in self._bills:
            self._bills[change] = replay(self.threads, change, cache(partial(self._catalog_share, change)))
        return self._bills[change]

    def of(self, change: Change) -> float | None:
        """How far the bill would have fallen. It is negative for a change that costs more."""
        if not any(call.prices for call in self.calls):
            return None
        return round(self._replayed_usd - self.bill(change).cost_usd, 9) + 0.0

    def claim(self, change: Change) -> Claim:
        self.changes[options := change.options()] = change
        saving = self.of(change)
        if self.is_sample and not saving:  # a sample may hold none of the calls that a fix is for
            return {"saving_usd": None, "margin_usd": None, "whatif": options}
        return {"saving_usd": saving, "margin_usd": self.margin(change), "whatif": options}

    def margin(self, change: Change) -> float | None:
        """How far a sample's saving may be out: two standard errors of a ratio, with the session as the unit."""
        if not self.is_sample or not self._replayed_usd:
            return None
        replayed = (after - before for before, after in pairwise([0, *self.bill(change).running_usd]))
        drawn = [(thread, usd) for thread, usd in zip(self.threads, replayed, strict=True) if thread[0].weight > 1]
        ratio = sum(usd for _, usd in drawn) / (sum(_weighted_usd(thread) for thread, _ in drawn) or 1)
        errors = defaultdict[str | None, float](float)
        for thread, usd in drawn:
            errors[thread[0].session_id] += (usd - ratio * _weighted_usd(thread)) * sqrt(1 - 1 / thread[0].weight)
        return round(2 * hypot(*errors.values()), 6)

    def together(self, findings: list[Finding]) -> Change:
        """The fixes of all those that save something, so that one replay counts no token twice."""
        saving = [self.changes[each.whatif] for each in findings if each.whatif and (each.saving_usd or 0) > 0]
        return reduce(or_, saving, Change())

    def about(self, calls: Iterable[Call], noun: str) -> str:
        """A count of things, one at each of these calls, for all that they stand for."""
        return "About " * self.is_sample + counted(round(sum(call.weight for call in calls)), noun)

    @cached_property
    def unused_tools(self) -> list[Row]:
        if not self._store.has("catalog"):
            return []
        return self._store.query(f"""
            SELECT * FROM tool_weights
            WHERE calls = 0 AND tokens > 0 AND declared_in >= {_FEWEST_CALLS}
            ORDER BY total_tokens DESC, tool, agent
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
        return _weighted_usd(self.calls)

    def _catalog_share(self, change: Change, catalog_id: str | None, agent: str | None) -> float:
        rows = self.unused_tools if "unused_tools" in change.fixes else []
        unused = {row["tool"] for row in rows if row["agent"] == agent}
        tools = self.declarations.get(catalog_id or "", []) if unused or change.dropped else []
        return max(1 - sum(share for tool, share in tools if tool in unused or change.drops(tool)), 0)


def _weigh(calls: list[Call], sizes: list[float], whole: float) -> None:
    """The lower its odds, the more calls each stands for, so that their sizes add up to the whole.

    Those with the best odds were sure to be drawn, and stand for themselves alone.
    """
    by_odds = defaultdict[float, float](float)
    for call, size in zip(calls, sizes, strict=True):
        by_odds[call.odds] += size
    times = 1.0
    for best in sorted(by_odds, reverse=True):
        times = whole / (sum(size / odds for odds, size in by_odds.items() if odds <= best) or inf)
        if times >= best:
            break
        whole -= by_odds[best]
    for call in calls:
        call.weight = max(times / call.odds, 1)


def _weighted_usd(calls: list[Call]) -> float:
    return sum(call.weight * (call.cost_usd or 0) for call in calls)
