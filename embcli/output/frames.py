"""Rows as a pandas data frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from embcli.core.messages import as_keywords
from embcli.output.report import Column, Grid, TokenColumn


def data_frame(grids: Iterable[Grid]) -> pd.DataFrame:
    parts = list(grids)
    first = parts[0]
    frame = pd.DataFrame(
        {name: _series([grid.columns[name] for grid in parts]) for name in first.columns}
    )
    if first.vectors is None:
        return frame
    vectors = np.concatenate([grid.vectors for grid in parts if grid.vectors is not None])
    return pd.concat([frame, pd.DataFrame(vectors, columns=list(first.vector_header))], axis=1)


def _series(parts: list[Column]) -> Any:
    if all(isinstance(part, np.ndarray) and part.ndim == 1 for part in parts):
        return np.concatenate(parts)  # type: ignore[arg-type]
    cells = [cell for part in parts for cell in _cells(part)]
    kinds = set(map(type, cells))
    if kinds == {int, type(None)}:
        return pd.Series(cells, dtype="Int64")
    # pandas' own string type would refuse a token whose bytes are not UTF-8.
    return pd.Series(cells, dtype=object if str in kinds else None)


def _cells(column: Column) -> Iterable[Any]:
    if isinstance(column, TokenColumn):
        return column.stored
    return (str(as_keywords(cell)) if isinstance(cell, str) else cell for cell in column)
