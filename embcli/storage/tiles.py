"""A matrix that is stored in pieces, split by rows, by columns or both."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix

# An open tile may hold a file open, and a process may have as few as 256 files.
_MOST_OPEN = 100


class Tile(NamedTuple):
    rows: range
    columns: slice | Ids
    open: Callable[[], Matrix]  # called when one of its rows is first read


class TiledMatrix(Matrix):
    """The caller has checked that the tiles cover the matrix, with no gap and no overlap."""

    def __init__(self, shape: tuple[int, int], dtype: str, tiles: Sequence[Tile]) -> None:
        self.shape, self.dtype, self._tiles = shape, dtype, tiles
        self._starts = np.array([tile.rows.start for tile in tiles], np.int64)
        self._stops = np.array([tile.rows.stop for tile in tiles], np.int64)
        # Every read needs all the tiles that lie side by side, so those must stay open.
        self._most_open = max(_MOST_OPEN, int(np.count_nonzero(self._starts == 0)))
        self._open: dict[int, Matrix] = {}  # the most recently used last
        self._lock = threading.Lock()
        self._scanning: Matrix | None = None

    def rows(self, ids: Ids) -> Values:
        values = np.empty((len(ids), self.shape[1]), dtypes.value_type(self.dtype))
        order = np.argsort(ids, kind="stable")
        firsts, lasts = (np.searchsorted(ids[order], ends) for ends in (self._starts, self._stops))
        for index in np.flatnonzero(firsts < lasts).tolist():
            tile, places = self._tiles[index], order[firsts[index] : lasts[index]]
            where = places if isinstance(tile.columns, slice) else places[:, None]
            values[where, tile.columns] = self._matrix(index).rows(ids[places] - tile.rows.start)
        return values

    def read(self, start: int, stop: int) -> Values:
        overlapping = np.flatnonzero((self._starts < stop) & (self._stops > start)).tolist()
        if len(overlapping) == 1:
            first = self._tiles[overlapping[0]].rows.start
            return self._matrix(overlapping[0]).read(start - first, stop - first)
        values = np.empty((stop - start, self.shape[1]), dtypes.value_type(self.dtype))
        for index in overlapping:
            rows, columns, _ = self._tiles[index]
            low, high = max(start, rows.start), min(stop, rows.stop)
            block = self._matrix(index).read(low - rows.start, high - rows.start)
            values[low - start : high - start, columns] = block
        return values

    def for_scanning(self) -> Matrix:
        def scanning(tile: Tile) -> Tile:
            return tile._replace(open=lambda: tile.open().for_scanning())

        if self._scanning is None:
            self._scanning = _ScannedTiles(self.shape, self.dtype, [*map(scanning, self._tiles)])
        return self._scanning

    def _matrix(self, index: int) -> Matrix:
        with self._lock:
            matrix = self._open.pop(index, None) or self._tiles[index].open()
            self._open[index] = matrix
            if len(self._open) > self._most_open:
                del self._open[next(iter(self._open))]
            return matrix


class _ScannedTiles(TiledMatrix):
    def for_scanning(self) -> Matrix:
        return self
