"""What chance alone does in a random table. The audit reports only what lies beyond that.

A row of 768 random numbers is never half as long as the others. A row of 2 often is.
"""

from math import exp, log, sqrt

from embcli.analysis.precision import log_choices

# Each test may raise a false alarm on this share of fresh tables.
FALSE_ALARMS = 1e-5


def ratio_range(rows: int, width: int) -> tuple[float, float]:
    """The range that every random row's length stays in, as a multiple of the median length.

    It holds for distances from any fixed point too, which vary less than lengths do.
    """
    shortest, longest = _length_range(width, FALSE_ALARMS / rows)
    # The median of a few rows varies too. It is off only if half the rows fall in one tail.
    tail = (1 - sqrt(1 - FALSE_ALARMS ** (2 / rows))) / 2
    low_median, high_median = _length_range(width, tail)
    return shortest / high_median, longest / low_median


def is_beyond_luck(trials: int, hits: int, log_chance: float) -> bool:
    """`log_chance` is that of one given set of `hits` trials all hitting."""
    return log_choices(trials, hits) + log_chance < log(FALSE_ALARMS)


def _length_range(width: int, chance: float) -> tuple[float, float]:
    """The root mean squares that `width` normal values fall below, or above, with that chance.

    Chernoff's bound on both tails of a mean square x is (x * exp(1 - x)) ** (width / 2).
    """
    excess = 1 - 2 * log(chance) / width
    low, high = 0.0, 2 * excess
    for _ in range(2000):  # Each solves x - log(x) = excess, closing in from the safe side.
        low, high = exp(low - excess), excess + log(high)
    return sqrt(low), sqrt(high)
