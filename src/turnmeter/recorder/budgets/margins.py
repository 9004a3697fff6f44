"""What a call reserves on top of its estimate. Whoever uses this holds the recorder's lock.

A request does not say how long an uncapped reply will be, or how many tokens its text makes. So a model's first calls
reserve for the worst, and later ones for the most by which an estimate has really fallen short.
"""

from collections.abc import Callable

from turnmeter.budgets.amounts import NOTHING, Amount
from turnmeter.recorder.budgets.charges import excess
from turnmeter.recorder.recent import Recent

Kind = tuple[str | None, bool]  # the model, and whether the request caps its output

_TRUSTED_AFTER = 32  # replies
_UNSEEN = 0, NOTHING


class Margins:
    def __init__(self) -> None:
        self._seen: Recent[Kind, tuple[int, Amount]] = Recent(256)  # how many replies, and the largest shortfall

    def of(self, kind: Kind, estimate: Amount, at_worst: Callable[[], Amount]) -> Amount:
        replies, shortfall = self._seen.get(kind, _UNSEEN)
        if replies >= _TRUSTED_AFTER:
            return shortfall
        # It fades slowly, since the short replies of a burst are the first to end.
        _, tokens, usd = excess(at_worst(), estimate)
        return excess((0, tokens // (1 + replies), usd // (1 + replies)), NOTHING, shortfall)

    def learn(self, kind: Kind, estimate: Amount, actual: Amount, is_reply: bool) -> None:
        replies, shortfall = self._seen.get(kind, _UNSEEN)
        if replies < _TRUSTED_AFTER or actual[1] > estimate[1] or actual[2] > estimate[2]:
            self._seen[kind] = replies + is_reply, excess(actual, estimate, shortfall)
