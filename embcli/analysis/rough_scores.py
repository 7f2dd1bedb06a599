"""Scores from one fast matrix product, each within a known margin of the exact score.

They are shifted and scaled, but rank rows as the metric does. For a query q and a row x:

    cosine     cos(q, x) - cos(q, m)
    dot        q.(x - m) / |q|
    euclidean  (q - m).(x - m) - |x - m|^2 / 2, which is (|q - m|^2 - distance^2) / 2

m is zero for most tables. If the rows all lie close to one point, such as values of 100 +- 0.01,
m is that point. Subtracting it first keeps the small differences that float32 would round away.

A float32 sum of n products is off by at most about n * 2^-24 * |q| |x|, in whatever order it is
added up. The margins are twice that. They have one part for the query and one for the row, so that
a few very long rows do not widen the margins of all the others.
"""

from math import gcd
from typing import Any, NamedTuple

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.scores import Prepared, Scores, centred
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows


class Precision(NamedTuple):
    type: Any
    error_per_value: float
    # For vectors between these lengths, squares and products neither overflow nor underflow.
    shortest: float
    longest: float

    def error(self, width: int) -> float:
        return (width + 16) * self.error_per_value


SINGLE = Precision(np.float32, 2.0**-23, 1e-12, 1e15)
# The exact score is computed in float64 too, so this margin also covers its rounding error.
DOUBLE = Precision(np.float64, 2.0**-50, 1e-100, 1e100)

_SAMPLED_ROWS = 63
_NO_ROWS = np.empty(0, np.int64)


class Rough(NamedTuple):
    """The rough scores of one block. Each already has its row's margin added.

    The exact score is between `score - 2 * row margin - query margin` and `score + query margin`.
    """

    scores: Values  # queries x rows; -inf for a row that was not scored
    row_margins: Values
    query_margins: Scores
    unscored: Ids  # the rows that have an exact score, but that this precision cannot handle


