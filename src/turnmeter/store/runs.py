"""Which run is the latest. Times alone would not do, since a clock can be set back."""

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from turnmeter.segments import NO_FOLLOW
from turnmeter.store.ownership import give_to_owner

REMEMBERED = 1000

_JOURNAL = "runs.log"
_LINE_BYTES = 64
_SKEW_S = 300  # between machines


def note_end(root: Path, run_id: str) -> None:
    """The order of these lines is the order in which runs ended, whatever the clock said."""
    with suppress(OSError):
        descriptor = os.open(root / _JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND | NO_FOLLOW, 0o600)
        with open(descriptor, "w", encoding="utf-8") as journal:
            journal.write(f"{time.time():.6f} {run_id}\n")
        give_to_owner(root / _JOURNAL)


def latest_first(root: Path, last_event_s: Mapping[str, float]) -> list[str]:
    """By their last events, unless those cannot have happened when they say.

    A run whose last event is dated after the end of a run that outlasted it goes just before that run. Any other that
    is dated in the future goes before all.
    """
    now_s = time.time()
    order = {run: (last_s <= now_s + _SKEW_S, last_s, 0) for run, last_s in last_event_s.items()}
    bound_s, place_s = math.inf, math.inf
    for age, (ended_s, run) in enumerate(_ends(root)):
        if run in order:
            last_s = min(last_event_s[run], ended_s) if last_event_s[run] <= bound_s else place_s
            order[run] = last_s <= now_s + _SKEW_S, last_s, -age
            bound_s, place_s = min((bound_s, place_s), (ended_s, last_s))
    return sorted(order, key=order.__getitem__, reverse=True)


def _ends(root: Path) -> list[tuple[float, str]]:
    """The latest first."""
    found = []
    with suppress(OSError), (root / _JOURNAL).open("rb") as journal:
        start = journal.seek(max(journal.seek(0, os.SEEK_END) - REMEMBERED * _LINE_BYTES, 0))
        for line in journal.read().decode(errors="replace").splitlines()[bool(start) :]:
            with suppress(ValueError):
                ended_s, run = line.split()
                found.append((float(ended_s), run))
    return found[::-1]
