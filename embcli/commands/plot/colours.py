"""`plot --color-by`: the points of a map, coloured by a column of the table's metadata."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.scores import Scores
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.output.pictures import Look, Series

# More colours than this cannot be told apart.
_MOST_COLOURS = 12
_AMOUNT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_DATE = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?|$)")


def check_column(table: Table, column: str) -> None:
    if not table.row_metadata:
        raise EmbcliError(
            f"{option('color_by')} needs metadata, and {table.origin.source} has none",
            f"Attach a CSV, TSV or Parquet file with {option('metadata', 'FILE')}.",
        )
    if column not in (names := table.row_metadata.names):
        raise EmbcliError(
            f"the metadata has no column {quoted(column)}",
            f"Its columns are {listed(list(map(quoted, names)), 20)}.",
        )


def coloured_series(points: Scores, cells: Sequence[Any]) -> list[Series]:
    """One series for each value. Many different numbers or dates get a colour scale."""
    is_missing = np.array([cell in (None, "") or cell != cell for cell in cells], bool)
    present = [cell for cell, missing in zip(cells, is_missing, strict=True) if not missing]
    are_numbers = all(type(cell) in (int, float) for cell in present)
    known = points[~is_missing]
    # Prices such as 9.50 are kept as text, so that they print as they were written.
    are_amounts = are_numbers or all(_AMOUNT.fullmatch(str(cell)) for cell in present)
    scale = np.array(present, np.float64) if are_amounts else _as_dates(present)
    if scale is not None and len(set(present)) > _MOST_COLOURS:
        series = [Series(known, look="scale", values=scale)]
    else:
        series = _by_category(known, present, are_numbers)
    if is_missing.any():
        series.append(_named(points[is_missing], "no value", "faint"))
    return series


def _as_dates(cells: Sequence[Any]) -> NDArray[np.datetime64] | None:
    """None unless all are ISO dates. Time zones are ignored, as a few hours hardly show."""
    found = [_DATE.match(cell) if isinstance(cell, str) else None for cell in cells]
    try:
        dates = [date[0] for date in found if date]
        return np.array(dates, "datetime64[s]") if all(found) else None
    except ValueError:  # such as a 13th month
        return None


def _by_category(points: Scores, cells: Sequence[Any], are_numbers: bool) -> list[Series]:
    values = list(cells if are_numbers else map(str, cells))
    counts = Counter(values)
    # Sorted by value, so that two samples of one table give each value the same colour.
    shown = sorted(value for value, _ in counts.most_common(_MOST_COLOURS))
    places = {value: place for place, value in enumerate(shown)}
    groups = np.array([places.get(value, -1) for value in values], np.int64)
    series = [_named(points[groups == at], str(value), "category") for value, at in places.items()]
    if others := len(counts) - len(shown):
        series.append(_named(points[groups == -1], f"{others:,} more", "crowd"))
    return series


def _named(points: Scores, name: str, look: Look) -> Series:
    short = name if len(name) <= 24 else f"{name[:23]}…"
    return Series(points, look=look, name=f"{short} ({len(points):,})")
