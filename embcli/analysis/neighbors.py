"""The exact nearest rows of many queries, in few passes over a table.

Each block is first scored roughly, by a matrix product whose error has a known bound. Only the rows
that could be among a query's best k are read again and scored in float64. So the answer is that of
a plain float64 search, whatever the blocks, the threads and the other queries.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from embcli.analysis.candidates import CandidateFilter, Candidates
from embcli.analysis.rough_scores import common_point
from embcli.analysis.scan import scan
from embcli.analysis.scores import Metric, Prepared, Scores, centred
from embcli.core.batch import NO_ROW, positions_within
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows
from embcli.core.threads import ordered_map

_QUERIES_PER_PASS = 4096
_QUERY_VALUES_PER_PASS = 1 << 22
_RESULTS_PER_PASS = 1 << 19
_TIES_KEPT = 1 << 14


class Neighbors(NamedTuple):
    """A row for each query, best first. Padded with NO_ROW if fewer than k were found."""

    ids: Ids
    scores: Scores  # under "euclidean" these are distances, so the least comes first


@dataclass(frozen=True, eq=False)
class Search:
    """An exact k-nearest-neighbour search. To find 5 neighbours of row 7, other than itself:

        Search(matrix, k=5).nearest(matrix.read(7, 8), exclude=[[7]])

    Ties go to the lower ID. A vector with NaN or infinity has no score, and nor has a zero vector
    under cosine. As a row it is never returned, and as a query it gets no neighbours.
    """

    matrix: Matrix
    k: int = 10
    metric: Metric = "cosine"
    center: Values | None = None  # subtracted from each row; the caller centres the queries
    within: int | None = None  # search only the first N rows
    progress_label: str | None = "searching"

    @cached_property
    def origin(self) -> Scores | None:
        """A point near most rows, if any. Subtracting it makes rough scores more accurate."""
        return common_point(self.matrix.for_scanning()) if self.center is None else None

    @property
    def most_found(self) -> int:
        return min(self.k, self.matrix.shape[0], self.within or self.k)

    @property
    def queries_per_pass(self) -> int:
        by_width = _QUERY_VALUES_PER_PASS // self.matrix.shape[1]
        return max(1, min(_QUERIES_PER_PASS, by_width, _RESULTS_PER_PASS // self.most_found))

    def nearest(self, queries: Values, exclude: Sequence[Sequence[int]] = ()) -> Neighbors:
        """`exclude` gives, for each query, the IDs to leave out of its answer."""
        shape, step = (len(queries), self.most_found), self.queries_per_pass
        found = Neighbors(np.full(shape, NO_ROW, dtype=np.int64), np.full(shape, np.nan))
        for start in range(0, len(queries), step):
            prepared = Prepared.of(queries[start : start + step], self.metric)
            usable = np.flatnonzero(prepared.usable)
            if not len(usable):
                continue
            left_out = [exclude[start + place] for place in usable.tolist()] if len(exclude) else []
            best, scores = _Pass(self, prepared.take(usable), left_out).run()
            places = (start + usable[best.queries], positions_within(np.bincount(best.queries)))
            found.ids[places], found.scores[places] = best.ids, scores
        return found


class MostIsolated:
    """Tracks the queries that are furthest from their nearest row, the most isolated first."""

    def __init__(self, metric: Metric, count: int = 5) -> None:
        self._sign, self._count = -1 if metric == "euclidean" else 1, count
        self.ids, self.nearest = np.empty(0, np.int64), np.empty(0, np.int64)
        self.scores: Scores = np.empty(0)

    def add(self, query_ids: Ids, found: Neighbors) -> None:
        answered = found.ids[:, 0] != NO_ROW
        scores = np.append(self.scores, found.scores[answered, 0])
        kept = np.argsort(self._sign * scores, kind="stable")[: self._count]
        self.ids = np.append(self.ids, query_ids[answered])[kept]
        self.nearest = np.append(self.nearest, found.ids[answered, 0])[kept]
        self.scores = scores[kept]


class _Pass:
    """One scan. Its threads share the best candidates so far.

    Each query's k-th best score so far is a lower bound, and rows below it are skipped.
    """

    def __init__(self, search: Search, queries: Prepared, exclude: Sequence[Sequence[int]]) -> None:
        self._search, self._queries, self._k = search, queries, search.most_found
        self._matrix = search.matrix.for_scanning()
        self._filter = CandidateFilter(queries, search.center, search.origin, self._k, exclude)
        self._result_count = self._k * len(queries.values)
        self._found: list[Candidates] = []
        self._added_since_pruning = 0
        self._lock = threading.Lock()

    def run(self) -> tuple[Candidates, Scores]:
        """The best k of each query with their exact scores, ordered by query and then by rank."""
        label, stop = self._search.progress_label, self._search.within
        for _ in scan(self._matrix, self._visit, label, stop, self._filter.block_rows):
            pass
        return self._best(self._pruned())

    def _visit(self, start: int, block: Values) -> None:
        for found in self._filter.candidates(start, block):
            with self._lock:
                self._found.append(found)
                self._added_since_pruning += len(found.ids)
                if self._added_since_pruning >= self._result_count:
                    kept = self._pruned()
                    # The bounds cannot separate near ties, so score those exactly before there are
                    # many.
                    if len(kept.ids) > 2 * self._result_count + _TIES_KEPT:
                        kept = self._best(kept)[0]
                    self._found, self._added_since_pruning = [kept], 0

    def _pruned(self) -> Candidates:
        """Raise the thresholds, and drop the candidates that cannot reach them."""
        found, thresholds = Candidates.joined(self._found), self._filter.thresholds
        order = np.lexsort((-found.lower_bounds, found.queries))
        kth_best = found.take(order[positions_within(np.bincount(found.queries)) == self._k - 1])
        np.maximum.at(thresholds, kth_best.queries, kth_best.lower_bounds)
        return found.take(found.upper_bounds >= thresholds[found.queries])

    def _best(self, found: Candidates) -> tuple[Candidates, Scores]:
        found = found.take(np.argsort(found.ids))
        step = max(1, block_rows(self._matrix.shape[1]) // 2)

        def exact(first: int) -> tuple[Scores, Scores]:
            ids, places = np.unique(found.ids[first : first + step], return_inverse=True)
            vectors = centred(self._matrix.rows(ids), self._search.center)
            rows = Prepared.of(vectors, self._search.metric).take(places)
            return rows.ranking_scores(self._queries.take(found.queries[first : first + step]))

        parts = ordered_map(exact, range(0, len(found.ids), step))
        scores, tie_breaks = np.hstack([np.empty((2, 0)), *parts])
        sign = 1 if self._search.metric == "euclidean" else -1
        # The sort is stable, so rows that really tie stay in the order of their IDs.
        order = np.lexsort((sign * tie_breaks, sign * scores, found.queries))
        order = order[positions_within(np.bincount(found.queries)) < self._k]
        return found.take(order), scores[order]
