"""A thread's prompts as they would have been under a change."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from operator import attrgetter

from turnmeter.simulator.calls import Block, Call, History
from turnmeter.simulator.changes import KEPT_TURNS, LONG_TURNS, Change
from turnmeter.simulator.misses import is_compacted

_turn = attrgetter("turn")


class Prompt:
    """It is moved from call to call. Its messages are `front`, and then the real ones from `first` on, edited."""

    def __init__(self, change: Change, tokens_of: Callable[[Block], float]) -> None:
        self._change, self._tokens_of = change, tokens_of
        self._history = History([], [0])
        self._ends = [0.0]  # as in the history, with each block at its changed size
        self._first = self._first_turn = 0
        self._front = 0.0  # a summary, or the messages that were really trimmed
        self.catalog = self.opening = self.tokens = 0.0
        self.common = 0.0  # how much of its messages is as in the last prompt that was sent
        self.is_reshaped = False  # whether its messages have since started elsewhere than the real ones

    def move_to(self, call: Call, last: Call | None, catalog_share: float) -> None:
        if call.history is not self._history:
            self._replace_history(call, last)
        ends = self._ends
        for block in call.history.blocks[len(ends) - 1 : call.length]:
            ends.append(ends[-1] + self._tokens_of(block))
        if last and call.turn != last.turn:
            self._slide(call)
        self.catalog = call.catalog * catalog_share
        self.opening = self.catalog + call.opening - call.catalog
        self.tokens = self.opening + self._front + ends[-1] - ends[self._first]

    def sent(self) -> None:
        self.common, self.is_reshaped = self.tokens - self.opening, False

    def place(self, call: Call, position: float) -> float:
        """Where a position in the real prompt has moved to."""
        if position >= call.context_size:
            return self.tokens
        if position <= call.catalog:
            return position * self.catalog / call.catalog if position else 0
        if (tokens := position - call.opening) <= 0:
            return self.opening + tokens
        real, ends = call.history.ends, self._ends
        n = bisect_right(real, tokens, hi=call.length) - 1
        moved = ends[n] + (ends[n + 1] - ends[n]) * (tokens - real[n]) / (real[n + 1] - real[n] or 1)
        return self.opening + self._front + moved - ends[self._first] if moved >= ends[self._first] else self.opening

    def earlier_tokens(self, call: Call) -> float:
        """Of the messages that a summary could stand for: all but the newest."""
        return self._front + self._ends[max(call.length - len(call.new), self._first)] - self._ends[self._first]

    def compact(self, call: Call, tokens: float) -> None:
        self.tokens += tokens - self.earlier_tokens(call)
        self._start_at(max(call.length - len(call.new), self._first), tokens)

    def _start_at(self, first: int, front: float) -> None:
        self._first, self._front, self.common, self.is_reshaped = first, front, 0, True

    def _slide(self, call: Call) -> None:
        keep = self._change.keep_turns
        if "trim_history" in self._change.fixes and call.turn - self._first_turn >= LONG_TURNS:
            self._first_turn = call.turn - KEPT_TURNS
        if keep is not None:
            self._first_turn = max(self._first_turn, call.turn - keep)
        if (first := bisect_left(call.history.blocks, self._first_turn, hi=call.length, key=_turn)) > self._first:
            self._start_at(first, self._change.briefing_tokens)

    def _replace_history(self, call: Call, last: Call | None) -> None:
        before, history = self._ends, call.history
        held, after_first = self._front + before[-1] - before[self._first], len(before) - 1 - self._first
        old = call.length - len(call.new)
        self._history, self._ends = history, [0.0]
        for block in history.blocks[:old]:
            self._ends.append(self._ends[-1] + self._tokens_of(block))
        if last and call.rewritten and "history_rewritten" in self._change.fixes and not is_compacted(call, last):
            self._first, self._front = 0, held - self._ends[-1]
        elif self._first and after_first < old:  # the real cut fell in what the change had already left out
            self._first = old - after_first
        elif call.rewritten:
            self.common = 0 if self._first else min(self.common, self._ends[min(history.common, old)])
            self._first, self._front = 0, 0
        else:
            self._first = min(self._first, old)
