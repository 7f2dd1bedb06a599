"""Every pair of rows whose score reaches a threshold, exactly and in flat memory.

Each pass takes the next rows as queries, and compares them with the rows after them. As in
`neighbors`, rough scores rule out most pairs, and the rest are scored in float64.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.candidates import CandidateFilter, Candidates
from embcli.analysis.rough_scores import common_point
from embcli.analysis.scan import scan
from embcli.analysis.scores import Metric, Prepared, Scores, centred, warn_of_unusable_rows
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows
from embcli.core.notices import progress

_QUERIES_PER_PASS = 2048
_QUERY_VALUES_PER_PASS = 1 << 22
_PAIRS_PER_PASS = 1 << 19


class ClosePairs(NamedTuple):
    first: Ids
    second: Ids  # always the higher ID
    scores: Scores

    @classmethod
    def joined(cls, parts: list["ClosePairs"]) -> "ClosePairs":
        nothing = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, which: Ids | slice | NDArray[np.bool_]) -> "ClosePairs":
        return ClosePairs(self.first[which], self.second[which], self.scores[which])


def close_pairs(
    matrix: Matrix, metric: Metric, threshold: float, center: Values | None = None
) -> Iterator[ClosePairs]:
    """Yield the pairs sorted by ID. `threshold` is a minimum score, or a maximum distance."""
    matrix, (rows, width) = matrix.for_scanning(), matrix.shape
    origin = common_point(matrix) if center is None else None
    largest_batch = max(1, min(_QUERIES_PER_PASS, _QUERY_VALUES_PER_PASS // width))
    start, batch_size, unusable = 0, largest_batch, 0
    with progress("comparing", rows * rows // 2, unit="pairs") as advance:
        while start < rows:
            stop = min(start + batch_size, rows)
            queries = Prepared.of(centred(matrix.read(start, stop), center), metric)
            if len(usable := np.flatnonzero(queries.usable)):
                search = _Pass(
                    queries.take(usable), start + usable, stop, threshold, center, origin
                )
                yield search.run(matrix)
                if search.stop < stop:  # It found too many pairs, so use fewer queries next time.
                    batch_size, stop = search.stop - start, search.stop
                else:
                    batch_size = min(largest_batch, 2 * batch_size)
            unusable += int(np.count_nonzero(~queries.usable[: stop - start]))
            advance(((rows - start) ** 2 - (rows - stop) ** 2) // 2)
            start = stop
    warn_of_unusable_rows(unusable, metric)


class _Pass:
    """One scan. If it finds too many pairs to hold, it leaves its last queries to the next pass."""

    def __init__(
        self,
        queries: Prepared,
        ids: Ids,
        stop: int,
        threshold: float,
        center: Values | None,
        origin: Scores | None,
    ) -> None:
        self._queries, self._ids, self._threshold, self._center = queries, ids, threshold, center
        self.stop = stop  # the queries with lower IDs are answered in full
        self._filter = CandidateFilter(queries, center, origin)
        self._filter.set_threshold(threshold)
        self._found: list[ClosePairs] = []
        self._size = 0
        self._lock = threading.Lock()

    def run(self, matrix: Matrix) -> ClosePairs:
        first_row = int(self._ids[0]) + 1
        for _ in scan(matrix, self._visit, None, step=self._filter.block_rows, start=first_row):
            pass
        found = self._kept()
        return found.take(np.lexsort((found.second, found.first)))

    def _visit(self, start: int, block: Values) -> None:
        near = Candidates.joined(list(self._filter.candidates(start, block)))
        near = near.take(self._ids[near.queries] < np.minimum(near.ids, self.stop))
        if not len(near.ids):
            return
        wanted, places = np.unique(near.ids - start, return_inverse=True)
        rows = Prepared.of(centred(block[wanted], self._center), self._queries.metric)
        step = max(1, block_rows(block.shape[1]) // 4)
        for span in (slice(at, at + step) for at in range(0, len(places), step)):
            if self._ids[near.queries[span]].min() >= self.stop:
                continue
            scores = rows.take(places[span]).scores(self._queries.take(near.queries[span]))
            is_distance = rows.metric == "euclidean"
            is_close = scores <= self._threshold if is_distance else scores >= self._threshold
            pairs = ClosePairs(self._ids[near.queries[span]], near.ids[span], scores)
            self._add(pairs.take(is_close))

    def _add(self, pairs: ClosePairs) -> None:
        with self._lock:
            self._found += [pairs] if len(pairs.first) else []
            self._size += len(pairs.first)
            # Too many pairs: keep the first half of them, but always finish at least one query.
            if self._size > _PAIRS_PER_PASS and self.stop > self._ids[0] + 1:
                middle = np.sort(ClosePairs.joined(self._found).first)[self._size // 2]
                self.stop = int(max(min(middle, self.stop), self._ids[0] + 1))
                self._filter.thresholds[self._ids >= self.stop] = np.finfo(np.float64).max
                self._found = [self._kept()]
                self._size = len(self._found[0].first)

    def _kept(self) -> ClosePairs:
        found = ClosePairs.joined(self._found)
        return found.take(found.first < self.stop)
