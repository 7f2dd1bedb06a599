"""Rows as TSV and CSV: complete, exact and fast."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from embcli.core.escapes import escape_tsv, guard_csv, to_bytes
from embcli.core.floats import join_rows
from embcli.core.messages import as_flags
from embcli.output.report import Cell, Column, Grid, TokenColumn


class Dialect(NamedTuple):
    separator: str
    escape: Callable[[str], str]

    def on_one_line(self) -> "Dialect":
        """For a terminal, where a raw newline in a cell would look like a new row."""
        return self._replace(escape=lambda text: self.escape(text).translate(_BREAKS))


_BREAKS = {ord("\n"): "\\n", ord("\t"): "\\t"}


def _csv_cell(text: str) -> str:
    cell = guard_csv(text)
    # Semicolons too: where they are the separator, a spreadsheet would start a new cell there.
    if not cell or cell != cell.strip() or not {*',;"\t\r\n\ufeff'}.isdisjoint(cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell


DIALECTS = {"tsv": Dialect("\t", escape_tsv), "csv": Dialect(",", _csv_cell)}


def header_line(grid: Grid, dialect: Dialect) -> bytes:
    names = map(dialect.escape, [*grid.columns, *grid.vector_header])
    return to_bytes(dialect.separator.join(names)) + b"\n"


def row_lines(grid: Grid, dialect: Dialect) -> bytes:
    separator = dialect.separator
    cells = zip(*(_cells(column, dialect) for column in grid.columns.values()), strict=True)
    labels = [separator.join(row) for row in cells]
    if grid.vectors is None:
        return to_bytes("".join(f"{label}\n" for label in labels))
    pieces = [b"\n"] * (3 * len(grid))
    pieces[0::3] = [to_bytes(label + separator) for label in labels] or [b""] * len(grid)
    # join_rows takes only floats, and a one-hot matrix holds integers.
    vectors = grid.vectors if grid.vectors.dtype.kind == "f" else grid.vectors.astype(np.float32)
    pieces[1::3] = join_rows(vectors, separator.encode())
    return b"".join(pieces)


def _cells(column: Column, dialect: Dialect) -> Sequence[str]:
    if isinstance(column, TokenColumn):
        return ["" if token is None else dialect.escape(token) for token in column.stored]
    if isinstance(column, np.ndarray) and column.ndim == 1:
        if column.dtype.kind == "f":
            return [cell.decode() for cell in join_rows(column[:, None], b",")]
        if column.dtype.kind in "iu":
            return list(map(str, column.tolist()))
    return [str(cell) if type(cell) is int else _cell(cell, dialect) for cell in column]


def _cell(cell: Cell, dialect: Dialect) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, int | float | np.number):
        return str(cell)
    if isinstance(cell, list | tuple | np.ndarray):
        return dialect.escape(" ".join(map(str, cell)))
    return dialect.escape(as_flags(cell) if isinstance(cell, str) else str(cell))
