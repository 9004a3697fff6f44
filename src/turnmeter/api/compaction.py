"""`turnmeter.should_compact`. The reading side is loaded only when it is called."""

import math
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from turnmeter.errors import TurnmeterError
from turnmeter.recorder.context import working_turn
from turnmeter.recorder.live import writer
from turnmeter.report import counted
from turnmeter.segments import data_directory

if TYPE_CHECKING:
    from turnmeter.analysis.topics.cache.thread_history import History
    from turnmeter.simulator.ahead import Payback

_REREAD_SECONDS = 300
_ASSUMED_KEPT_SHARE = 0.2
_ASSUMED_SUMMARY_TOKENS = 2000


@dataclass(frozen=True)
class Advice:
    """True if compacting now should save money. A figure that is not known is None."""

    compact: bool
    reason: str
    break_even_calls: float | None = None
    remaining_calls: float | None = None
    saving_usd: float | None = None  # over the remaining calls, less the cost of compacting

    def __bool__(self) -> bool:
        return self.compact


def should_compact(
    context_tokens: int,
    *,
    agent: str | None = None,
    model: str | None = None,
    remaining_calls: float | None = None,
    compacted_tokens: int | None = None,
    summary_tokens: int | None = None,
) -> Advice:
    """Whether a summary of a context this large would pay for itself in the calls that remain.

    What is not given comes from the agent's recorded history, which is read at most once in five minutes. The agent
    is by default that of the current turn. Where the answer cannot be known, it is no, with the reason.
    """
    given = {"remaining_calls": remaining_calls, "compacted_tokens": compacted_tokens, "summary_tokens": summary_tokens}
    for name, count in {"context_tokens": context_tokens, **{k: v for k, v in given.items() if v is not None}}.items():
        if not isinstance(count, int | float) or not 0 <= count < math.inf:
            raise TurnmeterError(f"{name} must be a number, zero or more, not {count!r}")
    try:
        history = _history(data_directory(), agent or working_turn()[1], int(time.monotonic() // _REREAD_SECONDS))
    except TurnmeterError as error:
        return Advice(False, f"The history could not be read: {error}")
    if not (model := model or history.latest.get("model")):
        return Advice(False, "No call of this agent is recorded. Pass model and remaining_calls.")
    found = _payback(history, model, context_tokens, compacted_tokens, summary_tokens)
    if found is None:
        return Advice(False, f"{model} is unpriced. Add its rates under [[prices]] in turnmeter.toml.")
    if (needed := found.break_even_calls) is None:
        return Advice(False, "Compacting would not make a call any cheaper.")
    basis = ""
    if remaining_calls is None:
        remaining_calls, threads = history.remaining_calls(context_tokens)
        basis = f", judging by {counted(threads, 'thread')} that got this far"
    reason = f"Compacting pays after {needed:,.1f} calls"
    if remaining_calls is None:
        return Advice(False, f"{reason}, but no earlier thread got this far. Pass remaining_calls.", needed)
    reason += f", and {remaining_calls:,.1f} remain{basis}."
    return Advice(remaining_calls > needed, reason, needed, remaining_calls, found.net_usd(remaining_calls))


@lru_cache(maxsize=256)
def _history(root: Path, agent: str | None, period: int) -> "History":
    from turnmeter.analysis.topics.cache.thread_history import read_history

    return read_history(root, agent, writer.run_id)


def _payback(history: "History", model: str, tokens: int, after: int | None, summary: int | None) -> "Payback | None":
    from turnmeter.simulator.ahead import Outlook
    from turnmeter.simulator.repricing import listed

    usual, now = history.usual, time.time()
    host = history.latest.get("host") if model == history.latest.get("model") else None
    prefix = min(history.latest.get("prefix_tokens", 0), tokens)
    if after is None:
        after = round(usual.get("after_tokens") or prefix + _ASSUMED_KEPT_SHARE * (tokens - prefix))
    if summary is None:
        summary = round(usual.get("summary_tokens") or min(_ASSUMED_SUMMARY_TOKENS, max(after - prefix, 0)))
    if (prices := listed(host, model, None, now, tokens)) is None:
        return None
    cold_share, caches = usual.get("cold_share") or 0, not usual.get("uncached")
    outlook = Outlook(model, prices, prefix, tokens - prefix, cold_share, caches, host, now)
    return outlook.compacting(max(after - prefix, 0), summary)
