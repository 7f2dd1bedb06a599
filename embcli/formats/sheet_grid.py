"""The shape of a file of columns: its delimiter, its header, and where its rows begin."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from embcli.core.errors import EmbcliError
from embcli.formats.column_names import role_of
from embcli.formats.sheet_cells import (
    SPACE,
    Dialect,
    Row,
    commonest,
    fields,
    filled_width,
    is_comma_number,
    is_integer,
    is_number,
    split_rows,
    trailing_numbers,
)
from embcli.formats.text_lines import Sample

Kind = Literal["integer", "number", "vector", "mixed", "text", "empty"]

# Semicolons before commas, because `fig;0,5;0,25` splits evenly at both.
DELIMITERS = ("\t", ";", ",", "|", SPACE)
_MOST_TITLE_ROWS = 20
_MOST_SAMPLE_CELLS = 8000
_VECTOR_CELL = r"\s*(?:\[[-+0-9.eE,\snaif]+\]|[-+0-9.eE]*\.[-+0-9.eE]*(?:,? +[-+0-9.eE]+)+)\s*"


@dataclass(frozen=True)
class Grid:
    dialect: Dialect
    header: Sequence[str]  # empty if there is none
    body: Sequence[Row]  # the first rows of data
    title_rows: int = 0
    is_whole: bool = False  # whether `body` is all of the data

    @property
    def first_line(self) -> int:
        return self.body[0].line

    @cached_property
    def width(self) -> int:
        """Columns, without the empty ones that spreadsheets leave on the right."""
        return filled_width(self.header) or commonest(filled_width(row.cells) for row in self.body)

    def column(self, index: int) -> list[str]:
        rows = self.body[: max(3, _MOST_SAMPLE_CELLS // self.width)] if index > 4 else self.body
        return [row.cells[index] for row in rows if index < len(row.cells)]

    @cached_property
    def kinds(self) -> list[Kind]:
        return [self._kind(self.column(index)) for index in range(self.width)]

    def is_numeric(self, cell: str) -> bool:
        return is_number(cell) or is_comma_number(cell)

    def _kind(self, cells: list[str]) -> Kind:
        """A rare odd cell among fractions is damage, for the reader to report with its line."""
        filled = [cell for cell in cells if cell.strip(" ")]
        numbers = [cell for cell in filled if self.is_numeric(cell)]
        integers, words = sum(map(is_integer, numbers)), len(filled) - len(numbers)
        if not filled:
            return "empty"
        if words > len(numbers):
            return "vector" if all(re.fullmatch(_VECTOR_CELL, cell) for cell in filled) else "text"
        if words and words >= len(numbers) - integers:
            return "mixed"
        return "integer" if integers == len(numbers) else "number"


def find_grid(sample: Sample, delimiters: Sequence[str] = DELIMITERS) -> Grid | None:
    """The likeliest way in which the sample has two or more columns, if there is one."""
    lines, first = sample.lines, 1
    if lines and (
        declared := re.fullmatch(r'"?sep=([^\w"\r\0])"?[,;\t]*', lines[0], re.IGNORECASE)
    ):
        lines, first, delimiters = lines[1:], 2, [declared[1]]
    grids = []
    for delimiter in delimiters:
        if not any(delimiter in line for line in lines):
            continue
        dialect = _dialect(lines, delimiter)
        rows = list(_sample_rows(lines, dialect, first))
        grid = _under_names(rows, dialect, sample) or _without_names(rows, dialect, sample)
        if grid and (grid.header or {"integer", "number", "vector"} & set(grid.kinds)):
            return grid
        if grid and delimiter != SPACE:
            grids.append(grid)
    return grids[0] if grids else None


def _dialect(lines: Sequence[str], delimiter: str) -> Dialect:
    filled = [line for line in lines if line.strip(" \t")]
    if delimiter == "\t":
        # A quote in TSV is a token like any other, unless the writer quoted every row.
        return Dialect("\t", all(re.search(r'(^|\t)"[^\t]+"(\t|$)', line) for line in filled))
    if delimiter != SPACE:
        return Dialect(delimiter, quoted=True)
    after = commonest(trailing_numbers(line, 3) for line in filled)
    rows = [fields(line[:200]) for line in filled]
    numbered = sum(
        is_integer(cells[0]) and len(cells) > 1 + after and not is_number(cells[1])
        for cells in rows
        if cells
    )
    before = int(2 * numbered > len(rows))
    return Dialect(SPACE, around=(before, after) if after < 2 and before + after else None)


def _sample_rows(lines: Sequence[str], dialect: Dialect, first: int) -> Iterator[Row]:
    """Quotes that do not pair up are the reader's to judge, so the rest is split without them."""
    done = 0
    try:
        for row in split_rows(lines, dialect, "", first):
            done = row.line - first + 1
            yield row
    except EmbcliError:
        yield from split_rows(lines[done:], Dialect(dialect.delimiter), "", first + done)


