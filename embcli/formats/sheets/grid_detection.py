"""Work out from the first lines of a file how it is divided into columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.columns.names import role_of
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
    is_vector,
    split_rows,
    trailing_numbers,
)
from embcli.formats.sheets.sheet_grid import (
    MOST_LABEL_COLUMNS,
    MOST_TITLE_ROWS,
    SheetGrid,
    grid_with_header,
    grid_without_header,
)
from embcli.formats.text.lines import Sample

# Semicolons before commas, because `fig;0,5;0,25` splits evenly at both.
MARKS = ("\t", ";", ",", "|")
DELIMITERS = (*MARKS, SPACE)
_LONG_LINE = 2 * limits.TOKEN_BYTES.most
_SEPARATOR_LINE = r'(?i)"?sep=([,;|\t])"?[,;\t]*'


def find_grid(
    sample: Sample, delimiters: Sequence[str] = DELIMITERS, known_names: Sequence[str] = ()
) -> SheetGrid | None:
    """The likeliest way in which the sample has two or more columns, if there is one.

    A row that holds one of `known_names`, which the user gave, is certain to be the header.
    """
    lines, first, delimiters = without_separator_line(sample.lines, delimiters)
    if _is_too_long_for_a_row(max(lines, key=len, default=""), sample):
        return None
    if grid := _one_column_of_vectors(lines, first):
        return grid
    wordy = None
    for dialect, rows in likely_dialects(lines, delimiters, first):
        grid = grid_with_header(rows, dialect, known_names) or grid_without_header(rows, dialect)
        if grid and (grid.header or {"integer", "number", "vector", "mixed"} & set(grid.kinds)):
            return grid
        if dialect.delimiter != SPACE:
            wordy = wordy or grid
    return wordy


def without_separator_line(
    lines: list[str], delimiters: Sequence[str]
) -> tuple[list[str], int, Sequence[str]]:
    """The lines below Excel's `sep=;`, the number of the first, and the delimiters to try."""
    declared = re.fullmatch(_SEPARATOR_LINE, lines[0]) if lines else None
    return (lines[1:], 2, [declared[1]]) if declared else (lines, 1, delimiters)


def likely_dialects(
    lines: Sequence[str],
    delimiters: Sequence[str] = DELIMITERS,
    first: int = 1,
    has_header: bool = False,
) -> Iterator[tuple[SheetDialect, list[Row]]]:
    """Each way to split the first lines of a file, with its rows. The likeliest comes first.

    That is the delimiter which gives the most rows one width. Spaces come last, since cells hold
    them. Under a header, cells may be documents that are quoted over many lines.
    """
    present = [mark for mark in delimiters if any(mark in line for line in lines)]

    def split(delimiter: str) -> tuple[SheetDialect, list[Row]]:
        dialect = _dialect(lines, delimiter)
        rows = _whole_rows(lines, dialect._replace(quoted=True), first) if has_header else None
        return dialect, rows or list(_sample_rows(lines, dialect, first))

    def share_of_one_width(way: tuple[SheetDialect, list[Row]]) -> float:
        widths = Counter(len(row.cells) for row in way[1] if len(row.cells) > 1)
        return max(widths.values(), default=0) / max(1, len(way[1]))

    ways = [split(mark) for mark in present if mark != SPACE]
    yield from sorted(ways, key=share_of_one_width, reverse=True)
    if SPACE in present:
        yield split(SPACE)


def _whole_rows(lines: Sequence[str], dialect: SheetDialect, first: int) -> list[Row]:
    """The rows above any fault, such as the end of the sample inside a quoted cell."""
    rows: list[Row] = []
    with suppress(EmbcliError):
        rows.extend(split_rows(lines, dialect, "", first))
    return rows


def _one_column_of_vectors(lines: Sequence[str], first: int) -> SheetGrid | None:
    """One column of lists or arrays as pandas saves it: a name, then vectors in brackets."""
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
    values = max(line.count(mark) for mark in "\t;,") - MOST_LABEL_COLUMNS
    limits.WIDTH.check(values, f"{sample.name}, line {sample.lines.index(line) + 1}")
    return False


def one_column_grid(sample: Sample) -> SheetGrid | None:
    """One column of tokens, as a spreadsheet saves it: quoted, before empty cells, or under a name.

    A first line of `token` may be a header or a token, so the file's suffix decides.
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
    # If no line ends in an empty cell, a line with only `,` is the comma token, not an empty row.
    if not any(len(line) > 1 and line[-1] == delimiter for line in lines):
        dialect = dialect._replace(around=(0, 0))
        rows = list(split_rows(sample.lines, dialect, sample.name))
    for place, (row, below) in enumerate(pairwise(rows[:MOST_TITLE_ROWS])):
        if role_of(row.cells[0]) == "token":
            return SheetGrid(dialect, row.cells[:1], rows[place + 1 :], row.line + 1)
        # A title has several words, or a blank line below. Otherwise a later `word` is a token.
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
    """Split the sample even if its quotes do not pair up. The parser reports those later."""
    try:
        yield from list(split_rows(lines, dialect, "", first))
    except EmbcliError:
        for number, line in enumerate(lines, first):
            try:
                yield from split_rows([line], dialect, "", number)
            except EmbcliError:
                yield from split_rows([line], SheetDialect(dialect.delimiter), "", number)
