"""The exact nearest rows of many queries, in few passes over a table.

Each block is first scored roughly, by a float32 matrix product whose error has a known bound. Only
the rows that could be among a query's best k are read again and scored in float64. So the answer is
that of a plain float64 search, whatever the blocks, the threads and the other queries.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.rough_scores import RoughScorer
from embcli.analysis.scan import scan
from embcli.analysis.scores import Metric, Prepared, Scores, centred
from embcli.core.batch import NO_ROW, positions_within
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows
from embcli.core.threads import ordered_map

_QUERIES_A_PASS = 4096
_QUERY_VALUES_A_PASS = 1 << 22
_RESULTS_A_PASS = 1 << 19
_SCORES_A_BLOCK = 1 << 20
_TIES_KEPT = 1 << 14
# From here on the product costs more than the reading, and runs best on taller blocks.
_MANY_QUERIES = 32


class Neighbors(NamedTuple):
    """A row for each query, best first. If fewer than k rows have a score, NO_ROW follows."""

    ids: Ids
    scores: Scores  # under "euclidean" these are distances, so the least comes first


@dataclass(frozen=True, eq=False)
class Search:
    """`Search(matrix, k=5).nearest(matrix.rows(ids), exclude=ids[:, None].tolist())`

    Ties break by ID. Non-finite rows, and under cosine zero rows, are never found and find nothing.
    """

    matrix: Matrix
    k: int = 10
    metric: Metric = "cosine"
    center: Values | None = None  # from `mean_row`. Taken from the rows here, not from the queries
    within: int | None = None  # only the first rows

    @property
    def most_found(self) -> int:
        return min(self.k, self.matrix.shape[0], self.within or self.k)

    @property
    def queries_per_pass(self) -> int:
        by_width = _QUERY_VALUES_A_PASS // self.matrix.shape[1]
        return max(1, min(_QUERIES_A_PASS, by_width, _RESULTS_A_PASS // self.most_found))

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


class _Hits(NamedTuple):
    """Pairs of a query and a row, with bounds on their score, on the rough scale."""

    queries: Ids
    ids: Ids
    lows: Scores
    highs: Scores

    def take(self, which: Ids | NDArray[np.bool_]) -> "_Hits":
        return _Hits(self.queries[which], self.ids[which], self.lows[which], self.highs[which])


class _Pass:
    """One scan. Its threads share the hits so far, and a floor that k of each query's reach."""

    def __init__(self, search: Search, queries: Prepared, exclude: Sequence[Sequence[int]]) -> None:
        self._search, self._queries, self._k = search, queries, search.most_found
        self._matrix = search.matrix.for_scanning()
        self._count = len(queries.values)
        self._rough = RoughScorer(queries)
        self._floors = np.full(self._count, -np.inf)
        pairs = sorted((row, query) for query, rows in enumerate(exclude) for row in rows)
        self._excluded_ids, self._excluded_by = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        self._most_excluded = max(map(len, exclude), default=0)
        self._hits = [_Hits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))]
        self._unpruned = 0
        self._lock = threading.Lock()

    def run(self) -> tuple[_Hits, Scores]:
        """The best k of each query with their exact scores, ordered by query and then by rank."""
        step = block_rows(self._matrix.shape[1]) * (4 if self._count >= _MANY_QUERIES else 1)
        step = min(step, max(1, _SCORES_A_BLOCK // self._count))
        for _ in scan(self._matrix, self._visit, "searching", self._search.within, step):
            pass
        return self._best(self._pruned())

    def _visit(self, start: int, block: Values) -> None:
        if (hits := self._candidates(start, block)) is None:
            return
        with self._lock:
            self._hits.append(hits)
            self._unpruned += len(hits.ids)
            if self._unpruned >= self._k * self._count:
                kept = self._pruned()
                # Rows that tie, or nearly, are never pruned, and would pile up.
                if len(kept.ids) > 2 * self._k * self._count + _TIES_KEPT:
                    kept = self._best(kept)[0]
                self._hits, self._unpruned = [kept], 0

    def _candidates(self, start: int, block: Values) -> _Hits | None:
        """What rough scores cannot rule out."""
        scores, margins, unscored = self._rough.score(block, self._search.center)
        cuts = self._floors - margins
        hopeful = np.flatnonzero(scores.max(axis=1) >= cuts)
        if not len(hopeful) and not len(unscored):
            return None
        first, stop = np.searchsorted(self._excluded_ids, (start, start + len(block)))
        excluded = (self._excluded_by[first:stop], self._excluded_ids[first:stop] - start)
        scores[excluded] = -np.inf
        if self._k < len(block) and np.isinf(cuts).any():
            # With no floor yet, the block's own k-th best stands in.
            kth_best = np.partition(scores, -self._k, axis=1)[:, -self._k]
            cuts = np.maximum(cuts, kth_best - 2 * margins)
        if len(unscored):
            hopeful = np.arange(self._count)
            scores[:, unscored] = np.inf
            scores[excluded] = -np.inf
        passed = scores[hopeful] >= _rounded_down(cuts[hopeful])[:, None]
        if np.count_nonzero(passed) > 2 * self._k * self._count:
            passed &= _copies_before(block) < self._k + self._most_excluded
        places, rows = np.divmod(np.flatnonzero(passed), len(block))
        queries = hopeful[places]
        rough, margins = scores[queries, rows], margins[queries]
        lows = np.where(np.isinf(rough), -np.inf, rough) - margins
        return _Hits(queries, start + rows, lows, rough + margins)

    def _pruned(self) -> _Hits:
        """Raise the floors, and drop the hits that cannot reach them."""
        hits = _Hits(*map(np.concatenate, zip(*self._hits, strict=True)))
        order = np.lexsort((-hits.lows, hits.queries))
        kth_best = hits.take(order[positions_within(np.bincount(hits.queries)) == self._k - 1])
        np.maximum.at(self._floors, kth_best.queries, kth_best.lows)
        return hits.take(hits.highs >= self._floors[hits.queries])

    def _best(self, hits: _Hits) -> tuple[_Hits, Scores]:
        hits, step = hits.take(np.argsort(hits.ids)), max(1, block_rows(self._matrix.shape[1]) // 2)

        def exact(first: int) -> Scores:
            ids, places = np.unique(hits.ids[first : first + step], return_inverse=True)
            vectors = centred(self._matrix.rows(ids), self._search.center)
            rows = Prepared.of(vectors, self._search.metric).take(places)
            return rows.scores(self._queries.take(hits.queries[first : first + step]))

        scores = np.concatenate([np.empty(0), *ordered_map(exact, range(0, len(hits.ids), step))])
        costs = scores if self._search.metric == "euclidean" else -scores
        order = np.lexsort((costs, hits.queries))  # stable, so ties stay in the order of their IDs
        order = order[positions_within(np.bincount(hits.queries)) < self._k]
        order = order[~np.isnan(scores[order])]  # a float64 dot product can overflow both ways
        return hits.take(order), scores[order]


def _rounded_down(cuts: Scores) -> NDArray[np.float32]:
    """As finite float32, so that -inf, the mark of a row that is ruled out, never passes."""
    largest = np.finfo(np.float32).max / 2
    narrow = np.clip(cuts, -largest, largest).astype(np.float32)
    return np.nextafter(narrow, np.float32(-np.inf))


def _copies_before(block: Values) -> Ids:
    """For each row, how many earlier ones are the same. Equal rows tie, so only the first count."""
    whole_rows = np.ascontiguousarray(block).view(f"V{block[0].nbytes}").ravel()
    _, groups, sizes = np.unique(whole_rows, return_inverse=True, return_counts=True)
    copies = np.empty(len(block), np.int64)
    copies[np.argsort(groups, kind="stable")] = positions_within(sizes)
    return copies
