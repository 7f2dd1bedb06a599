"""Use rough scores to rule out the rows of a block that cannot be in a query's answer.

float32 is tried first. float64 takes over if the error margins let too many rows through, or if a
row's norm is outside float32's safe range. The caller scores the remaining candidates exactly.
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
# With this many queries the matrix product costs more than reading, and larger blocks are faster.
_MANY_QUERIES = 32
# One exact score costs about as much as this many rough ones in float64.
_COST_OF_EXACT_SCORE = 64


class Candidates(NamedTuple):
    """Pairs of a query and a row, with a lower and an upper bound on each rough score."""

    queries: Ids
    ids: Ids
    lower_bounds: Scores
    upper_bounds: Scores

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        nothing = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, which: Ids | NDArray[np.bool_]) -> "Candidates":
        return Candidates(
            self.queries[which], self.ids[which], self.lower_bounds[which], self.upper_bounds[which]
        )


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
        most_rows = block_rows(width) * (4 if self._count >= _MANY_QUERIES else 1)
        self.block_rows = min(most_rows, max(1, _SCORES_PER_BLOCK // self._count))
        pairs = sorted((row, query) for query, rows in enumerate(exclude) for row in rows)
        self._excluded_ids, self._excluded_by = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        self._most_excluded = max(map(len, exclude), default=0)

    @cached_property
    def _double(self) -> RoughScorer:
        return RoughScorer(self._queries, DOUBLE, self._center, self._origin)

    def set_threshold(self, score: float) -> None:
        """Set every query's threshold from the worst exact score that the caller accepts."""
        self.thresholds = self._double.rough_scale(score)

    def candidates(self, start: int, block: Values) -> Iterator[Candidates]:
        ids = np.arange(start, start + len(block))
        for use_float64 in (False, True):
            rough = (self._double if use_float64 else self._single).score(block)
            queries, passed = self._passing(rough, ids)
            exact_score_budget = rough.scores.size // _COST_OF_EXACT_SCORE
            if np.count_nonzero(passed) > max(exact_score_budget, 2 * (self._k or 0) * self._count):
                if not use_float64:
                    continue
                passed &= self._first_copies(block)
            if len(queries):
                yield _with_bounds(rough, queries, passed, ids)
            if not len(rough.unscored):
                return
            ids, block = ids[rough.unscored], block[rough.unscored]
        # These rows' norms are too extreme even for float64. With no bounds, all are candidates.
        passed = np.tile(self._first_copies(block), (self._count, 1))
        passed[self._excluded(ids)] = False
        queries, rows = np.nonzero(passed)
        unbounded = np.full(len(rows), np.inf)
        yield Candidates(queries, ids[rows], -unbounded, unbounded)

    def _passing(self, rough: Rough, ids: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        """The queries that may have a candidate, and a mask of their candidates: queries x rows."""
        scores, k = rough.scores, self._k
        cutoffs = self.thresholds - rough.query_margins
        queries = np.flatnonzero(scores.max(axis=1) >= cutoffs)
        if not len(queries):
            return queries, np.empty((0, len(ids)), bool)
        scores[self._excluded(ids)] = -np.inf
        scores, cutoffs = scores[queries], cutoffs[queries]
        passed = _at_least(scores, cutoffs)
        if k and k < len(ids) and np.count_nonzero(passed) > 2 * k * len(queries):
            # Early in a scan the thresholds are low. The block's k-th best score is a higher bound.
            kth_best = np.partition(scores - 2 * rough.row_margins, -k, axis=1)[:, -k]
            passed &= _at_least(scores, kth_best - 2 * rough.query_margins[queries])
        return queries, passed

    def _excluded(self, ids: Ids) -> tuple[Ids, Ids]:
        """The indexes of the excluded pairs in a matrix of queries x `ids`, which are sorted."""
        span = slice(*np.searchsorted(self._excluded_ids, (ids[0], ids[-1] + 1)))
        places = np.searchsorted(ids, self._excluded_ids[span])
        present = ids[places] == self._excluded_ids[span]
        return self._excluded_by[span][present], places[present]

    def _first_copies(self, block: Values) -> NDArray[np.bool_]:
        """Mask out repeats. Ties go to the lowest IDs, so only a row's first k copies can win."""
        if self._k is None:
            return np.ones(len(block), bool)
        whole_rows = np.ascontiguousarray(block).view(f"V{block[0].nbytes}").ravel()
        _, groups, sizes = np.unique(whole_rows, return_inverse=True, return_counts=True)
        earlier_copies = np.empty(len(block), np.int64)
        earlier_copies[np.argsort(groups, kind="stable")] = positions_within(sizes)
        return earlier_copies < self._k + self._most_excluded


def _at_least(scores: Values, cutoffs: Scores) -> NDArray[np.bool_]:
    """Compare each query's scores with its cutoff, in the scores' own dtype for speed.

    Cutoffs are rounded down so that no candidate is lost, and kept finite so that -inf fails.
    """
    largest = np.finfo(scores.dtype).max / 2
    rounded = np.clip(cutoffs, -largest, largest).astype(scores.dtype)
    return np.asarray(scores >= np.nextafter(rounded, rounded.dtype.type(-np.inf))[:, None])


def _with_bounds(rough: Rough, queries: Ids, passed: NDArray[np.bool_], ids: Ids) -> Candidates:
    places, rows = np.divmod(np.flatnonzero(passed), len(ids))
    queries = queries[places]
    scores, margins = rough.scores[queries, rows].astype(np.float64), rough.query_margins[queries]
    lower_bounds = scores - 2 * rough.row_margins[rows] - margins
    return Candidates(queries, ids[rows], lower_bounds, scores + margins)
