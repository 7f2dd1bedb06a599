"""Rule out, by rough scores, the rows of a block that cannot be in a query's answer.

float32 is tried first. Where its margins are too wide to rule out much, or a row is too long or too
short for it, float64 takes over. What is left are the candidates, which the caller scores exactly.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.rough_scores import DOUBLE, SINGLE, Rough, RoughScorer
from embcli.analysis.scores import Prepared, Scores
from embcli.core.batch import positions_within
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import block_rows

_SCORES_PER_BLOCK = 1 << 20
# From here on the product costs more than the reading, and runs best on taller blocks.
_MANY_QUERIES = 32
# One exact score costs about as much as this many rough ones in float64.
_COST_OF_EXACT_SCORE = 64


class Candidates(NamedTuple):
    """Pairs of a query and a row, with bounds on their score, on the rough scale."""

    queries: Ids
    ids: Ids
    lows: Scores
    highs: Scores

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        nothing = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, which: Ids | NDArray[np.bool_]) -> "Candidates":
        return Candidates(self.queries[which], self.ids[which], self.lows[which], self.highs[which])


class CandidateFilter:
    """A row is a candidate if it may reach its query's threshold.

    With `k`, it must also have a chance of being among the best k of its own block.
    `exclude` gives, for each query, the IDs that are never candidates.
    """

    def __init__(
        self,
        queries: Prepared,
        center: Values | None,
        origin: Scores | None,
        k: int | None = None,
        exclude: Sequence[Sequence[int]] = (),
    ) -> None:
        self._queries, self._center, self._origin, self._k = queries, center, origin, k
        self._count, width = queries.values.shape
        self._single = RoughScorer(queries, SINGLE, center, origin)
        self.thresholds = np.full(self._count, -np.inf)  # on the rough scale; the caller sets them
        tallest = block_rows(width) * (4 if self._count >= _MANY_QUERIES else 1)
        self.block_rows = min(tallest, max(1, _SCORES_PER_BLOCK // self._count))
        pairs = sorted((row, query) for query, rows in enumerate(exclude) for row in rows)
        self._excluded_ids, self._excluded_by = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        self._most_excluded = max(map(len, exclude), default=0)

    @cached_property
    def _double(self) -> RoughScorer:
        return RoughScorer(self._queries, DOUBLE, self._center, self._origin)

    def require(self, score: float) -> None:
        """Give all queries one threshold: the worst exact score that is wanted."""
        self.thresholds = self._double.rough_scale(score)

    def candidates(self, start: int, block: Values) -> Iterator[Candidates]:
        ids = np.arange(start, start + len(block))
        for is_last_try in (False, True):
            rough = (self._double if is_last_try else self._single).score(block)
            queries, passed = self._passing(rough, ids)
            affordable = rough.scores.size // _COST_OF_EXACT_SCORE
            if np.count_nonzero(passed) > max(affordable, 2 * (self._k or 0) * self._count):
                if not is_last_try:
                    continue
                passed &= self._first_copies(block)
            if len(queries):
                yield _with_bounds(rough, queries, passed, ids)
            if not len(rough.unscored):
                return
            ids, block = ids[rough.unscored], block[rough.unscored]
        # These rows are too long or too short even for float64, so nothing is known of them.
        passed = np.tile(self._first_copies(block), (self._count, 1))
        passed[self._excluded(ids)] = False
        queries, rows = np.nonzero(passed)
        unbounded = np.full(len(rows), np.inf)
        yield Candidates(queries, ids[rows], -unbounded, unbounded)

    def _passing(self, rough: Rough, ids: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        """The queries that may have a candidate, and for each of them which rows are."""
        scores, k = rough.scores, self._k
        cuts = self.thresholds - rough.query_margins
        queries = np.flatnonzero(scores.max(axis=1) >= cuts)
        if not len(queries):
            return queries, np.empty((0, len(ids)), bool)
        scores[self._excluded(ids)] = -np.inf
        scores, cuts = scores[queries], cuts[queries]
        passed = _at_least(scores, cuts)
        if k and k < len(ids) and np.count_nonzero(passed) > 2 * k * len(queries):
            # The thresholds are still low. The block's own k-th best score is a better one.
            kth_best = np.partition(scores - 2 * rough.row_margins, -k, axis=1)[:, -k]
            passed &= _at_least(scores, kth_best - 2 * rough.query_margins[queries])
        return queries, passed

    def _excluded(self, ids: Ids) -> tuple[Ids, Ids]:
        """Where the excluded pairs are in a matrix of queries x these ascending IDs."""
        span = slice(*np.searchsorted(self._excluded_ids, (ids[0], ids[-1] + 1)))
        places = np.searchsorted(ids, self._excluded_ids[span])
        present = ids[places] == self._excluded_ids[span]
        return self._excluded_by[span][present], places[present]

    def _first_copies(self, block: Values) -> NDArray[np.bool_]:
        """Equal rows tie, and ties go to the lowest IDs, so later copies are never wanted."""
        if self._k is None:
            return np.ones(len(block), bool)
        whole_rows = np.ascontiguousarray(block).view(f"V{block[0].nbytes}").ravel()
        _, groups, sizes = np.unique(whole_rows, return_inverse=True, return_counts=True)
        earlier_copies = np.empty(len(block), np.int64)
        earlier_copies[np.argsort(groups, kind="stable")] = positions_within(sizes)
        return earlier_copies < self._k + self._most_excluded


def _at_least(scores: Values, cuts: Scores) -> NDArray[np.bool_]:
    """The cuts are rounded down to the type of the scores, and kept finite so that -inf fails."""
    largest = np.finfo(scores.dtype).max / 2
    narrow = np.clip(cuts, -largest, largest).astype(scores.dtype)
    return np.asarray(scores >= np.nextafter(narrow, narrow.dtype.type(-np.inf))[:, None])


def _with_bounds(rough: Rough, queries: Ids, passed: NDArray[np.bool_], ids: Ids) -> Candidates:
    places, rows = np.divmod(np.flatnonzero(passed), len(ids))
    queries = queries[places]
    scores, margins = rough.scores[queries, rows].astype(np.float64), rough.query_margins[queries]
    lows = scores - 2 * rough.row_margins[rows] - margins
    return Candidates(queries, ids[rows], lows, scores + margins)
