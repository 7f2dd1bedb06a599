"""Averages that are robust to outliers, such as a row that diverged in training."""

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.core.dtypes import Values

_OUTLIER_NORM_RATIO = 10


def lower_median(values: NDArray[np.float64]) -> float:
    """The lower median, since averaging the two middle values could overflow. 0 if empty."""
    half = (len(values) - 1) // 2
    return float(np.partition(values, half)[half]) if len(values) else 0.0


def mean_without_outliers(rows: Values) -> NDArray[np.float64]:
    """The mean of finite rows, except those whose norm is far above the median. 0 if empty."""
    norms = row_norms(rows)
    usual = rows[norms / _OUTLIER_NORM_RATIO <= lower_median(norms)]
    mean: NDArray[np.float64] = (usual / max(len(usual), 1)).sum(axis=0, dtype=np.float64)
    return mean
