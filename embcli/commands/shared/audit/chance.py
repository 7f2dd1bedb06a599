"""Bounds on what happens by chance in a random table. The audit reports only what exceeds them.

A row of 768 random numbers is never half as long as the others. A row of 2 often is.
"""

from math import exp, log, sqrt

from embcli.analysis.precision import log_choices

# The false-alarm rate that each test is allowed on a new random table.
FALSE_ALARMS = 1e-5


def ratio_range(rows: int, width: int) -> tuple[float, float]:
    """The range that every random row's length stays in, as a multiple of the median length.

    It holds for distances from any fixed point too, which vary less than lengths do.
    """
    shortest, longest = _length_range(width, FALSE_ALARMS / rows)
    # The median of a few rows varies too, but it is in a tail only if half the rows are.
    tail = (1 - sqrt(1 - FALSE_ALARMS ** (2 / rows))) / 2
    low_median, high_median = _length_range(width, tail)
    return shortest / high_median, longest / low_median


def is_significant(trials: int, hits: int, log_chance: float) -> bool:
    """Whether `hits` out of `trials` is too unlikely to be chance.

    `log_chance` is the log probability that one given set of `hits` trials all succeed.
    """
    return log_choices(trials, hits) + log_chance < log(FALSE_ALARMS)


def _length_range(width: int, chance: float) -> tuple[float, float]:
    """The root mean squares that `width` normal values fall below, or above, with that chance.

    Chernoff's bound on both tails of a mean square x is (x * exp(1 - x)) ** (width / 2).
    """
    excess = 1 - 2 * log(chance) / width
    low, high = 0.0, 2 * excess
    for _ in range(2000):  # fixed-point iteration for both roots of x - log(x) = excess
        low, high = exp(low - excess), excess + log(high)
    return sqrt(low), sqrt(high)
