"""The shape of a file of columns: its delimiter, its header, and where its rows begin."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Literal

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.sheets.column_names import names_a_table, role_of
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    SheetDialect,
    commonest,
    fields,
    filled_width,
    is_integer,
    is_number,
    is_numeric,
    split_rows,
    trailing_numbers,
)
from embcli.formats.text.lines import Sample

Kind = Literal["integer", "number", "vector", "mixed", "text", "empty"]

# Semicolons before commas, because `fig;0,5;0,25` splits evenly at both.
DELIMITERS = ("\t", ";", ",", "|", SPACE)
_MOST_TITLE_ROWS = 20
_MOST_SAMPLE_CELLS = 4000
_MOST_LABEL_COLUMNS = 8
_LONG_LINE = 2 * limits.TOKEN_BYTES.most
_SEPARATOR_LINE = r'(?i)"?sep=([,;|\t])"?[,;\t]*'


@dataclass(frozen=True)
class SheetGrid:
    dialect: SheetDialect
    header: Sequence[str]  # empty if there is none
    body: Sequence[Row]  # the first rows of data
    first_line: int  # of the data

    @cached_property
    def width(self) -> int:
        """Columns, without the empty ones that spreadsheets leave on the right."""
        return len(self.header) or commonest(filled_width(row.cells) for row in self.body)

    def column(self, index: int) -> list[str]:
        rows = self.body[: max(3, _MOST_SAMPLE_CELLS // self.width)] if index > 4 else self.body
        return [row.cells[index] for row in rows if index < len(row.cells)]

    @cached_property
    def kinds(self) -> list[Kind]:
        return [_kind(self.column(index)) for index in range(self.width)]

    @cached_property
    def is_padded(self) -> bool:
        """Whether the writer put spaces around cells, as those that are not tokens show."""
        named = [at for at, name in enumerate(self.header[:5]) if role_of(name) == "token"]
        numbers = [at for at, kind in enumerate(self.kinds[:5]) if kind in ("integer", "number")]
        columns = [self.column(at)[:5] for at in numbers if at not in named]
        cells = chain(self.header, *columns)
        return any(cell != cell.strip(" ") for cell in cells)


def _kind(cells: list[str]) -> Kind:
    """A rare odd cell among fractions is damage, for the reader to report with its line."""
    filled = [cell for cell in cells if cell.strip(" ")]
    numbers = list(filter(is_numeric, filled))
    integers, words = sum(map(is_integer, numbers)), len(filled) - len(numbers)
    if not filled:
        return "empty"
    if words > len(numbers):
        return "vector" if 2 * sum(map(_is_vector, filled)) > len(filled) else "text"
    if words and words >= len(numbers) - integers:
        return "mixed"
    return "integer" if integers == len(numbers) else "number"


def _is_vector(cell: str) -> bool:
    """`[1, 2]` or `0.5 1`: a whole vector in one cell."""
    start = re.split(r"[\s,]+", cell[:200].strip().lstrip("[ ").rstrip("] "))[:3]
    is_marked = cell.lstrip().startswith("[") or "." in cell
    return is_marked and len(start) > 1 and all(map(is_number, start))


def find_grid(sample: Sample, delimiters: Sequence[str] = DELIMITERS) -> SheetGrid | None:
    """The likeliest way in which the sample has two or more columns, if there is one."""
    lines, first = sample.lines, 1
    if lines and (declared := re.fullmatch(_SEPARATOR_LINE, lines[0])):
        lines, first, delimiters = lines[1:], 2, [declared[1]]
    if _is_too_long_for_a_row(max(lines, key=len, default=""), sample):
        return None
    wordy = None
    for delimiter in delimiters:
        if not any(delimiter in line for line in lines):
            continue
        dialect = _dialect(lines, delimiter)
        rows = list(_sample_rows(lines, dialect, first))
        grid = _under_names(rows, dialect) or _without_names(rows, dialect)
        if grid and (grid.header or {"integer", "number", "vector", "mixed"} & set(grid.kinds)):
            return grid
        if delimiter != SPACE:
            wordy = wordy or grid
    return wordy


def _is_too_long_for_a_row(line: str, sample: Sample) -> bool:
    """Only numbers make a row this long. Splitting a corpus that is one line would take minutes."""
    if len(line) < _LONG_LINE:
        return False
    middle = line[len(line) // 2 :][:400]
    if 10 * len(re.findall("[0-9]|nan|inf", middle)) < len(middle):
        return True
    values = max(line.count(mark) for mark in "\t;,") - _MOST_LABEL_COLUMNS
    limits.WIDTH.check(values, f"{sample.name}, line {sample.lines.index(line) + 1}")
    return False


def one_column_grid(sample: Sample) -> SheetGrid | None:
    """Tokens alone, as a spreadsheet saves them: quoted, before empty cells, or under a name.

    A first line of `token` could be a token, so that takes the file's suffix to decide.
    """
    is_named_a_sheet = re.search(r"(?i)\.[ct]sv(\.\w+)?$", sample.name) is not None
    lines = sample.filled
    delimiter = next((mark for mark in ";\t" if lines and lines[0].endswith(mark)), ",")
    marked = [
        line[0] == '"' == line[-1] or line[-1] == delimiter != "\t"
        for line in lines
        if len(line) > 1
    ]
    # In a list with a comma after each token, the last often has none.
    if len(lines) > 2 and all(line[-1] == "," for line in lines[:-1]):
        marked = [True] * len(marked)
    if not is_named_a_sheet and not (len(marked) == len(lines) > 1 and all(marked)):
        return None
    dialect = SheetDialect(delimiter, quoted=True)
    try:
        rows = list(split_rows(sample.lines, dialect, sample.name))
    except EmbcliError:
        return None
    if not rows or any(filled_width(row.cells) != 1 for row in rows):
        return None
    # Where no row has an empty cell, a line of `,` is that token and no empty row.
    if not any(len(line) > 1 and line[-1] == delimiter for line in lines):
        dialect = dialect._replace(around=(0, 0))
        rows = list(split_rows(sample.lines, dialect, sample.name))
    for place, (row, below) in enumerate(pairwise(rows[:_MOST_TITLE_ROWS])):
        if role_of(row.cells[0]) == "token":
            return SheetGrid(dialect, row.cells[:1], rows[place + 1 :], row.line + 1)
        # Only a phrase, or a line set apart, can be a title: `word` is also a word.
        if " " not in row.cells[0].strip() and below.line == row.line + 1:
            break
    return SheetGrid(dialect, (), rows, rows[0].line) if any(marked) else None


def single_values_grid(sample: Sample) -> SheetGrid | None:
    """A table of width one with nothing beside its numbers."""
    rows = list(split_rows(sample.lines, SheetDialect("\t"), sample.name))
    if len(rows) > 1 and not is_numeric(rows[0].cells[0]):
        rows = rows[1:]
    return (
        SheetGrid(SheetDialect("\t"), (), rows, rows[0].line)
        if rows and is_numeric(rows[0].cells[0])
        else None
    )


def _dialect(lines: Sequence[str], delimiter: str) -> SheetDialect:
    filled = [line for line in lines if line.strip(" \t")]
    if delimiter == "\t":
        # A quote in TSV is a token like any other, unless the writer quoted every row.
        is_quoted = (re.search(r'(^|\t)"[^\t]+"(\t|$)', line) for line in filled)
        return SheetDialect("\t", len(filled) > 1 and all(is_quoted))
    if delimiter != SPACE:
        return SheetDialect(delimiter, quoted=True)
    after = commonest(trailing_numbers(line, 2) for line in filled)
    rows = [cells for line in filled if (cells := fields(line[:200]))]
    numbered = sum(
        is_integer(cells[0]) and len(cells) > 1 + after and not is_number(cells[1])
        for cells in rows
    )
    before = int(2 * numbered >= len(rows))
    return SheetDialect(SPACE, around=(before, after) if after < 2 and before + after else None)


def _sample_rows(lines: Sequence[str], dialect: SheetDialect, first: int) -> Iterator[Row]:
    """Quotes that do not pair up are the reader's to judge, so the rest is split without them."""
    try:
        yield from list(split_rows(lines, dialect, "", first))
    except EmbcliError:
        for number, line in enumerate(lines, first):
            try:
                yield from split_rows([line], dialect, "", number)
            except EmbcliError:
                yield from split_rows([line], SheetDialect(dialect.delimiter), "", number)