def _under_names(rows: list[Row], dialect: Dialect, sample: Sample) -> Grid | None:
    """The grid under a header, which may have titles above it."""
    for place, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        names, body = row.cells[: filled_width(row.cells)], rows[place + 1 :]
        if len(names) < 2 or not body:
            continue
        grid = Grid(dialect, names, body, place, sample.is_whole)
        fitting = sum(len(other.cells) >= len(names) for other in body)
        if 2 * fitting >= len(body) and _is_header(grid, rows[:place]):
            return grid
        if _is_data(grid) and len(names) == commonest(filled_width(each.cells) for each in body):
            later = (_names_a_vocabulary(each.cells) for each in body[:_MOST_TITLE_ROWS])
            if not any(later):
                break
    return None


def _is_data(grid: Grid) -> bool:
    return any(map(grid.is_numeric, grid.header))


def _names_a_vocabulary(names: Sequence[str]) -> bool:
    if any(map(is_number, names[:8])):
        return False
    roles = {role_of(name) for name in names[:8]}
    return "token" in roles and "unknown" not in roles and bool(roles - {"token", "index"})


def _is_header(grid: Grid, above: list[Row]) -> bool:
    names = grid.header
    if _names_a_vocabulary(names) and not _is_data(grid):
        return True
    if grid.dialect.delimiter == SPACE:
        return False
    if _is_data(grid):
        return _numbers_its_columns(grid)
    if filled_width(grid.body[0].cells) > len(names) + 1:
        return False
    is_first = all(filled_width(row.cells) != len(names) for row in above)
    if is_first and any(role_of(name) == "token" for name in names[:8]):
        return not _names_a_vocabulary(grid.body[0].cells)
    numeric = [at for at, kind in enumerate(grid.kinds) if kind in ("integer", "number", "vector")]
    starts_here = (
        all(map(grid.is_numeric, _cells_at(grid.body[0], numeric))) or "vector" in grid.kinds
    )
    return any(names[at].strip() for at in numeric) and starts_here and "vector" not in _own(grid)


def _own(grid: Grid) -> list[Kind]:
    return Grid(grid.dialect, (), [Row(0, list(grid.header))]).kinds


def _cells_at(row: Row, columns: Sequence[int]) -> list[str]:
    return [row.cells[at] for at in columns[:1] if at < len(row.cells)]


def _numbers_its_columns(grid: Grid) -> bool:
    """Whether the row is `token,0,1,2`, as pandas names the columns of an array."""
    names = [name.strip() for name in grid.header]
    numbered = [name for name in names if grid.is_numeric(name)]
    labels = {role_of(name) for name in names if not grid.is_numeric(name)}
    start = int(numbered[0] == "1")
    if len(numbered) < 2 or numbered != [str(start + at) for at in range(len(numbered))]:
        return False
    if labels and "unknown" not in labels and not start:
        return True
    over_fractions = all(grid.kinds[names.index(name)] == "number" for name in numbered[:4])
    return over_fractions and "unknown" not in labels and (bool(labels) or len(numbered) > 2)


def _without_names(rows: list[Row], dialect: Dialect, sample: Sample) -> Grid | None:
    # numpy.savetxt writes its header as comments.
    comments = next((at for at, row in enumerate(rows) if not row.cells[0].startswith("#")), 0)
    if comments and all(map(is_number, rows[comments].cells)):
        if not all(map(is_number, rows[0].cells[1:] or ["#"])):
            rows = rows[comments:]
    wide = sum(filled_width(row.cells) > 1 for row in rows)
    if 2 * wide <= len(rows):
        return None
    grid = Grid(dialect, (), rows, is_whole=sample.is_whole)
    return grid if grid.width > 1 else None
