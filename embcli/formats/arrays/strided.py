"""A tensor that may not be stored row by row: a column-major array, or a view saved by torch."""

from functools import cached_property
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.contents import matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix
from embcli.core.notices import progress
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import dense_matrix, read_records

# Copying a column-major array takes one read for each column of a block, so blocks are large.
_COPY_BYTES = 16 << 20


class StridedLayout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in values, not bytes
    big_endian: bool = False

    @property
    def span(self) -> int:
        """The number of stored values from the tensor's first to its last, including gaps."""
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps) if all(self.shape) else 0

    @property
    def is_row_major(self) -> bool:
        steps = zip(self.shape, self.strides, packed_strides(self.shape), strict=True)
        return not self.span or all(size == 1 or stride == packed for size, stride, packed in steps)


def packed_strides(shape: tuple[int, ...], column_major: bool = False) -> tuple[int, ...]:
    axes = range(len(shape))
    return tuple(prod(shape[:axis] if column_major else shape[axis + 1 :]) for axis in axes)


def tensor_matrix(blob: Blob, layout: StridedLayout, no_cache: bool) -> Matrix:
    """The tensor that starts at the first byte of `blob`, as a table."""
    blob.require(0, layout.span * dtypes.storage_type(layout.dtype, blob.name).itemsize)
    if layout.is_row_major:
        return dense_matrix(blob, matrix_shape(layout.shape), layout.dtype, layout.big_endian)
    if prod(layout.shape) > layout.span:
        limits.REPEATED_VALUES.check(prod(layout.shape), blob.name)
    return _StridedMatrix(blob, layout, no_cache)


class _StridedMatrix(Matrix):
    def __init__(self, blob: Blob, layout: StridedLayout, no_cache: bool) -> None:
        self._blob, self._layout, self._no_cache = blob, layout, no_cache
        self.shape, self.dtype = matrix_shape(layout.shape), layout.dtype
        limits.WIDTH.check(self.shape[1], blob.name)
        self._stored = dtypes.STORAGE[self.dtype].newbyteorder(">" if layout.big_endian else "<")
        axes = [axis for axis in zip(layout.shape, layout.strides, strict=True) if axis[0] > 1]
        self._row_stride = axes.pop(0)[1] if self.shape[0] > 1 else 0
        # A row is read as runs of values that are next to each other in the file.
        self._run = 1
        while axes and axes[-1][1] == self._run:
            self._run *= axes.pop()[0]
        self._run_starts = np.zeros(1, np.int64)
        for size, stride in axes:
            self._run_starts = np.add.outer(self._run_starts, np.arange(size) * stride).ravel()

    def rows(self, ids: Ids) -> Values:
        return dtypes.decode(self._gather(ids), self.dtype)

    def read(self, start: int, stop: int) -> Values:
        return dtypes.decode(self._block(start, stop), self.dtype)

    def stored_integers(self, ids: Ids) -> NDArray[Any]:
        return self._gather(ids)

    def for_scanning(self) -> Matrix:
        return self._row_major if self._is_column_major else self

    @property
    def _is_column_major(self) -> bool:
        return self._row_stride == 1 and self._run == 1

    @cached_property
    def _row_major(self) -> Matrix:
        no_cache = self._no_cache or prod(self.shape) * self._stored.itemsize < _COPY_BYTES
        copy = cached_from("row-major", self._blob, self._layout, self._write_rows, no_cache)
        return dense_matrix(copy, self.shape, self.dtype, self._layout.big_endian)

    def _write_rows(self, out: IO[bytes]) -> None:
        rows, width = self.shape
        step = max(1, _COPY_BYTES // (width * self._stored.itemsize))
        with progress("transposing", rows) as advance:
            for start in range(0, rows, step):
                block = self._block(start, min(start + step, rows))
                out.write(block.view(np.uint8).data)
                advance(len(block))

    def _block(self, start: int, stop: int) -> NDArray[Any]:
        if not self._is_column_major:
            return self._gather(np.arange(start, stop, dtype=np.int64))
        return np.ascontiguousarray(self._runs(self._run_starts + start, stop - start).T)

    def _gather(self, ids: Ids) -> NDArray[Any]:
        starts = np.add.outer(ids * self._row_stride, self._run_starts).ravel()
        return self._runs(starts, self._run).reshape(len(ids), self.shape[1])

    def _runs(self, starts: Ids, length: int) -> NDArray[Any]:
        size = self._stored.itemsize
        return read_records(self._blob, starts * size, length * size).view(self._stored)
