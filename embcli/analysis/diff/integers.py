"""Exact differences of 64-bit integers, which float64 cannot tell apart beyond 2^53."""

import numpy as np

from embcli.analysis.diff.matching import Pairs
from embcli.analysis.scores import Scores
from embcli.core import dtypes
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix
from embcli.core.messages import option


def lost_difference(pairs: Pairs, start: int, a: Values, b: Values) -> Scores | None:
    """What to add to `b - a` to get the difference of the stored values. None if it is nothing."""
    lost_a, lost_b = _rounding_error(pairs.a, start, a), _rounding_error(pairs.b, start, b)
    if lost_a is None:
        return lost_b
    return -lost_a if lost_b is None else lost_b - lost_a


def _rounding_error(matrix: Matrix, start: int, values: Values) -> Scores | None:
    if not dtypes.may_be_rounded(values, matrix.dtype):
        return None
    stored = matrix.stored_integers(np.arange(start, start + len(values)))
    if stored is None:
        raise EmbcliError(
            f"a table holds {matrix.dtype} values beyond 2^53, which embcli cannot compare exactly "
            "in that format",
            f"Save it as .npy or safetensors, or compare rounded values with "
            f"{option('dtype', 'float64')}.",
        )
    return dtypes.rounding_error(stored, values)
