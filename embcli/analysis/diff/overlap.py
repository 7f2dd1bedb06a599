"""Do rows keep their nearest neighbours, and does a row of B find its old neighbours in A?

A seeded sample of the matched rows are the queries. Each is searched for exactly, among all the
matched rows, so the only error is that of the sample.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from embcli.analysis.diff.matching import MatchedRows, Matching
from embcli.analysis.neighbors import Search
from embcli.analysis.robust import mean_without_outliers
from embcli.analysis.scores import Scores, centred, sampled_ids
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, best_for

NEIGHBORS = 10
# A query costs one product with the table. Small tables get more queries, up to this much work.
_FEWEST_QUERIES, _MOST_QUERIES, _PRODUCTS = 200, 1000, 1 << 33
_ROWS_FOR_CENTRE, _SAMPLED_VALUES = 2000, 1 << 23
_FEW_ROWS = 20_000


class Estimate(NamedTuple):
    mean: float
    margin: float  # 0 if every row was a query


class Overlap(NamedTuple):
    kept: Estimate  # the share of a row's k nearest in A that are among its k nearest in B
    cross_recall: Estimate | None  # the share that its row from B finds in A
    k: int
    queries: int
    searched: int
    # The share that each examined pair kept, with its place among the chosen pairs.
    places: Ids
    shares: Scores

    @property
    def by_chance(self) -> float:
        return self.k / (self.searched - 1)


def neighbor_overlap(
    a: Matrix, b: Matrix, whole: Matching, chosen: Matching, suspects: Ids, seed: int
) -> Overlap | None:
    """None if there are too few rows. `suspects` are examined too, but are not in the estimates."""
    k, width = min(NEIGHBORS, (whole.count - 1) // 2), max(a.shape[1], b.shape[1])
    if k < 1 or width == 1:  # In one column, all rows are parallel.
        return None
    count = min(max(_FEWEST_QUERIES, _PRODUCTS // (whole.count * width)), _MOST_QUERIES)
    sampled = sampled_ids(chosen.count, min(count, max(4, _SAMPLED_VALUES // width)), seed)
    places = np.union1d(sampled, suspects)
    queries = np.searchsorted(whole.ids_a, chosen.ids_a[places])
    old, new = _Index(a, whole.ids_a, k), _Index(b, whole.ids_b, k)
    old_rows, new_rows = old.rows(queries), new.rows(queries)
    shares = _shares(
        old.nearest(old_rows, queries, old.centre(seed)),
        new.nearest(new_rows, queries, new.centre(seed)),
    )
    is_sampled, has_neighbors = np.isin(places, sampled), ~np.isnan(shares)
    coverage = len(sampled) / max(chosen.count, 1)
    if not (kept := _estimate(shares[is_sampled], coverage)):
        return None
    cross_recall = None
    if a.shape[1] == b.shape[1]:
        # Not centred: an index is searched with the vectors as they are.
        both = np.vstack([old_rows[is_sampled], new_rows[is_sampled]])
        found = old.nearest(both, np.tile(queries[is_sampled], 2))
        cross_recall = _estimate(_shares(*np.split(found, 2)), coverage)
    answered = int((is_sampled & has_neighbors).sum())
    examined = places[has_neighbors], shares[has_neighbors]
    return Overlap(kept, cross_recall, k, answered, whole.count, *examined)


class _Index:
    """One side's matched rows, known by the places of their pairs."""

    def __init__(self, matrix: Matrix, ids: Ids, k: int) -> None:
        self._matrix, self._ids, self._k = best_for(matrix, len(ids)), ids, k
        # The order of the pairs breaks ties alike on both sides, but the stored one reads faster.
        self._places = np.argsort(ids) if len(ids) > _FEW_ROWS else np.arange(len(ids))
        self._scanned = MatchedRows(self._matrix, ids[self._places])
        self._positions = np.argsort(self._places)

    def rows(self, places: Ids) -> Values:
        return self._matrix.rows(self._ids[places])

    def centre(self, seed: int) -> Values:
        most = min(_ROWS_FOR_CENTRE, max(4, _SAMPLED_VALUES // self._matrix.shape[1]))
        rows = self.rows(sampled_ids(len(self._ids), most, seed))
        return mean_without_outliers(rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)])

    def nearest(self, vectors: Values, places: Ids, centre: Values | None = None) -> Ids:
        """The nearest pairs to each vector, other than its own. A zero vector has none."""
        search, own = Search(self._scanned, self._k, center=centre), self._positions[places]
        found = search.nearest(centred(vectors, centre), own[:, None].tolist()).ids
        is_found = (found != NO_ROW) & vectors.any(axis=1, keepdims=True)
        return np.where(is_found, self._places[found], NO_ROW)


def _shares(before: Ids, after: Ids) -> Scores:
    """How much of each row of `before` is in that of `after`. NaN where `before` is empty."""
    is_real = before != NO_ROW
    is_kept = (before[:, :, None] == after[:, None, :]).any(axis=2) & is_real
    with np.errstate(invalid="ignore"):
        return np.asarray(is_kept.sum(axis=1) / is_real.sum(axis=1))


def _estimate(shares: Scores, coverage: float) -> Estimate | None:
    """`coverage` is the share of all rows that were sampled."""
    shares = shares[~np.isnan(shares)]
    if not (count := len(shares)):
        return None
    # Three standard errors, and room for a kind of row that is too rare to show in the sample.
    margin = 3 * float(shares.std()) * sqrt((1 - coverage) / count) + 3 * (1 - coverage) / count
    # Rounded, so that an overlap of exactly 0.9 passes a gate of 0.9.
    return Estimate(round(float(shares.mean()), 12), margin)
