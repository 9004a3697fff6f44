"""A ceiling on a catalog's weight that only comes down, and a goal that never fails."""

from math import ceil

from turnmeter.catalog.ledger import FILE_NAME, WHOLE, Ledger
from turnmeter.catalog.outcome import Problem
from turnmeter.errors import TurnmeterError

_HEADROOM = 0.01
_LEAST_HEADROOM = 10  # enough to reword a sentence, too little for another tool


def ceiling_for(ledger: Ledger, model: str, profile: str | None, tokens: int, lower: bool) -> int | None:
    """The recorded ceiling. With `lower`, it is first brought down to just above today's weight."""
    key = profile or WHOLE
    ceiling = ledger.ceilings.get(model, {}).get(key)
    if lower:
        snug = tokens + max(_LEAST_HEADROOM, ceil(tokens * _HEADROOM))
        if ceiling is None or snug < ceiling:
            ledger.ceilings.setdefault(model, {})[key] = ceiling = snug
            ledger.save()
    elif ceiling is None and (others := [name for name, ceilings in ledger.ceilings.items() if ceilings]):
        raise TurnmeterError(
            f"{FILE_NAME} holds ceilings for {', '.join(others)}, but none for "
            f"{f'the profile {profile}' if profile else 'the whole catalog'} on {model}; set it with --ratchet"
        )
    return ceiling


def over_ceiling(tokens: int, ceiling: int) -> list[Problem]:
    message = f"{tokens:,} tokens is {tokens - ceiling:,} over the ceiling of {ceiling:,}"
    return [Problem("error", "over-ceiling", message)] if tokens > ceiling else []


def distance(tokens: int, goal: int) -> str:
    return f"{tokens - goal:,} to go to the goal of {goal:,}" if tokens > goal else f"the goal of {goal:,} is met"
