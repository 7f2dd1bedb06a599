"""Fast float32 scores, each within a known margin of the true one.

They rank as the metric does, on a scale of their own. For a query q and a row x:

    cosine     q.x / (|q| |x|)
    dot        q.x / |q|
    euclidean  q.x - |x|^2 / 2, which is (|q|^2 - distance^2) / 2

A float32 sum of n products is off by at most about n * 2^-24 of the sum of their sizes, in whatever
order it is added up, and that sum is at most |q| |x|. The margins are four times that.
"""

from math import gcd, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.analysis.scores import Prepared, Scores, centred
from embcli.core.dtypes import Ids, Values

# Between these lengths, float32 squares and products neither overflow nor lose more than rounding.
_SHORTEST, _LONGEST = 1e-12, 1e15
_NO_ROWS = np.empty(0, np.int64)


class Rough(NamedTuple):
    scores: NDArray[np.float32]  # queries x rows; -inf for a row that float32 cannot score
    margins: Scores  # for each query
    unscored: Ids  # those of the -inf rows that do have a score in float64


class RoughScorer:
    def __init__(self, queries: Prepared) -> None:
        self._metric, values = queries.metric, queries.values
        self._lengths = row_norms(values)
        self._error: float = (values.shape[1] + 8) * 2.0**-22
        # A query that float32 cannot hold scores zero everywhere, and rules nothing out.
        if self._metric == "euclidean":
            self._blind, scale = self._lengths > _LONGEST, np.ones(len(values))
        else:
            self._blind, scale = (self._lengths < 1e-200) | (self._lengths > 1e200), self._lengths
        scale = np.where(self._blind, np.inf, scale)
        self._queries = (values / scale[:, None]).astype(np.float32)
        self._cosine_margins = np.full(len(values), self._error)
        self._blind_margins: Scores = np.where(self._blind, np.inf, 0.0)

    def score(self, block: Values, center: Values | None) -> Rough:
        cosine = self._metric == "cosine"
        with np.errstate(all="ignore"):
            rows = (block if center is None else block - center).astype(np.float32, copy=False)
            squares = _squares(rows)
            scores = np.dot(self._queries, rows.T)
            if cosine:
                scores *= 1 / np.sqrt(squares)
            elif self._metric == "euclidean":
                scores -= squares / 2
        least, unscored = _SHORTEST**2 if cosine else 0, _NO_ROWS
        if not (squares.min() >= least and squares.max() <= _LONGEST**2):
            odd = np.flatnonzero(~((squares >= least) & (squares <= _LONGEST**2)))
            scores[:, odd], squares[odd] = -np.inf, 0
            vectors = centred(block[odd], center)
            unscored = odd[np.isfinite(vectors).all(axis=1) & (vectors.any(axis=1) | (not cosine))]
        return Rough(scores, self._margins(squares), unscored)

    def _margins(self, squares: Values) -> Scores:
        if self._metric == "cosine":
            return self._cosine_margins
        longest = sqrt(squares.max()) + _SHORTEST
        if self._metric == "dot":
            return self._error * longest + self._blind_margins
        reach = np.minimum(self._lengths, _LONGEST) + longest
        return np.asarray(self._error * reach**2 + self._blind_margins)


def _squares(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    # vecdot is the fastest, but lets other threads run only over 500 vectors: so cut wide rows up.
    pieces = gcd(rows.shape[1], 1 << (500 // len(rows)).bit_length())
    if pieces == 1:
        return np.asarray(np.vecdot(rows, rows))
    cut = rows.reshape(len(rows), pieces, -1)
    return np.asarray(np.vecdot(cut, cut).sum(axis=1))
