"""A row-major matrix inside a blob."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix
from embcli.storage.blob import Blob

_MOST_BYTES_A_READ = 1 << 20
_MANY_IDS = 1 << 12


class RecordMatrix(Matrix):
    """One record of bytes per row. `decode` turns a uint8 array of records into values."""

    def __init__(
        self,
        blob: Blob,
        shape: tuple[int, int],
        dtype: str,
        record_bytes: int,
        decode: Callable[[NDArray[np.uint8]], Values],
    ) -> None:
        blob.require(0, shape[0] * record_bytes)
        self._blob, self._record_bytes, self._decode = blob, record_bytes, decode
        self.shape, self.dtype = shape, dtype

    def rows(self, ids: Ids) -> Values:
        if len(ids) > _MANY_IDS and (first := int(ids.min())) + 4 * len(ids) > (last := ids.max()):
            # These IDs cover much of their range, so reading it all is faster than sorting them.
            return np.take(self.read(first, int(last) + 1), ids - first if first else ids, axis=0)
        size = self._record_bytes
        return self._decode(read_records(self._blob, ids * size, size))

    def read(self, start: int, stop: int) -> Values:
        size = self._record_bytes
        records = self._blob.array(start * size, (stop - start) * size, np.uint8)
        return self._decode(records.reshape(stop - start, size))

    def for_scanning(self) -> Matrix:
        local = self._blob.for_scanning()
        if local is self._blob:
            return self
        moved = copy(self)
        moved._blob = local
        return moved


class _DenseMatrix(RecordMatrix):
    def __init__(
        self, blob: Blob, shape: tuple[int, int], dtype: str, stored: np.dtype[Any]
    ) -> None:
        def decode(records: NDArray[np.uint8]) -> Values:
            return dtypes.decode(records.view(stored), dtype)

        super().__init__(blob, shape, dtype, shape[1] * stored.itemsize, decode)
        self._stored = stored

    def stored_integers(self, ids: Ids) -> NDArray[Any]:
        size = self._record_bytes
        return read_records(self._blob, ids * size, size).view(self._stored)


def dense_matrix(
    blob: Blob, shape: tuple[int, int], dtype: str, big_endian: bool = False
) -> RecordMatrix:
    """Plain numbers from the start of `blob`. Pass `blob.part(...)` for a tensor in a file."""
    stored: np.dtype[Any] = dtypes.storage_type(dtype, blob.name)
    return _DenseMatrix(blob, shape, dtype, stored.newbyteorder(">") if big_endian else stored)


def read_records(blob: Blob, offsets: Ids, size: int) -> NDArray[np.uint8]:
    """`size` bytes at each offset. Records that lie close together share a read."""
    records = np.empty((len(offsets), size), np.uint8)
    if not records.size:
        return records
    order = np.argsort(offsets, kind="stable")
    ascending = offsets[order]
    apart = np.diff(ascending) > size + blob.gap_worth_reading
    apart |= np.diff(ascending // _MOST_BYTES_A_READ) > 0
    edges = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(offsets)]])
    blob.require(int(ascending[0]), int(ascending[-1] - ascending[0]) + size)
    # For one or two records, separate reads are faster than setting up a shared read in numpy.
    few = np.diff(edges) <= (2 if blob.gap_worth_reading <= Blob.gap_worth_reading else 0)
    alone = np.repeat(few, np.diff(edges))
    gathered = blob.gather(ascending[alone].tolist(), size)
    records[order[alone]] = np.frombuffer(gathered, np.uint8).reshape(-1, size)
    for first, stop in zip(edges[:-1][~few].tolist(), edges[1:][~few].tolist(), strict=True):
        starts = ascending[first:stop] - ascending[first]
        span = blob.array(int(ascending[first]), int(starts[-1]) + size, np.uint8)
        windows = np.ndarray((len(span) - size + 1, size), np.uint8, span.data, strides=(1, 1))
        records[order[first:stop]] = windows[starts]
    return records