def common_point(matrix: Matrix) -> Scores | None:
    """A point that is much closer to most rows than zero is, if there is one."""
    rows, width = matrix.shape
    count = min(rows, _SAMPLED_ROWS, max(3, block_rows(width)))
    sample = matrix.rows(np.arange(count, dtype=np.int64) * rows // count)
    median = np.sort(sample, axis=0)[count // 2].astype(np.float64)
    length = row_norms(median[None])[0]
    spread = np.sort(row_norms(centred(sample, median)))[count // 2]
    return median if SINGLE.shortest < length < SINGLE.longest and spread < length / 4 else None


class RoughScorer:
    """Scores blocks of rows against a fixed set of queries.

    `center` is subtracted from every row, and changes the scores. `origin` is the point m above,
    and only improves their accuracy. Pass at most one of the two.
    """

    def __init__(
        self, queries: Prepared, precision: Precision, center: Values | None, origin: Scores | None
    ) -> None:
        self._metric, self._precision, self._center = queries.metric, precision, center
        width = queries.values.shape[1]
        self._error, exact_error = precision.error(width), DOUBLE.error(width)
        point = np.zeros(width) if origin is None else origin
        self._origin_length = float(row_norms(point[None])[0])
        # Under cosine, only float32 needs the origin subtracted.
        is_shifted = origin is not None and (self._metric != "cosine" or precision is SINGLE)
        self._shift = origin if is_shifted else center
        self._is_shifted_cosine = is_shifted and self._metric == "cosine"
        with np.errstate(all="ignore"):
            values = queries.values - point if self._metric == "euclidean" else queries.values
            self._lengths = row_norms(values)
            if self._metric == "euclidean":
                self._is_extreme = self._lengths > precision.longest
                margins = self._error * (self._lengths**2 / 2 + precision.shortest**2)
            else:
                self._is_extreme = (self._lengths < 1e-200) | (self._lengths > 1e200)
                values = values / self._lengths[:, None]
                margins = np.full(len(values), self._error)
            # A query with an extreme norm gets scores of zero and an infinite margin.
            values = np.where(self._is_extreme[:, None], 0, values)
        direction = point / (self._origin_length or 1)
        self._along, self._direction = values @ direction, direction.astype(precision.type)
        if self._metric == "dot":
            margins = margins * precision.shortest + exact_error * self._origin_length
        elif self._is_shifted_cosine:
            values = values - self._along[:, None] * direction
            margins = margins * row_norms(values) ** 2 + exact_error
        self._queries = values.astype(precision.type)
        self._query_margins = np.where(self._is_extreme, np.inf, margins)

    def rough_scale(self, score: float) -> Scores:
        """Convert an exact score to the rough scale, which differs for each query."""
        with np.errstate(all="ignore"):
            if self._metric == "cosine":
                scaled = score - self._along
            elif self._metric == "dot":
                scaled = score / self._lengths - self._along * self._origin_length
            else:
                scaled = (self._lengths**2 - np.square(score)) / 2
        return np.where(self._is_extreme, -np.inf, np.minimum(scaled, 1e300))

    def score(self, block: Values) -> Rough:
        min_square, max_square = 0.0, self._precision.longest**2
        with np.errstate(all="ignore"):
            rows = _subtracted(block, self._shift, self._precision.type)
            squares = _squared_norms(rows)
            if self._is_shifted_cosine:
                max_square = (self._origin_length / 3) ** 2
                scores, margins = self._cosines_near_origin(rows, squares)
            elif self._metric == "cosine":
                min_square = self._precision.shortest**2
                scores = self._scaled_product(rows, 1 / np.sqrt(squares))
                margins = np.zeros_like(squares)
                if self._origin_length:
                    scores -= self._along[:, None]
            else:
                is_dot = self._metric == "dot"
                margins = self._error * (np.sqrt(squares) if is_dot else squares)
                scores = np.dot(self._queries, rows.T)
                scores += margins if is_dot else margins - squares / 2
        unscored = _NO_ROWS
        if not (squares.min() >= min_square and squares.max() <= max_square):
            out_of_range = np.flatnonzero(~((squares >= min_square) & (squares <= max_square)))
            scores[:, out_of_range], margins[out_of_range] = -np.inf, 0
            unscored = out_of_range[
                Prepared.of(centred(block[out_of_range], self._center), self._metric).usable
            ]
        return Rough(scores, margins, self._query_margins, unscored)

    def _scaled_product(self, rows: Values, factors: Values) -> Values:
        """queries @ rows.T, times each row's factor. The smaller array is the one scaled."""
        if len(self._queries) > rows.shape[1]:
            return np.asarray(np.dot(self._queries, (rows * factors[:, None]).T))
        scores: Values = np.dot(self._queries, rows.T)
        scores *= factors
        return scores

    def _cosines_near_origin(self, rows: Values, squares: Values) -> tuple[Values, Values]:
        """`rows` holds d = x - m, and each query is its part w at right angles to m. Then

            cos(q, x) - cos(q, m) = w.d / |x| - cos(q, m) * (1 - cos(x, m))

        Every term is small, and so is its rounding error. The margin holds for |d| <= |m| / 3.
        """
        origin, dtype = self._origin_length, self._precision.type
        along = (rows @ self._direction).astype(np.float64)
        lengths = np.sqrt(origin**2 + 2 * origin * along + squares)
        one_minus_cosines = (squares - along**2) / (lengths * (lengths + origin + along))
        margins = (squares.astype(np.float64) * (5 * self._error / origin**2)).astype(dtype)
        scores = self._scaled_product(rows, (1 / lengths).astype(dtype))
        scores -= np.multiply.outer(self._along.astype(dtype), one_minus_cosines.astype(dtype))
        scores += margins
        return scores, margins


def _subtracted(block: Values, point: Values | None, result_type: Any) -> Values:
    """`block - point`, with a rounding error that is small compared with the result."""
    if point is None:
        return block.astype(result_type, copy=False)
    if np.float64 in (block.dtype, result_type):
        return centred(block, point).astype(result_type, copy=False)
    # Two float32 subtractions are as accurate here as one in float64, and much faster.
    rounded = point.astype(np.float32)
    rows, remainder = block - rounded, (point - rounded).astype(np.float32)
    if remainder.any():
        rows -= remainder
    return rows


def _squared_norms(rows: Values) -> Values:
    # vecdot is fastest, but releases the GIL only for more than 500 vectors. So that other threads
    # can run, a smaller block has each of its rows split into several vectors.
    pieces = gcd(rows.shape[1], 1 << (500 // len(rows)).bit_length())
    if pieces == 1:
        return np.asarray(np.vecdot(rows, rows))
    cut = rows.reshape(len(rows), pieces, -1)
    return np.asarray(np.vecdot(cut, cut).sum(axis=1))
