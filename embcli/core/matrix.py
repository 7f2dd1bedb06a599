"""A matrix that may be larger than memory, and the views that embcli lays over one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import progress

# One megabyte of float32, so that a block and its temporaries stay in the processor's cache.
BLOCK_VALUES = 1 << 18


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // max(1, width))


class Matrix(ABC):
    """Rows by ID or by range. Reads are thread-safe, and return arrays the caller may change."""

    shape: tuple[int, int]
    dtype: str  # as stored: a key of dtypes.STORAGE, or a quantisation such as "Q4_K"

    @abstractmethod
    def rows(self, ids: Ids) -> Values:
        """The rows of valid IDs, which may repeat and come in any order."""

    def read(self, start: int, stop: int) -> Values:
        return self.rows(np.arange(start, stop, dtype=np.int64))

    def for_scanning(self) -> "Matrix":
        """The same values in the form that is best for reading most of them.

        This is where a text file is parsed, or a remote tensor fetched, once and for all.
        """
        return self

    def stored_integers(self, ids: Ids) -> NDArray[Any] | None:
        """Rows of an int64 or uint64 matrix with nothing rounded. None if they cannot be had."""
        other = self.for_scanning()
        return None if type(other) is type(self) else other.stored_integers(ids)

    def blocks(self, label: str = "reading") -> Iterator[tuple[int, Values]]:
        """Each block of rows with its first ID, in order and with progress."""
        matrix, (rows, width) = self.for_scanning(), self.shape
        step = block_rows(width)
        with progress(label, rows) as advance:
            for start in range(0, rows, step):
                block = matrix.read(start, min(start + step, rows))
                yield start, block
                advance(len(block))

    def to_array(self) -> Values:
        whole = np.empty(self.shape, dtypes.value_type(self.dtype))
        for start, block in self.blocks():
            whole[start : start + len(block)] = block
        return whole


class LazyMatrix(Matrix):
    """A matrix that is costly to make, and so is made only when values are first read."""

    def __init__(self, shape: tuple[int, int], dtype: str, make: Callable[[], Matrix]) -> None:
        self.shape, self.dtype, self._make = shape, dtype, make
        self._made: Matrix | None = None
        self._lock = threading.Lock()

    def rows(self, ids: Ids) -> Values:
        return self._inner().rows(ids)

    def read(self, start: int, stop: int) -> Values:
        return self._inner().read(start, stop)

    def for_scanning(self) -> Matrix:
        return self._inner().for_scanning()

    def _inner(self) -> Matrix:
        with self._lock:
            self._made = self._made or self._make()
        return self._made


def overflow_error(largest: float, dtype: str) -> EmbcliError:
    """The refusal to turn a finite value into infinity."""
    wider = "bfloat16" if dtype == "float16" and largest < 3.38e38 else "float64"
    return EmbcliError(
        f"a value of size {largest:g} is too large for {dtype}, and would become infinite",
        f"Use {option('dtype', wider)}, which has the range for it.",
    )


class CastMatrix(Matrix):
    """Another matrix, rounded to a `dtypes.CastName` type. An overflow is an error."""

    def __init__(self, inner: Matrix, dtype: str) -> None:
        self._inner, self.shape, self.dtype = inner, inner.shape, dtype

    def rows(self, ids: Ids) -> Values:
        return self.cast(self._inner.rows(ids))

    def read(self, start: int, stop: int) -> Values:
        return self.cast(self._inner.read(start, stop))

    def for_scanning(self) -> Matrix:
        return CastMatrix(self._inner.for_scanning(), self.dtype)

    def cast(self, values: Values) -> Values:
        cast = dtypes.decode(dtypes.encode(values, self.dtype), self.dtype)
        infinite = np.isinf(cast)
        if infinite.any() and np.isfinite(values[infinite]).any():
            lost = values[infinite]
            raise overflow_error(float(np.abs(lost[np.isfinite(lost)]).max()), self.dtype)
        return cast


class SelectedMatrix(Matrix):
    """Some rows of another matrix, numbered again from 0."""

    def __init__(self, inner: Matrix, ids: Ids) -> None:
        self._inner, self._ids = inner, ids
        self.shape, self.dtype = (len(ids), inner.shape[1]), inner.dtype

    def rows(self, ids: Ids) -> Values:
        return self._inner.rows(self._ids[ids])

    def stored_integers(self, ids: Ids) -> NDArray[Any] | None:
        return self._inner.stored_integers(self._ids[ids])

    def for_scanning(self) -> Matrix:
        return SelectedMatrix(best_for(self._inner, len(self._ids)), self._ids)


class ClosedMatrix(Matrix):
    """Replaces the matrix of a closed table, so that a read raises a clear error."""

    def __init__(self, matrix: Matrix, name: str) -> None:
        self.shape, self.dtype, self._name = matrix.shape, matrix.dtype, name

    def rows(self, ids: Ids) -> Values:
        raise EmbcliError(f"{self._name} has been closed", "Open it again.")


def best_for(matrix: Matrix, wanted_rows: int) -> Matrix:
    """`matrix`, or its `for_scanning` form if `wanted_rows` is about a tenth of it or more."""
    many = wanted_rows >= max(matrix.shape[0] // 10, min(matrix.shape[0], 200))
    return matrix.for_scanning() if many else matrix
