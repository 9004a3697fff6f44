"""Calls, tokens and nanodollars, as whole numbers, so that no sum drifts."""

Amount = tuple[int, int, int]

NOTHING: Amount = (0, 0, 0)
NO_CEILING = 2**62
NO_CEILINGS: Amount = (NO_CEILING,) * 3
NANO = 1e9


def plus(one: Amount, other: Amount) -> Amount:
    return one[0] + other[0], one[1] + other[1], one[2] + other[2]


def minus(one: Amount, other: Amount) -> Amount:
    return one[0] - other[0], one[1] - other[1], one[2] - other[2]


def is_under(amount: Amount, ceilings: Amount) -> bool:
    return amount[0] < ceilings[0] and amount[1] < ceilings[1] and amount[2] < ceilings[2]