def _under_names(rows: list[Row], dialect: SheetDialect) -> SheetGrid | None:
    """The grid under a header, which may have titles above it. Plain names outrank a guess."""
    usual = commonest(filled_width(row.cells) for row in reversed(rows))
    tops = rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]
    named = (at for at, row in enumerate(tops) if names_a_table(row.cells))
    place = next(named, None)
    if place is None and dialect.delimiter != SPACE:
        wide = (at for at, row in enumerate(tops) if filled_width(row.cells) >= max(2, usual - 1))
        place = next(wide, None)
    if place is None:
        return None
    names, body = rows[place].cells[: filled_width(rows[place].cells)], rows[place + 1 :]
    # R leaves out the name of its column of row names.
    if len(names) + 1 == usual and all(role_of(name) == "dimension" for name in names):
        names = ["", *names]
    grid = SheetGrid(dialect, names, body, body[0].line)
    fitting = sum(len(row.cells) >= len(names) for row in body)
    return grid if 2 * fitting >= len(body) and _is_header(grid) else None


def _is_header(grid: SheetGrid) -> bool:
    names = grid.header
    if any(map(is_numeric, names)):
        return _numbers_its_columns(grid)
    has_numbers = bool({"integer", "number", "vector"} & set(grid.kinds))
    if names_a_table(names):
        # In a list of phrases, `word count` is one more.
        return has_numbers or grid.dialect.delimiter != SPACE
    if any(map(_is_vector, names)):
        return False
    return has_numbers or any(role_of(name) == "token" for name in names[:8])


