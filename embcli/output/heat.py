"""Values as background colours: blue below zero, red above."""

import math

import numpy as np

from embcli.core.dtypes import Values
from embcli.output.cells import number

# Steps of the 256-colour palette, which every colour terminal has.
_SHADES = (27, 33, 75, 117, 195, 231, 224, 217, 210, 203, 196)
_NOT_FINITE = 226


def heat_scale(values: Values) -> float:
    """The magnitude that gets the strongest colour. A few outliers must not wash out the rest."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(magnitudes, 0.98, method="higher")) if magnitudes.size else 1.0


def shade_of(value: float, scale: float) -> int:
    """The value's number in the 256-colour palette."""
    if not math.isfinite(value):
        return _NOT_FINITE
    middle = len(_SHADES) // 2
    return _SHADES[middle + round(middle * max(-1.0, min(1.0, value / scale)))]


def heated(text: str, value: float, scale: float) -> str:
    return f"\x1b[38;5;16;48;5;{shade_of(value, scale)}m{text}\x1b[0m"


def legend(scale: float, precision: int) -> str:
    swatches = "".join(heated("  ", float(step), 1.0) for step in np.linspace(-1, 1, len(_SHADES)))
    return f"{number(-scale, precision)} {swatches} {number(scale, precision)}"
