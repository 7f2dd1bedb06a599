"""Single values as people read them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from embcli.core.escapes import display, visible
from embcli.core.messages import as_flags
from embcli.output.report import Cell, Column, Grid, Histogram, TokenColumn

# From here on a number's digits are no easier to read than its exponent.
_HUGE = 1e7


def fixed(value: float, precision: int) -> str:
    """For the cells of a vector, which line up."""
    if abs(value) >= _HUGE and math.isfinite(value):
        return f"{value:.{min(precision, 2)}e}"
    return f"{value:.{precision}f}"


def number(value: float, precision: int) -> str:
    """For a value that stands alone, where 1e-07 must not pass for zero."""
    return f"{value:.1e}" if 0 < abs(value) < 0.5 * 10**-precision else fixed(value, precision)


def cell_text(cell: Cell, precision: int) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if isinstance(cell, float | np.floating):
        return number(float(cell), precision)
    if isinstance(cell, list | tuple | np.ndarray):
        return "[" + ", ".join(cell_text(item, precision) for item in cell) + "]"
    return visible(as_flags(cell) if isinstance(cell, str) else str(cell))


def column_text(column: Column, precision: int) -> Sequence[str]:
    if isinstance(column, TokenColumn):
        return ["" if text is None else display(text) for text in column.readable()]
    return [cell_text(cell, precision) for cell in column]


def histogram_grid(histogram: Histogram, precision: int) -> Grid:
    edges = [number(float(edge), precision) for edge in histogram.edges]
    return Grid(
        {"range": [f"{low} to {high}" for low, high in pairwise(edges)], "count": histogram.counts}
    )


def is_numeric(column: Column) -> bool:
    if isinstance(column, TokenColumn):
        return False
    cells = [cell for cell in column if cell is not None]
    return all(
        isinstance(cell, int | float | np.number) and not isinstance(cell, bool) for cell in cells
    )
