"""How alike two vectors are, in float64.

A pair gets the same score, to the last bit, whatever batch it is in. A BLAS matrix product does
not guarantee that, so the sums here use numpy's own addition.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.scan import scan
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows
from embcli.core.notices import warn
from embcli.core.wording import counted

Metric = Literal["cosine", "dot", "euclidean"]
Scores = NDArray[np.float64]

_SAMPLED_ROWS = 2000
# Independent of the block size, because grouping a sum differently changes its last bits.
_VALUES_PER_SUM = 1 << 18


class Prepared(NamedTuple):
    """Vectors in float64 with their squared norms, computed once and reused for many scores."""

    metric: Metric
    values: Scores
    squares: Scores  # NaN for a vector that has no score: not finite, or zero under cosine

    @classmethod
    def of(cls, vectors: Values, metric: Metric) -> "Prepared":
        largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        with np.errstate(all="ignore"):
            if metric == "cosine":
                # Scaled so that no square overflows or underflows, and parallel vectors tie.
                values = np.divide(vectors, largest[:, None], dtype=np.float64, order="C")
            else:
                values = np.ascontiguousarray(vectors, dtype=np.float64)
            squares = np.square(values).sum(axis=1)
        return cls(metric, values, np.where(np.isfinite(largest), squares, np.nan))

    @property
    def usable(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.squares)

    def take(self, which: slice | Ids) -> "Prepared":
        return Prepared(self.metric, self.values[which], self.squares[which])

    def scores(self, other: "Prepared") -> Scores:
        """Score vector i against vector i of `other`. If either holds one vector, it broadcasts."""
        return self.ranking_scores(other)[0]

    def ranking_scores(self, other: "Prepared") -> tuple[Scores, Scores]:
        """The scores, and a second sort key for those beyond the range of float64.

        Dot products of 2e400 and 3e400 are both infinity. Their keys still tell which is larger.
        """
        usable = self.usable & other.usable
        tie_breaks = np.zeros(len(usable))
        with np.errstate(all="ignore"):
            if self.metric == "euclidean":
                scores = _lengths(self.values - other.values)
                if (extreme := np.isinf(scores) & usable).any():
                    left, right = self._both_at(other, extreme)
                    tie_breaks[extreme] = _lengths(np.ldexp(left, -12) - np.ldexp(right, -12))
            else:
                scores = (self.values * other.values).sum(axis=1)
                sizes = np.sqrt(self.squares * other.squares)
                if self.metric == "cosine":
                    scores = np.clip(scores / sizes, -1, 1)
                elif (extreme := ~((sizes > 0) & (sizes < np.inf)) & usable).any():
                    scores[extreme], tie_breaks[extreme] = _extreme_dots(
                        *self._both_at(other, extreme)
                    )
        return np.where(usable, scores + 0.0, np.nan), tie_breaks

    def _both_at(self, other: "Prepared", which: NDArray[np.bool_]) -> tuple[Scores, Scores]:
        left, right = np.broadcast_arrays(self.values, other.values)
        return left[which], right[which]


def _extreme_dots(left: Scores, right: Scores) -> tuple[Scores, Scores]:
    """Dot products and their tie-breaks. Exponents are added separately, so nothing overflows."""
    (left, left_exponents), (right, right_exponents) = np.frexp(left), np.frexp(right)
    products, exponents = left * right, left_exponents + right_exponents
    largest = exponents.max(axis=1, where=products != 0, initial=-3000)
    sums = np.ldexp(products, exponents - largest[:, None]).sum(axis=1)
    scores = np.ldexp(sums, largest)
    is_huge, is_tiny = np.isinf(scores), np.abs(scores) < np.finfo(np.float64).tiny
    rescaled = np.ldexp(sums, largest + np.where(is_huge, -1100, 1200))
    return scores, np.where(is_huge | is_tiny, rescaled, 0)


def _lengths(vectors: Scores) -> Scores:
    lengths: Scores = np.sqrt(np.square(vectors).sum(axis=1))
    extreme = (lengths < 1e-140) | np.isinf(lengths)
    lengths[extreme] = np.hypot.reduce(np.abs(vectors[extreme]), axis=1)
    return lengths


def warn_of_unusable_rows(count: int, metric: Metric) -> None:
    if count:
        why = "zero or not finite" if metric == "cosine" else "not finite"
        warn(f"{counted(count, 'row is', 'rows are')} {why}, and left out")


def scores_against(one: Prepared, many: Prepared) -> Scores:
    """One row of a similarity matrix."""
    step = max(1, block_rows(many.values.shape[1]) // 4)
    starts = range(0, len(many.values), step)
    return np.concatenate([many.take(slice(start, start + step)).scores(one) for start in starts])


def unit_rows(vectors: Values) -> Scores:
    """Each vector at length one. A zero or non-finite vector becomes NaN."""
    prepared = Prepared.of(vectors, "cosine")
    return np.asarray(prepared.values / np.sqrt(prepared.squares)[:, None])


def centred(vectors: Values, center: Values | None) -> Values:
    if center is None:
        return vectors
    with np.errstate(all="ignore"):
        return np.asarray(np.subtract(vectors, center, dtype=np.float64))


def mean_row(matrix: Matrix) -> Scores:
    """The mean of the finite rows. It stays in float64: rounding it would shift every score."""
    rows, width = matrix.shape
    shrink = 2.0 ** -rows.bit_length()  # a power of two: prevents overflow without rounding

    def summed(start: int, block: Values) -> tuple[Scores, int]:
        with np.errstate(all="ignore"):
            total = block.sum(axis=0, dtype=np.float64) * shrink
        if np.isfinite(total).all():
            return total, len(block)
        finite = block[np.isfinite(block).all(axis=1)].astype(np.float64)
        return (finite * shrink).sum(axis=0), len(finite)

    total, count = np.zeros(width), 0
    for part, finite_rows in scan(
        matrix, summed, "centring", step=max(1, _VALUES_PER_SUM // width)
    ):
        total += part
        count += finite_rows
    return total / (max(count, 1) * shrink)


def sampled_ids(rows: int, most: int, seed: int = 0) -> Ids:
    """All IDs, or `most` random ones in ascending order."""
    if rows <= most:
        return np.arange(rows, dtype=np.int64)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False)).astype(np.int64)


def typical_cosine(
    matrix: Matrix, center: Values | None = None, within: int | None = None
) -> float | None:
    """The mean cosine of two different rows, over a fixed sample. None if no two rows have one."""
    rows, width = matrix.shape
    ids = sampled_ids(min(rows, within or rows), _SAMPLED_ROWS)
    total, count, step = np.zeros(width), 0, block_rows(width)
    for start in range(0, len(ids), step):
        units = unit_rows(centred(matrix.rows(ids[start : start + step]), center))
        units = units[~np.isnan(units[:, 0])]
        total += units.sum(axis=0)
        count += len(units)
    # For n unit vectors, |sum|^2 = n + the sum of the cosines of all ordered pairs.
    return float((total @ total - count) / (count * (count - 1))) if count > 1 else None
