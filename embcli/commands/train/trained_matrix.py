"""A table after training. Only the trained rows are in memory; the rest come from the source."""

import numpy as np

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import CastMatrix, Matrix


class TrainedMatrix(Matrix):
    """`values` replaces the rows `ids`, which are sorted. Weight decay scales all the others."""

    def __init__(self, before: Matrix, ids: Ids, values: Values, decay: float) -> None:
        self._before, self._ids, self._values, self._decay = before, ids, values, decay
        self.shape, self.dtype = before.shape, dtypes.computing_dtype(before.dtype)

    def rows(self, ids: Ids) -> Values:
        return self._updated(self._before.rows(ids), ids)

    def read(self, start: int, stop: int) -> Values:
        return self._updated(self._before.read(start, stop), np.arange(start, stop))

    def for_scanning(self) -> Matrix:
        return TrainedMatrix(self._before.for_scanning(), self._ids, self._values, self._decay)

    def has_moved(self, row: int) -> bool:
        ids = np.array([row])
        return bool(_differing(self._before.rows(ids), self.rows(ids)))

    def count_moved(self) -> int:
        """Count the rows whose stored values differ from before."""
        before = self._before
        if self._decay == 1:
            return _differing(before.rows(self._ids), self.rows(self._ids)) if len(self._ids) else 0
        return sum(
            _differing(block, self._updated(block, np.arange(start, start + len(block))))
            for start, block in before.blocks("comparing")
        )

    def _updated(self, block: Values, ids: Ids) -> Values:
        trained = np.isin(ids, self._ids)
        rounded = CastMatrix(self._before, self.dtype).cast
        if self._decay != 1:
            block = rounded(block * self._decay)
        block[trained] = rounded(self._values[np.searchsorted(self._ids, ids[trained])])
        return block


def _differing(before: Values, after: Values) -> int:
    return int(((before != after) & ~np.isnan(before)).any(axis=1).sum())
