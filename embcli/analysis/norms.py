"""The length of each row."""

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.scan import scan
from embcli.core.dtypes import Values
from embcli.core.matrix import Matrix

_EINSUM_BUFFER = 8192


def row_norms(block: Values) -> NDArray[np.float64]:
    """Computed in float64, because squares overflow in float16 and can underflow in float32."""
    wide = block.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        # einsum is faster, but its rounding of a very wide row depends on the number of rows.
        fits = wide.shape[1] <= _EINSUM_BUFFER
        squares = np.einsum("ij,ij->i", wide, wide) if fits else np.square(wide).sum(axis=1)
        norms: NDArray[np.float64] = np.sqrt(squares)
        if block.dtype == np.float64:
            # There is no wider type, so extreme rows use hypot, which is slow but cannot overflow.
            extreme = (norms < 1e-140) | np.isinf(norms)
            norms[extreme] = np.hypot.reduce(np.abs(wide[extreme]), axis=1)
    return norms


def all_norms(matrix: Matrix) -> NDArray[np.float64]:
    norms = np.empty(matrix.shape[0])
    for start, part in scan(matrix, lambda start, block: (start, row_norms(block)), "measuring"):
        norms[start : start + len(part)] = part
    return norms
