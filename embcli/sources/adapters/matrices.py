"""A base matrix as an adapter changes it. Each read computes only the rows that were asked for."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import IO

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, block_rows
from embcli.formats.arrays.strided import StridedLayout, tensor_matrix
from embcli.sources.memory.arrays import MemoryMatrix
from embcli.storage.cache import cached

Read = Callable[[Matrix], Values]


class _Adapted(Matrix):
    """`_values` takes the rows' IDs, and a function that reads those rows from any matrix."""

    def rows(self, ids: Ids) -> Values:
        return self._values(ids, lambda matrix: matrix.rows(ids))

    def read(self, start: int, stop: int) -> Values:
        return self._values(np.arange(start, stop), lambda matrix: matrix.read(start, stop))

    @abstractmethod
    def _values(self, ids: Ids, read: Read) -> Values: ...


class ReplacedRows(_Adapted):
    """Trainable tokens: row `ids[n]` of the base is replaced by row n of `replacements`."""

    def __init__(self, base: Matrix, ids: Ids, replacements: Matrix, dtype: str) -> None:
        self._base, self._ids, self._replacements = base, ids, replacements
        self._order = np.argsort(ids, kind="stable")
        self.shape, self.dtype = base.shape, dtype

    def for_scanning(self) -> Matrix:
        base, replacements = self._base.for_scanning(), self._replacements.for_scanning()
        return ReplacedRows(base, self._ids, replacements, self.dtype)

    def _values(self, ids: Ids, read: Read) -> Values:
        values = read(self._base).astype(dtypes.value_type(self.dtype), copy=False)
        # Of an ID that is listed twice the last row counts, as in torch's index_copy.
        places = self._order[np.searchsorted(self._ids, ids, "right", self._order) - 1]
        replaced = self._ids[places] == ids
        if replaced.any():
            values[replaced] = self._replacements.rows(places[replaced])
        return values


class LowRankSum(_Adapted):
    """LoRA: `base + left @ right`. `left` has a short row for each row of the base.

    The product is worked out in the type of `right`.
    """

    def __init__(self, base: Matrix, left: Matrix, right: Values, dtype: str) -> None:
        self._base, self._left = base, left
        self._right = np.ascontiguousarray(right)
        self.shape, self.dtype = base.shape, dtype

    def for_scanning(self) -> Matrix:
        base, left = self._base.for_scanning(), self._left.for_scanning()
        return LowRankSum(base, left, self._right, self.dtype)

    def _values(self, ids: Ids, read: Read) -> Values:
        values = read(self._base).astype(dtypes.value_type(self.dtype), copy=False)
        left, step = (
            np.ascontiguousarray(read(self._left), self._right.dtype),
            block_rows(self.shape[1]),
        )
        with np.errstate(all="ignore"):
            for start in range(0, len(ids), step):
                values[start : start + step] += left[start : start + step] @ self._right
        return values


class RowsToLength(_Adapted):
    """DoRA on a linear layer: each row is scaled to its trained length."""

    def __init__(self, base: Matrix, lengths: Values) -> None:
        self._base, self._lengths = base, lengths
        self.shape, self.dtype = base.shape, base.dtype

    def for_scanning(self) -> Matrix:
        return RowsToLength(self._base.for_scanning(), self._lengths)

    def _values(self, ids: Ids, read: Read) -> Values:
        values = read(self._base)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64))
            values *= (self._lengths[ids] / norms)[:, None]
        return values


class ColumnsToLength(_Adapted):
    """DoRA on a table: each column is scaled to its trained length.

    The columns' norms take one pass over the table, which is cached under `identity`.
    """

    def __init__(self, base: Matrix, lengths: Values, name: str, identity: str | None) -> None:
        self._base, self._lengths, self._name, self._identity = base, lengths, name, identity
        self.shape, self.dtype = base.shape, base.dtype

    def for_scanning(self) -> Matrix:
        ready = ColumnsToLength(self._base.for_scanning(), self._lengths, self._name, None)
        ready._factors = self._factors
        return ready

    def _values(self, ids: Ids, read: Read) -> Values:
        values = read(self._base)
        with np.errstate(all="ignore"):
            values *= self._factors
        return values

    @cached_property
    def _factors(self) -> Values:
        norms = cached("dora-norms", self._name, self._identity, self._write_norms)
        with np.errstate(all="ignore"):
            return np.asarray(self._lengths / norms.array(0, self.shape[1], "<f8"))

    def _write_norms(self, out: IO[bytes]) -> None:
        squares = np.zeros(self.shape[1])
        for _, block in self._base.blocks("measuring columns for DoRA"):
            squares += np.einsum("ij,ij->j", block, block, dtype=np.float64)
        out.write(np.sqrt(squares).astype("<f8").tobytes())


def transposed(tensor: StoredTensor, no_cache: bool) -> Matrix:
    """A matrix whose rows are the tensor's columns."""
    rows, columns = tensor.shape
    if tensor.open_bytes:
        layout = StridedLayout(tensor.dtype, (columns, rows), (1, columns))
        return tensor_matrix(tensor.open_bytes(), layout, no_cache)
    values = tensor.to_array()
    return MemoryMatrix(values.T, values.dtype.name)