def _numbers_its_columns(grid: SheetGrid) -> bool:
    """Whether the row is `token,0,1,2`, as pandas names the columns of an array."""
    names = [name.strip() for name in grid.header]
    numbered = list(filter(is_numeric, names))
    labels = {role_of(name) for name in names if not is_numeric(name)}
    start = int(numbered[0] == "1")
    if len(numbered) < 2 or numbered != [str(start + at) for at in range(len(numbered))]:
        return False
    if labels and "unknown" not in labels and not start:
        return True
    over_fractions = all(grid.kinds[names.index(name)] == "number" for name in numbered[:4])
    return over_fractions and "unknown" not in labels and (bool(labels) or not start)


def _titles_above_vectors(rows: list[Row]) -> int:
    """How many rows are titles, or the comments of numpy.savetxt: no vector can be so bare.

    Above tokens with counts, such a row could be a token that lacks its count.
    """
    usual = commonest(filled_width(row.cells) for row in reversed(rows))
    for place, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        numbers = sum(map(is_numeric, row.cells[:8]))
        is_comment = row.cells[0].startswith("#") and filled_width(row.cells) != usual
        if numbers and not is_comment:
            return place if numbers > 1 and filled_width(row.cells) == usual else 0
    return 0


def _without_names(rows: list[Row], dialect: SheetDialect) -> SheetGrid | None:
    rows = rows[_titles_above_vectors(rows) :]
    if 2 * sum(filled_width(row.cells) > 1 for row in rows) <= len(rows):
        return None
    grid = SheetGrid(dialect, (), rows, rows[0].line)
    return grid if grid.width > 1 else None
