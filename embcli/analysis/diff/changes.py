"""How each row changed, in one pass over both tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff.integers import lost_difference
from embcli.analysis.diff.matching import Pairs
from embcli.analysis.diff.windows import in_windows
from embcli.analysis.norms import row_norms
from embcli.analysis.precision import log_choices, relative_step
from embcli.analysis.scan import scan
from embcli.analysis.scores import Prepared, Scores
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import block_rows

# How far a scaled row may be from the common factor, as a fraction of its length. This allows for
# float32 rounding over millions of training steps. A coarser type is allowed twice its epsilon.
_RESIDUAL = 1e-4
_FALSE_FACTORS = 1e-3
_SAMPLED_ROWS = 64

# From the changes of some rows to the distances by which those rows are ranked.
Measure = Callable[[Scores], Scores]


class State(IntEnum):
    IDENTICAL = 0
    SCALED = 1
    CHANGED = 2


@dataclass(frozen=True, eq=False)
class Changes:
    """Each array has one entry for each pair of rows."""

    states: NDArray[np.uint8]
    distances: Scores
    factor: float | None  # of the scaled rows
    largest_difference: float  # of one value. NaN if a value became NaN, or stopped being one

    def count(self, state: State) -> int:
        return int(np.count_nonzero(self.states == state))

    def furthest(self, most: int) -> Ids:
        """The pairs that differ, furthest first. NaN comes first, and ties keep their order."""
        places = np.flatnonzero(self.states != State.IDENTICAL)
        keys = -self.distances[places]
        keys[np.isnan(keys)] = -np.inf
        if 0 < most < len(places):
            kept = keys <= np.partition(keys, most - 1)[most - 1]
            places, keys = places[kept], keys[kept]
        return places[np.argsort(keys, kind="stable")[:most]]


class _Moves(NamedTuple):
    """The rows that differ. B = `along` * A + a remainder that is `across` times as long as A."""

    places: Ids
    distances: Scores
    along: Scores
    across: Scores
    largest: float


def changes_between(pairs: Pairs, atol: float, measure: Measure | None = None) -> Changes:
    states, distances = np.zeros(pairs.rows, np.uint8), np.zeros(pairs.rows)
    along, across = np.zeros(pairs.rows), np.full(pairs.rows, np.inf, np.float32)
    largest = 0.0

    for moves in _all_moves(pairs, atol, measure):
        states[moves.places], distances[moves.places] = State.CHANGED, moves.distances
        along[moves.places], across[moves.places] = moves.along, np.minimum(moves.across, 1)
        largest = float(np.maximum(largest, moves.largest))
    factor = None
    if states.any():
        factor, scaled = _common_factor(pairs, along, across, int(np.count_nonzero(states)))
        states[scaled] = State.SCALED
    return Changes(states, distances, factor, largest)


def cosines(pairs: Pairs, places: Ids) -> Scores:
    """NaN where a row is zero or not finite."""
    scores, step = np.empty(len(places)), block_rows(pairs.a.shape[1])
    for start in range(0, len(places), step):
        a, b = (Prepared.of(side.rows(places[start : start + step]), "cosine") for side in pairs)
        scores[start : start + step] = a.scores(b)
    return scores


def _all_moves(pairs: Pairs, atol: float, measure: Measure | None) -> Iterator[_Moves]:
    def compare(first: int, part: Pairs, start: int, a: Values) -> _Moves | None:
        b = part.b.read(start, start + len(a))
        return _moves(first + start, a, b, lost_difference(part, start, a, b), atol, measure)

    for first, part in in_windows(pairs):
        yield from filter(None, scan(part.a, partial(compare, first, part), "comparing"))


def _moves(
    start: int, a: Values, b: Values, lost: Scores | None, atol: float, measure: Measure | None
) -> _Moves | None:
    """`lost` is the part of b - a that was lost in reading them as floats."""
    rows = np.flatnonzero((a != b if lost is None else (a != b) | (lost != 0)).any(axis=1))
    if not len(rows):
        return None
    if len(rows) < len(a):
        a, b = a[rows], b[rows]
    with np.errstate(all="ignore"):
        # One allocation is faster than two: malloc keeps it for the next block.
        before, steps = np.empty((2, *a.shape))
        before[:], steps[:] = a, b
        steps -= before
        if lost is not None:
            steps += lost[rows]
        sizes = _largest_in_rows(steps)
        if np.isnan(sizes).any():
            # NaN that stayed NaN, and infinity that stayed so, did not move.
            steps[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
            sizes = _largest_in_rows(steps)
        distances, lengths = row_norms(steps), row_norms(before)
        # Project b - a, not b: a small change would be lost in subtracting large sums.
        stretch = np.einsum("ij,ij->i", before, steps) / lengths / lengths
        across = np.sqrt(np.maximum((distances / lengths) ** 2 - stretch**2, 0))
    kept, distances = ~(sizes <= atol), measure(steps) if measure else distances
    moves = (start + rows[kept], distances[kept], 1 + stretch[kept], across[kept])
    return _Moves(*moves, float(sizes.max()))


def _largest_in_rows(steps: Scores) -> Scores:
    largest: Scores = np.maximum(steps.max(axis=1), -steps.min(axis=1))
    return largest


def _common_factor(
    pairs: Pairs, along: Scores, across: NDArray[np.float32], differing: int
) -> tuple[float | None, Ids]:
    """The factor that explains the most rows, and those rows. None if chance explains them too."""
    first = min(pairs.rows, _SAMPLED_ROWS)
    step = max(relative_step(side.dtype, side.read(0, first)) for side in pairs)
    tolerance = max(_RESIDUAL, 2 * step)
    # A scaled row kept its direction, is not zero, and changed mainly along that direction.
    kept_direction = (across <= tolerance) & (along > tolerance)
    places = np.flatnonzero(kept_direction & (2 * across < abs(along - 1)))
    if not len(places):
        return None, places
    factors = np.sort(along[places])
    ends = np.searchsorted(factors, factors * (1 + tolerance), side="right")
    densest = int(np.argmax(ends - np.arange(len(factors))))
    factor = float(factors[(densest + ends[densest] - 1) // 2])
    residuals, change = np.hypot(along[places] - factor, across[places]), abs(factor - 1)
    fits = residuals <= min(tolerance * max(factor, 1), change / 2)
    count = int(fits.sum())
    if not count:
        return None, places[:0]
    # The log probability of this fit by chance: one value sets the factor, and all the others must
    # land this close to it. It matters in narrow tables: with one column, every change is a
    # scaling.
    closeness = min(0.5, max(float(np.median(residuals[fits])), step / 4) / change)
    log_chance = log_choices(differing, count) + (count * pairs.a.shape[1] - 1) * log(closeness)
    return (factor, places[fits]) if log_chance < log(_FALSE_FACTORS) else (None, places[:0])
