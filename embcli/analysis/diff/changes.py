"""How each row changed, in one pass over both tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff.matching import MatchedRows, Pairs
from embcli.analysis.norms import row_norms
from embcli.analysis.precision import log_choices, relative_step
from embcli.analysis.scan import scan
from embcli.analysis.scores import Prepared, Scores
from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix, block_rows
from embcli.core.messages import option

# How far a scaled row may be from the common factor, as a fraction of its length. This allows for
# float32 rounding over millions of training steps. A coarser type is allowed twice its epsilon.
_RESIDUAL = 1e-4
_FALSE_FACTORS = 1e-3
_VANISHED = 1e-2
_SAMPLED_ROWS = 64
_WINDOW_BYTES = 128 << 20
# Fetching one row by itself costs about as much as reading this many bytes in order.
_BYTES_FOR_ONE_FETCH = 2000
# Below this many rows that are out of order, fetching them one by one takes no time.
_FEW_JUMPS = 1 << 16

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
    turns: Scores  # 1 - cosine. 0 for an identical row, and else NaN where there is no cosine
    factor: float | None  # of the scaled rows
    largest_difference: float  # of one value. NaN if a value became NaN, or stopped being one

    def count(self, state: State) -> int:
        return int(np.count_nonzero(self.states == state))

    @property
    def most_differ(self) -> bool:
        return 2 * self.count(State.IDENTICAL) < len(self.states)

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
    cosines: Scores
    largest: float


def changes_between(pairs: Pairs, atol: float, measure: Measure | None = None) -> Changes:
    states, distances = np.zeros(pairs.rows, np.uint8), np.zeros(pairs.rows)
    along, across = np.zeros(pairs.rows), np.full(pairs.rows, np.inf, np.float32)
    turns, largest = np.zeros(pairs.rows), 0.0

    for moves in _all_moves(pairs, atol, measure):
        states[moves.places], distances[moves.places] = State.CHANGED, moves.distances
        along[moves.places], across[moves.places] = moves.along, np.minimum(moves.across, 1)
        turns[moves.places] = 1 - moves.cosines
        largest = float(np.maximum(largest, moves.largest))
    factor = None
    if states.any():
        factor, scaled = _common_factor(pairs, along, across, int(np.count_nonzero(states)))
        states[scaled] = State.SCALED
    return Changes(states, distances, turns, factor, largest)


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
        return _moves(first + start, a, b, _lost_difference(part, start, a, b), atol, measure)

    for first, part in _in_windows(pairs):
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
        growth = np.hypot(1 + stretch, across)
        scores = np.clip((1 + stretch) / growth, -1, 1)
    # Where a row all but vanished, or has an extreme length, that arithmetic loses its digits.
    if len(odd := np.flatnonzero(~((growth > _VANISHED) & (growth < np.inf)))):
        scores[odd] = Prepared.of(a[odd], "cosine").scores(Prepared.of(b[odd], "cosine"))
    kept, distances = ~(sizes <= atol), measure(steps) if measure else distances
    moves = (start + rows[kept], distances[kept], 1 + stretch[kept], across[kept], scores[kept])
    return _Moves(*moves, float(sizes.max()))


def _lost_difference(pairs: Pairs, start: int, a: Values, b: Values) -> Scores | None:
    """What `b - a` lacks, as float64 rounds 64-bit integers beyond 2^53. None if nothing."""
    lost_a, lost_b = _rounding_error(pairs.a, start, a), _rounding_error(pairs.b, start, b)
    if lost_a is None:
        return lost_b
    return -lost_a if lost_b is None else lost_b - lost_a


def _rounding_error(matrix: Matrix, start: int, values: Values) -> Scores | None:
    if not dtypes.may_be_rounded(values, matrix.dtype):
        return None
    stored = matrix.stored_integers(np.arange(start, start + len(values)))
    if stored is None:
        raise EmbcliError(
            f"a table holds {matrix.dtype} values beyond 2^53, which embcli cannot compare exactly "
            "in that format",
            f"Save it as .npy or safetensors, or compare rounded values with "
            f"{option('dtype', 'float64')}.",
        )
    return dtypes.rounding_error(stored, values)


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


def _in_windows(pairs: Pairs) -> Iterator[tuple[int, Pairs]]:
    """Consecutive parts of the pairs, each with the place at which it starts.

    Where it is faster, B's rows for one part are gathered in a single pass over B, and then held in
    memory. That is so for narrow rows. Otherwise there is one part, the whole.
    """
    a, b = pairs
    if not (isinstance(a, MatchedRows) and isinstance(b, MatchedRows) and _is_worth_gathering(b)):
        yield 0, pairs
        return
    step = max(1, _WINDOW_BYTES // _row_bytes(b))
    values = np.empty((min(step, pairs.rows), b.shape[1]), dtypes.value_type(b.dtype))
    for start in range(0, pairs.rows, step):
        ids_a, ids_b = a.ids[start : start + step], b.ids[start : start + step]
        _gather(b.table, ids_b, values)
        yield start, Pairs(MatchedRows(a.table, ids_a), _Gathered(b.table, ids_b, values))


def _row_bytes(matrix: Matrix) -> int:
    return matrix.shape[1] * dtypes.value_type(matrix.dtype).itemsize


def _is_worth_gathering(rows: MatchedRows) -> bool:
    passes = -(-rows.shape[0] * _row_bytes(rows) // _WINDOW_BYTES)
    read_in_order = passes * rows.table.shape[0] * _row_bytes(rows)
    jumps = int(np.count_nonzero(rows.ids[1:] < rows.ids[:-1]))
    # In a shuffled table every row is a jump, and half of them go backwards.
    return jumps >= _FEW_JUMPS and read_in_order < 2 * jumps * _BYTES_FOR_ONE_FETCH


def _gather(table: Matrix, ids: Ids, out: Values) -> None:
    places = np.full(table.shape[0], -1, np.int32)
    places[ids] = np.arange(len(ids), dtype=np.int32)
    whole_rows = out.view(f"V{out.strides[0]}").ravel()  # one item for each row copies fastest

    def copy(start: int, block: Values) -> None:
        targets = places[start : start + len(block)]
        wanted = np.flatnonzero(targets >= 0)
        rows = np.ascontiguousarray(block, out.dtype).view(whole_rows.dtype).ravel()
        whole_rows[targets[wanted]] = rows[wanted]

    for _ in scan(table, copy, "reordering"):
        pass


class _Gathered(MatchedRows):
    def __init__(self, table: Matrix, ids: Ids, values: Values) -> None:
        super().__init__(table, ids)
        self._values = values

    def read(self, start: int, stop: int) -> Values:
        return self._values[start:stop].copy()
