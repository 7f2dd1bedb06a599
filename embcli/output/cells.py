"""Single values as people read them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from embcli.core.escapes import display, visible
from embcli.core.messages import as_flags
from embcli.output.report import Cell, Column, Grid, Histogram, TokenColumn

# Numbers of this size or more are written with an exponent.
HUGE = 1e7


def text_width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return int(wcswidth(text))


def clipped(text: str, width: int) -> str:
    from wcwidth import clip

    return text if text_width(text) <= width else f"{clip(text, 0, width - 1, fillchar='')}…"


def wrapped(text: str, width: int, edge: int | None) -> list[str]:
    """Wrap at spaces by displayed width. A word is broken only if it is wider than `edge`."""
    from wcwidth import wrap

    at_spaces: dict[str, Any] = {"line_break": "ascii", "break_on_hyphens": False}
    lines: list[str] = wrap(text, width, break_long_words=False, **at_spaces)
    return [part for line in lines for part in (wrap(line, edge, **at_spaces) if edge else [line])]


def fixed(value: float, precision: int) -> str:
    """A vector's value with a fixed number of decimals, so that columns line up."""
    if abs(value) >= HUGE and math.isfinite(value):
        return f"{value:.{min(precision, 2)}e}"
    return f"{value:.{precision}f}"


def number(value: float, precision: int) -> str:
    """A value on its own. A tiny one gets an exponent, so that 1e-07 does not show as zero."""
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
        texts = column.readable()
        shown = {text: "" if text is None else display(text) for text in set(texts)}
        return [shown[text] for text in texts]
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iu":
        return list(map(str, column.tolist()))
    return [str(cell) if type(cell) is int else cell_text(cell, precision) for cell in column]


def histogram_grid(histogram: Histogram, precision: int) -> Grid:
    edges = [number(float(edge), precision) for edge in histogram.edges]
    return Grid(
        {"range": [f"{low} to {high}" for low, high in pairwise(edges)], "count": histogram.counts}
    )


def is_numeric(column: Column) -> bool:
    if isinstance(column, TokenColumn):
        return False
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return column.ndim == 1
    kinds = set(map(type, column)) - {type(None)}
    return all(issubclass(kind, int | float | np.number) and kind is not bool for kind in kinds)
