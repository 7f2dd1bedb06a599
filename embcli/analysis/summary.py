"""The range and spread of a table's values and row norms, in one pass and in float64."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.analysis.scan import scan
from embcli.core.dtypes import Values
from embcli.core.matrix import Matrix


class Summary(NamedTuple):
    """Over finite values and rows only. A figure is None where there are none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    norm_min: float | None
    norm_median: float | None
    norm_mean: float | None
    norm_max: float | None
    zero_rows: int
    non_finite: int


class _Moments(NamedTuple):
    size: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared deviations, which stays accurate for a large mean
    least: float = math.inf
    most: float = -math.inf

    def joined(self, other: "_Moments") -> "_Moments":
        if not (self.size and other.size):
            return self if self.size else other
        size, step = self.size + other.size, other.mean - self.mean
        return _Moments(
            size,
            self.mean + step * other.size / size,
            self.squares + other.squares + step * step * self.size * other.size / size,
            min(self.least, other.least),
            max(self.most, other.most),
        )


def summarise(matrix: Matrix) -> Summary:
    norms, total = np.empty(matrix.shape[0]), _Moments()
    for start, block_norms, moments in scan(matrix, _measure, "measuring"):
        norms[start : start + len(block_norms)] = block_norms
        total = total.joined(moments)
    finite = norms[np.isfinite(norms)]

    def of_values(figure: float) -> float | None:
        return figure if total.size else None

    with np.errstate(over="ignore"):
        least, median, mean, most = (
            float(statistic(finite)) if len(finite) else None
            for statistic in (np.min, np.median, np.mean, np.max)
        )
    return Summary(
        of_values(total.least),
        of_values(total.most),
        of_values(total.mean),
        of_values(math.sqrt(total.squares / max(total.size, 1))),
        least,
        median,
        mean,
        most,
        zero_rows=int((norms == 0).sum()),
        non_finite=math.prod(matrix.shape) - total.size,
    )


def _measure(start: int, block: Values) -> tuple[int, NDArray[np.float64], _Moments]:
    norms = row_norms(block)
    values = block.ravel() if np.isfinite(norms).all() else block[np.isfinite(block)]
    if not len(values):
        return start, norms, _Moments()
    with np.errstate(all="ignore"):
        mean = float(values.mean(dtype=np.float64))
        centred = np.subtract(values, mean, dtype=np.float64)
        squares = float(centred @ centred)
    extremes = float(values.min()), float(values.max())
    return start, norms, _Moments(len(values), mean, squares, *extremes)
