"""95% intervals."""

import math

_T_BY_DEGREES = (12.706, 4.303, 3.182, 2.776, 2.571)
_Z = 1.959964


def t_critical(degrees: float) -> float:
    """The 97.5th percentile of Student's t: from a table, and past it by the Cornish-Fisher expansion."""
    if degrees < len(_T_BY_DEGREES) + 1:
        return _T_BY_DEGREES[max(int(degrees), 1) - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def difference_margin(*samples: tuple[int, float]) -> float:
    """Half the width of Welch's interval for the difference of two means, each given as its size and variance."""
    variance = sum(each / size for size, each in samples)
    if variance == 0:
        return 0
    degrees = variance**2 / sum((each / size) ** 2 / (size - 1) for size, each in samples)
    return t_critical(degrees) * math.sqrt(variance)
