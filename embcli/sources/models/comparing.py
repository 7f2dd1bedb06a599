"""Whether two tensors hold the same values. A sample can show a difference, but never sameness."""

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix

# Tensors of up to this many values are compared whole, even where only a sample is asked for.
_SMALL = 1 << 18
_SAMPLED_AT = (0.0, 0.01, 0.07, 0.4, 1.0)  # as shares of the rows
_SAMPLED_ROWS = 16
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def are_comparable(first: StoredTensor, second: StoredTensor) -> bool:
    """Two quantisations of one tensor differ everywhere, so comparing them says nothing."""
    return first.dtype == second.dtype or {first.dtype, second.dtype} <= set(_FLOATS)


def sample_differs(first: StoredTensor, second: StoredTensor) -> bool:
    """Quick at any size. False proves nothing, unless `sample_is_whole`."""
    if first.shape != second.shape:
        return True
    if 0 in first.shape:
        return False
    left, right = first.open(), second.open()
    rows = left.shape[0]
    run = rows if _is_small(left) else min(rows, _SAMPLED_ROWS)
    return any(
        _unequal_rows(left.read(start, start + run), left.dtype, right, start).any()
        for start in sorted({int(share * (rows - run)) for share in _SAMPLED_AT})
    )


def sample_is_whole(first: StoredTensor, second: StoredTensor) -> bool:
    """True of small tensors, and of tied ones that a torch checkpoint stores only once."""
    place = first.location
    return first is second or (place and place == second.location) or _is_small(first.open())


def same_values(first: StoredTensor, second: StoredTensor) -> bool:
    """Reads all of both, unless a sample already shows a difference."""
    if sample_differs(first, second):
        return False
    return sample_is_whole(first, second) or not len(differing_rows(first, second))


def differing_rows(first: StoredTensor, second: StoredTensor) -> Ids:
    """Of two tensors of one shape."""
    from embcli.analysis.scan import scan

    left, right = first.open(), second.open().for_scanning()

    def compare(start: int, block: Values) -> Ids:
        return start + np.flatnonzero(_unequal_rows(block, left.dtype, right, start))

    return np.concatenate([np.empty(0, np.int64), *scan(left, compare, "comparing")])


def _unequal_rows(block: Values, dtype: str, other: Matrix, start: int) -> NDArray[np.bool_]:
    """A copy that was only rounded to another float type counts as equal. So do two NaNs."""
    theirs = other.read(start, start + len(block))
    unequal = block != theirs
    if unequal.any():
        unequal &= ~(np.isnan(block) & np.isnan(theirs))
        if dtype != other.dtype and {dtype, other.dtype} <= set(_FLOATS):
            unequal &= _rounded(block, other.dtype) != theirs
            unequal &= _rounded(theirs, dtype) != block
            if {dtype, other.dtype} == {"float16", "bfloat16"}:
                # Each may have been rounded from a float32 original, and not from the other.
                unequal &= ~np.isclose(block, theirs, rtol=2.0**-7, atol=2.0**-24)
    rows: NDArray[np.bool_] = unequal.any(axis=1)
    return rows


def _rounded(values: Values, dtype: str) -> Values:
    return dtypes.decode(dtypes.encode(values, dtype), dtype)


def _is_small(matrix: Matrix) -> bool:
    return matrix.shape[0] * matrix.shape[1] <= _SMALL
