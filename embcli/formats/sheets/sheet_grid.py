"""The shape of a file of columns: its delimiter, its header, and where its rows begin."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Literal

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.sheets.column_names import names_a_table, names_vectors, role_of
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
from embcli.formats.sheets.vector_cells import is_vector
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
    stated_rows: int | None = None  # a count alone on the line above the data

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
        return "vector" if 2 * sum(map(is_vector, filled)) > len(filled) else "text"
    if words and words >= len(numbers) - integers:
        return "mixed"
    return "integer" if integers == len(numbers) else "number"


def find_grid(
    sample: Sample, delimiters: Sequence[str] = DELIMITERS, known_names: Sequence[str] = ()
) -> SheetGrid | None:
    """The likeliest way in which the sample has two or more columns, if there is one.

    A row that holds one of `known_names`, which the user gave, is certain to be the header.
    """
    lines, first = sample.lines, 1
    if lines and (declared := re.fullmatch(_SEPARATOR_LINE, lines[0])):
        lines, first, delimiters = lines[1:], 2, [declared[1]]
    if _is_too_long_for_a_row(max(lines, key=len, default=""), sample):
        return None
    if grid := _one_column_of_vectors(lines, first):
        return grid
    wordy = None
    for delimiter in delimiters:
        if not any(delimiter in line for line in lines):
            continue
        dialect = _dialect(lines, delimiter)
        rows = list(_sample_rows(lines, dialect, first))
        grid = _under_names(rows, dialect, known_names) or _without_names(rows, dialect)
        if grid and (grid.header or {"integer", "number", "vector", "mixed"} & set(grid.kinds)):
            return grid
        if delimiter != SPACE:
            wordy = wordy or grid
    return wordy


def _one_column_of_vectors(lines: Sequence[str], first: int) -> SheetGrid | None:
    """As pandas saves a lone column of lists or arrays: its name, and then each in brackets."""
    if not any(line.startswith(("[", '"[')) for line in lines[1:2]):
        return None
    dialect = SheetDialect("\t", quoted=True)
    rows = list(_sample_rows(lines, dialect, first))
    if len(rows) < 2 or any(len(row.cells) > 1 for row in rows):
        return None
    header, body = ((), rows) if is_vector(rows[0].cells[0]) else (rows[0].cells, rows[1:])
    are_closed = all(row.cells[0].rstrip().endswith("]") for row in body)
    grid = SheetGrid(dialect, header, body, body[0].line)
    return grid if are_closed and grid.kinds == ["vector"] else None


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
        has_wrapped_cell = any(re.search(r'(^|\t)"[a-z(]*\[[^"]*[0-9.,]$', line) for line in filled)
        return SheetDialect("\t", has_wrapped_cell or (len(filled) > 1 and all(is_quoted)))
    if delimiter != SPACE:
        return SheetDialect(delimiter, quoted=True)
    # R's write.table puts spaces between cells, and quotes around all text.
    if len(filled) > 1 and all(re.match(r'"[^"]+"( |$)', line) for line in filled[:3]):
        return SheetDialect(SPACE, quoted=True)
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


def _under_names(
    rows: list[Row], dialect: SheetDialect, known_names: Sequence[str]
) -> SheetGrid | None:
    """The grid under a header, which may have titles above it."""
    usual = commonest(filled_width(row.cells) for row in reversed(rows))
    tops = list(enumerate(rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]))
    known = {name.strip().casefold() for name in known_names if not name.strip().isdigit()}

    def has_known_name(row: Row) -> bool:
        return len(row.cells) > 1 and any(cell.strip().casefold() in known for cell in row.cells)

    # From the surest sign of a header to the weakest.
    is_known = next((at for at, row in tops if has_known_name(row)), None)
    signs = [
        (at for at, row in tops if names_a_table(row.cells)),
        (at for at, row in tops if _heads_vectors(row, rows[at + 1], usual, dialect)),
        (at for at, row in tops if dialect.delimiter != SPACE and _is_wide(row, usual)),
    ]
    place = next(chain(*signs), None) if is_known is None else is_known
    if place is None:
        return None
    names, body = rows[place].cells[: filled_width(rows[place].cells)], rows[place + 1 :]
    grid = SheetGrid(dialect, _completed(names, body[0], usual), body, body[0].line)
    fitting = sum(len(row.cells) >= grid.width for row in body)
    return grid if 2 * fitting >= len(body) and (is_known is not None or _is_header(grid)) else None


def _is_wide(row: Row, usual: int) -> bool:
    return filled_width(row.cells) >= max(2, usual - 1)


def _heads_vectors(row: Row, below: Row, usual: int, dialect: SheetDialect) -> bool:
    """Whether a row is the header of the vectors right below it, though it may be narrower."""
    names = row.cells[: filled_width(row.cells)]
    if usual < 3 or len(names) > usual or filled_width(below.cells) != usual:
        return False
    if not all(map(is_numeric, below.cells[usual - 2 : usual])) or not names:
        return False
    if dialect.delimiter == SPACE and len(names) == usual - 1 and _counts_up(names):
        return not is_numeric(below.cells[0])
    if any(map(is_numeric, names)) or names[0] == "#":
        return False
    if len(names) >= usual - 1:
        return dialect.delimiter == SPACE and names[0][0] != "#"
    return 1 < len(names) <= _MOST_LABEL_COLUMNS and (
        names_vectors(names[-1]) or "token" in map(role_of, names[:-1])
    )


def _counts_up(names: Sequence[str]) -> bool:
    first = int(names[0].strip('"') == "1")
    return all(name.strip('"') == str(number) for number, name in enumerate(names, first))


def _completed(names: list[str], first_row: Row, usual: int) -> list[str]:
    """A name for every column, where the header has fewer cells than the rows."""
    cells, last = first_row.cells[:usual], len(names) - 1
    if len(names) >= usual or len(cells) < usual:
        return names
    is_one_short = len(names) + 1 == usual
    if is_one_short and all(role_of(name) == "dimension" for name in names):
        return ["", *names]
    # One name for a whole vector: `word,vector` over `fig,0.5,1,2`.
    names_the_rest = names_vectors(names[last]) or (not is_one_short and last > 0)
    if names_the_rest and all(map(is_numeric, cells[last:])):
        return [*names[:last], *(f"dim{at}" for at in range(usual - last))]
    # R leaves out the name of its first column, which holds the names of the rows.
    has_row_names = "token" not in map(role_of, names) or is_integer(cells[0].strip('"'))
    if is_one_short and has_row_names and not any(map(is_numeric, names)):
        return ["", *names]
    return names


def _is_header(grid: SheetGrid) -> bool:
    names = grid.header
    if any(map(is_numeric, names)):
        return _numbers_its_columns(grid)
    has_numbers = bool({"integer", "number", "vector"} & set(grid.kinds))
    if names_a_table(names):
        # In a list of phrases, `word count` is one more.
        return has_numbers or grid.dialect.delimiter != SPACE
    if any(map(is_vector, names)):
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
    if not names[0] and labels == {"index"}:  # a row could not lack its token
        return grid.kinds[0] == "text"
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
    stated_rows = None
    # OpenKE and some other programs write the number of rows above a map from tokens to IDs.
    top_widths = [filled_width(row.cells) for row in rows[:2]]
    if top_widths == [1, 2] and all(any(map(is_integer, row.cells)) for row in rows[:2]):
        stated_rows, rows = int(rows[0].cells[0]), rows[1:]
    rows = rows[_titles_above_vectors(rows) :]
    if 2 * sum(filled_width(row.cells) > 1 for row in rows) <= len(rows):
        return None
    grid = SheetGrid(dialect, (), rows, rows[0].line, stated_rows)
    return grid if grid.width > 1 else None
