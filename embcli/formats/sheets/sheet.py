"""The reader of a CSV or TSV file that has a header: metadata, a corpus, a list of tokens.

sheet = open_sheet(text, known_names=["text"])
column = find_column(sheet.names, "text")
for line, cells in sheet.rows(): ...
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, to_bytes
from embcli.core.wording import counted
from embcli.formats.columns.names import plain_name
from embcli.formats.sheets.grid_detection import MARKS, likely_dialects, without_separator_line
from embcli.formats.sheets.sheet_cells import (
    Row,
    SheetDialect,
    commonest,
    filled_width,
    is_numeric,
    split_rows,
)
from embcli.formats.sheets.sheet_grid import MOST_TITLE_ROWS
from embcli.formats.text.checks import encoding_error
from embcli.formats.text.lines import line_batches, sample_of
from embcli.storage.blob import Blob

_NO_DELIMITER = "\x1f"
# A cell that starts with a quote. Group 1 is its proper end, and group 2 the end of the chunk.
_QUOTED_CELL = rb'"(?<![^%b\r\n]")[^"]*(?:""[^"]*)*(?:("(?=[%b\r\n]))|("?\Z))?'


class Sheet(NamedTuple):
    text: Blob
    dialect: SheetDialect
    names: list[str]  # without spaces around them
    header_line: int
    first_line: int  # below the header
    is_padded: bool = False  # typed as `a, b, c`, so the space after a comma is not in the cell

    def rows(self, label: str = "reading") -> Iterator[Row]:
        """Each row that is not empty, with one cell for each name, in flat memory."""
        name, width = self.text.name, len(self.names)
        lines = islice(self._lines(label), self.first_line - 1, None)
        for row in split_rows(lines, self.dialect, name, self.first_line):
            cells = row.cells
            if len(cells) != width:
                if filled_width(cells) > width:
                    raise EmbcliError(
                        f"{name}, line {row.line}: {counted(filled_width(cells), 'cell')}, where "
                        f"the header has {width}",
                        "Every line needs one cell for each name in the header. Put quotes around "
                        "a cell that holds the separator.",
                    )
                cells[:] = [*cells, *[""] * width][:width]
            if self.is_padded:
                cells[:] = [cell.lstrip(" ") for cell in cells]
            yield row

    def _lines(self, label: str) -> Iterator[str]:
        first = 1
        for lines in line_batches(self.text, label):
            try:
                yield from list(map(bytes.decode, lines))
            except UnicodeDecodeError as error:
                where = f"{self.text.name}, line {first + lines.index(error.object)}"
                raise encoding_error(error.object, where) from None
            first += len(lines)


def open_sheet(text: Blob, known_names: Sequence[str] = ()) -> Sheet:
    """Find the delimiter and the header, under any titles or comments. `text` is UTF-8.

    A row that holds one of `known_names`, in any letter case, is the header. A file with no
    delimiter has one column, named by its first line.
    """
    sample, known = sample_of(text), set(map(plain_name, known_names))
    lines, first, delimiters = without_separator_line(sample.lines, MARKS)
    for dialect, rows in likely_dialects(lines, delimiters, first, has_header=True):
        if (place := _header_among(rows, known)) is None:
            continue
        header, body = rows[place], rows[place + 1 :]
        names = header.cells[: max(filled_width(row.cells) for row in rows[place:])]
        # R leaves out the name of its first column, which holds the names of the rows.
        if len(body) > 1 and {filled_width(row.cells) for row in body} == {len(names) + 1}:
            names = ["", *names]
        is_quoted = dialect.delimiter != "\t" or quotes_pair_up(text, "\t")
        is_padded = all(name.startswith(" ") for name in names[1:])
        dialect = SheetDialect(dialect.delimiter, is_quoted, skips_spaces=is_padded)
        return _sheet(text, dialect, header, names, is_padded)
    return one_column_sheet(text, known_names)


def one_column_sheet(text: Blob, known_names: Sequence[str] = ()) -> Sheet:
    """Each whole line is a cell, which may be quoted."""
    lines, first, _ = without_separator_line(sample_of(text).lines, MARKS)
    tops = [Row(at, [line.strip('"')]) for at, line in enumerate(lines, first) if line.strip()]
    if not tops:
        raise EmbcliError(f"{text.name} is empty", "Give a file with a header and rows.")
    known = set(map(plain_name, known_names))
    named = (row for row in tops[:MOST_TITLE_ROWS] if plain_name(row.cells[0]) in known)
    header = next(named, tops[0])
    dialect = SheetDialect(_NO_DELIMITER, quotes_pair_up(text, _NO_DELIMITER))
    return _sheet(text, dialect, header, header.cells, False)


def _sheet(text: Blob, dialect: SheetDialect, header: Row, names: list[str], padded: bool) -> Sheet:
    if has_raw_bytes(joined := "".join(names)):
        raise encoding_error(to_bytes(joined), f"{text.name}, line {header.line}")
    below = header.line + 1 + joined.count("\n")
    return Sheet(text, dialect, [name.strip() for name in names], header.line, below, padded)


def _header_among(rows: list[Row], known: set[str]) -> int | None:
    """The place of the header. None if these rows are not divided into columns."""
    usual = commonest(len(row.cells) for row in reversed(rows))
    tops = [
        (place, row.cells[: filled_width(row.cells)])
        for place, row in enumerate(rows[:MOST_TITLE_ROWS])
        if not re.match("# .*[^ ]", row.cells[0]) or filled_width(row.cells) == usual > 1
    ]
    wide = [(place, names) for place, names in tops if len(names) > 1]
    if not wide or (tops[0] != wide[0] and usual == 1):
        return None
    for place, names in tops:
        if known & set(map(plain_name, names)) and (len(names) > 1 or place == 0):
            # In `text` above `one, two`, the comma is part of the text.
            return place if len(rows[place].cells) > 1 else None
    filled = commonest(filled_width(row.cells) for row in reversed(rows))
    for place, names in wide:
        below = rows[place + 1].cells[:filled] if rows[place + 1 :] else []
        # Titles such as `Films, 2020` and `Exported,today` hold the delimiter too.
        is_title = len(names) < filled or (
            below and rows[place + 1].line > rows[place].line + 1 and any(map(is_numeric, names))
        )
        if len(names) >= filled - 1 and (not is_title or any(map(is_numeric, below))):
            return place
    return wide[0][0]


def quotes_pair_up(text: Blob, delimiter: str) -> bool:
    """Whether each cell that starts with a quote ends with one.

    Many programs write TSV with no quoting at all, and there a stray quote is only text.
    """
    cells, rest = re.compile(_QUOTED_CELL % (delimiter.encode(), delimiter.encode())), b"\n"
    for chunk in chain(text.chunks(), [b"\n"]):
        data, rest = rest + chunk, chunk[-1:].replace(b'"', b"x")
        if all(map(itemgetter(0), cells.findall(data))):
            continue
        for cell in cells.finditer(data):
            if cell[2] is not None:
                rest = cell[0]
            elif cell[1] is None:
                return False
    return not rest.startswith(b'"')
