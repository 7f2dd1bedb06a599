"""Sheets of words, as tagged text and word tests are. They may have no header, and `"` is a word.

So each line is split by itself, and a quote counts only if it is closed.
"""

import re
from collections.abc import Iterable, Sequence

from embcli.core.errors import EmbcliError
from embcli.formats.sheets.grid_detection import DELIMITERS, without_separator_line
from embcli.formats.sheets.sheet_cells import SPACE, SheetDialect, fields, filled_width, split_rows
from embcli.formats.sheets.sheet_grid import MOST_TITLE_ROWS


def delimiters_of(first_line: str) -> tuple[Sequence[str], bool]:
    """Those to try, and whether the line only declares one, as Excel's `sep=;` does."""
    _, first, delimiters = without_separator_line([first_line], DELIMITERS)
    return delimiters, first > 1


def cells_of(line: str, delimiter: str) -> list[str]:
    """Without the spaces around them, and without the empty ones at the end."""
    cells = _quoted_cells(line, delimiter) if '"' in line else None
    if cells is None and delimiter == SPACE:
        return fields(line)
    # A wide or no-break space may be a word by itself.
    cells = [cell.strip() or cell.strip(" \t") for cell in cells or line.split(delimiter)]
    return cells[: filled_width(cells)]


def _quoted_cells(line: str, delimiter: str) -> list[str] | None:
    # Between tabs or spaces, quotes are words unless a pair of them holds a whole cell.
    whole_cell = rf'(?:^|{delimiter})"(?!{delimiter})(?:[^"\t]|"")+"(?:{delimiter}|$)'
    if delimiter.isspace() and not re.search(whole_cell, line):
        return None
    try:
        rows = list(split_rows([line], SheetDialect(delimiter, True, skips_spaces=True), ""))
    except EmbcliError:
        return None
    return rows[0].cells if rows else [""]


def named_columns(names: Sequence[str], pattern: str) -> list[int]:
    """The columns whose name matches, in any letter case and however its words are joined."""
    plain = (re.sub(r"[\s_.-]|\(.*\)$", "", name[:64].lower()) for name in names)
    return [at for at, name in enumerate(plain) if re.fullmatch(pattern, name)]


def find_header(rows: Iterable[Sequence[str]], *patterns: str) -> int | None:
    """The place of the first row, under any titles, with a name for each of the patterns."""
    tops = zip(range(MOST_TITLE_ROWS), rows, strict=False)
    return next(
        (at for at, row in tops if all(named_columns(row, each) for each in patterns)), None
    )
