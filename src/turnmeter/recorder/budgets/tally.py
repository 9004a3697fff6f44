"""What a marked turn has spent, for the program itself to read."""

from msgspec import Struct

from turnmeter.events.calls import Call, Usage

_MAX_UNPRICED = 1000  # calls wait to be priced until someone asks, since loading the prices takes a moment


class Spent(Struct, frozen=True, kw_only=True):
    """The calls that have ended, with those of nested turns. The figures are the report's, and hold no estimate."""

    calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    # A call reported no usage, billed for something with no price, or may be in another process.
    lower_bound: bool = False


class Left(Struct, frozen=True, kw_only=True):
    """Of the tightest budget for each limit. None where there is no limit."""

    calls: float | None = None
    tokens: float | None = None
    usd: float | None = None
    seconds: float | None = None


class Tally(Struct, gc=False):
    """Its caller holds the lock."""

    _unpriced: list[tuple[Call, int]] = []
    _calls: int = 0
    _tokens: int = 0
    _usd: float = 0.0
    _incomplete: int = 0
    has_work_elsewhere: bool = False

    def add(self, call: Call, sign: int = 1) -> None:
        self._unpriced.append((call, sign))
        if len(self._unpriced) >= _MAX_UNPRICED:
            self.spent()

    def spent(self) -> Spent:
        from turnmeter.recorder.budgets.charges import bill

        while self._unpriced:
            call, sign = self._unpriced.pop()
            billed, usage = bill(call), call.usage or Usage()
            self._calls += sign * (not call.embedding)
            self._tokens += sign * ((usage.input_tokens or 0) + (usage.output_tokens or 0))
            self._usd += sign * (billed.cost_usd or 0)
            self._incomplete += sign * (billed.cost_missing or billed.usage_missing)
        lower_bound = self._incomplete > 0 or self.has_work_elsewhere
        return Spent(calls=self._calls, tokens=self._tokens, usd=round(self._usd, 12), lower_bound=lower_bound)
