"""Averages that one row which has blown up cannot drag away."""

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.core.dtypes import Values

_FAR_LONGER = 10


def middle(values: NDArray[np.float64]) -> float:
    """The median, or 0 of nothing. Of two middle values the lower: their mean could overflow."""
    half = (len(values) - 1) // 2
    return float(np.partition(values, half)[half]) if len(values) else 0.0


def usual_mean(rows: Values) -> NDArray[np.float64]:
    """The mean of finite rows, less those far longer than the median. Zero if there are none."""
    norms = row_norms(rows)
    usual = rows[norms / _FAR_LONGER <= middle(norms)]
    mean: NDArray[np.float64] = (usual / max(len(usual), 1)).sum(axis=0, dtype=np.float64)
    return mean
