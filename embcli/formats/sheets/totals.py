"""Notice a row of totals that a spreadsheet's user has left under the data."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.notices import warn
from embcli.core.tokens import Tokens
from embcli.formats.sheets.sheet_cells import is_number
from embcli.formats.text.number_text import in_ascii

_SUMS = (
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "somme",
    "合計",
    "総計",
    "合计",
)
_MEANS = ("average", "mean", "avg", "平均")
# Nobody adds totals to a table larger than this, and checking it would slow a lookup.
_MOST_VALUES = 1 << 22
# A spreadsheet may save its totals rounded to what the cell shows.
_TOLERANCE = 0.02


def names_a_total(token: str) -> bool:
    return token.strip(" :").lower() in _SUMS


def ends_in_a_sum(columns: Iterable[Sequence[str]]) -> bool:
    """Whether the last cell of some column is the sum of those above it."""
    numeric = (cells for cells in columns if all(map(is_number, cells)))
    numbers = ([float(in_ascii(cell)) for cell in cells] for cells in numeric)
    return any(math.isclose(sum(column[:-1]), column[-1], rel_tol=1e-6) for column in numbers)


def warn_if_last_row_is_a_total(matrix: Matrix, tokens: Tokens, name: str) -> None:
    rows, width = matrix.shape
    if rows < 3 or rows * width > _MOST_VALUES:
        return
    (token,) = tokens.at([rows - 1])
    is_mean = token is not None and token.strip(" :").lower() in _MEANS
    if token is not None and not is_mean and not names_a_total(token):
        return
    # A row that cannot be read is reported when a command needs it.
    with suppress(EmbcliError), np.errstate(all="ignore"):
        values = matrix.to_array().astype(np.float64)
        others, last = values[:-1] / (rows - 1 if is_mean else 1), values[-1]
        error = np.abs(others.sum(axis=0) - last)
        if last.any() and (error <= _TOLERANCE * np.linalg.norm(others, axis=0)).all():
            warn(
                f"the last row{'' if token is None else f', {quoted(token)},'} is the "
                f"{'mean' if is_mean else 'sum'} of the others. It is kept, as ID {rows - 1}; "
                "remove it if it is not a vector",
                name,
            )
