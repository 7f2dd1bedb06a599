"""The range and spread of a table's values and row norms, in one pass and in float64."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.analysis.scan import scan
from embcli.core.dtypes import Values
from embcli.core.matrix import Matrix


class Summary(NamedTuple):
    """Over finite values and rows only. A statistic is None if there are none."""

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
    """The count, mean and variance of some values, in a form that can be merged across blocks.

    The values are divided by 2 ** exponent first. The exponent is 0 unless they are so large or
    small that their squares would overflow or underflow.
    """

    size: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared deviations, which stays accurate if the mean is large
    least: float = math.inf
    most: float = -math.inf

    @property
    def exponent(self) -> int:
        return _exponent_for(max(self.most, -self.least))

    def joined(self, other: "_Moments") -> "_Moments":
        if not (self.size and other.size):
            return self if self.size else other
        size = self.size + other.size
        whole = _Moments(size, 0, 0, min(self.least, other.least), max(self.most, other.most))
        (mean, squares), (other_mean, other_squares) = (
            (math.ldexp(part.mean, shift), math.ldexp(part.squares, 2 * shift))
            for part in (self, other)
            for shift in [part.exponent - whole.exponent]
        )
        delta = other_mean - mean  # Chan's formula for merging two variances
        return whole._replace(
            mean=mean + delta * other.size / size,
            squares=squares + other_squares + delta * delta * self.size * other.size / size,
        )


def _exponent_for(largest: float) -> int:
    return 0 if 1e-100 < largest < 1e100 or math.isinf(largest) else math.frexp(largest)[1]


def summarise(matrix: Matrix) -> Summary:
    norms, total = np.empty(matrix.shape[0]), _Moments()
    for start, block_norms, moments in scan(matrix, _measure, "measuring"):
        norms[start : start + len(block_norms)] = block_norms
        total = total.joined(moments)
    finite = norms[~np.isnan(norms)]

    def of_values(value: float, exponent: int = 0) -> float | None:
        return math.ldexp(value, exponent) if total.size else None

    def of_norms(statistic: Callable[[Values], Any]) -> float | None:
        if not len(finite):
            return None
        with np.errstate(over="ignore"):
            value = float(statistic(finite))
        # A sum of norms near the largest float64 overflows, though their mean does not.
        return float(statistic(finite / 2.0**64)) * 2.0**64 if math.isinf(value) else value

    return Summary(
        of_values(total.least),
        of_values(total.most),
        of_values(total.mean, total.exponent),
        of_values(math.sqrt(total.squares / max(total.size, 1)), total.exponent),
        of_norms(np.min),
        of_norms(np.median),
        of_norms(np.mean),
        of_norms(np.max),
        zero_rows=int((norms == 0).sum()),
        non_finite=math.prod(matrix.shape) - total.size,
    )


def _measure(start: int, block: Values) -> tuple[int, NDArray[np.float64], _Moments]:
    """The norm of a row that holds NaN or infinity is NaN."""
    norms, values = row_norms(block), block.ravel()
    if not np.isfinite(norms).all():
        finite = np.isfinite(block)
        norms[~finite.all(axis=1)], values = np.nan, block[finite]
    if not len(values):
        return start, norms, _Moments()
    moments = _Moments(len(values), least=float(values.min()), most=float(values.max()))
    if moments.exponent:
        values = np.ldexp(values, -moments.exponent)
    mean = float(values.mean(dtype=np.float64))
    centred = np.subtract(values, mean, dtype=np.float64)
    return start, norms, moments._replace(mean=mean, squares=float(centred @ centred))
