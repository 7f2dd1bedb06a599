"""All the cells of a vocabulary's few columns, in memory."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    SheetDialect,
    are_integers,
    filled_width,
    split_rows,
)
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.text.number_text import in_ascii
from embcli.formats.vocab import fairseq

_AS_A_LIST = (
    f"Mend that line, or pass {option('source_format', 'token-list')} if each whole line is "
    "a token."
)
_OR_A_TITLE = "Mend that line. If it is a title, put a header such as `token,count` under it."
# Counts are not used, so any way of grouping their digits will do.
_COUNT = r"\s*[-+]?(?:[0-9.](?:[-+0-9.,'eE]|\s(?=[0-9]))*|(?i:nan|inf|infinity))\s*"


class SheetColumns(NamedTuple):
    name: str
    lines: Sequence[int]  # of each row
    cells: list[list[str]]  # by column

    def check_counts(self, column: int) -> None:
        if are_integers(self.cells[column]):
            return
        is_count = re.compile(_COUNT).fullmatch
        for line, cell in zip(self.lines, self.cells[column], strict=True):
            if not is_count(in_ascii(cell)):
                raise EmbcliError(
                    f"{self.name}, line {line}: {quoted(cell)} is not a count, a score or an ID",
                    _AS_A_LIST,
                )


def read_columns(
    lines: list[str], grid: SheetGrid, width: int, token: int, name: str
) -> SheetColumns:
    """`lines` is the whole file, and `token` the column that may hold the delimiter."""
    body, dialect = lines[grid.first_line - 1 : len(lines) - (not lines[-1])], grid.dialect
    if (flat := _split_at_once(body, dialect, width)) is not None:
        numbers: Sequence[int] = range(grid.first_line, grid.first_line + len(body))
    else:
        if dialect.delimiter == SPACE:
            body = [line.rstrip("\r").removesuffix(fairseq.FLAG) for line in body]
        if dialect.around is None and _leaves_tokens_bare(body, dialect, width, token):
            dialect = SheetDialect(dialect.delimiter, around=(token, width - token - 1))
        numbers, flat = _split_each(body, grid, dialect, width, token, name)
    return SheetColumns(name, numbers, [flat[at::width] for at in range(width)])


def _split_at_once(lines: list[str], dialect: SheetDialect, width: int) -> list[str] | None:
    """The fast path: all cells in one list. None if a line is ragged, quoted or has a gap."""
    delimiter = dialect.delimiter
    if set(map(str.count, lines, repeat(delimiter))) != {width - 1}:
        return None
    text = delimiter.join(lines)
    if "\r" in text:
        text = delimiter.join([line.rstrip("\r") for line in lines])
    if (dialect.quoted and '"' in text) or (delimiter == SPACE and "\t" in text):
        return None
    cells = text.split(delimiter)
    return cells if all(map(str.strip, cells, repeat(" \t\r"))) else None


def _split_each(
    lines: list[str], grid: SheetGrid, dialect: SheetDialect, width: int, token: int, name: str
) -> tuple[list[int], list[str]]:
    numbers: list[int] = []
    # One flat list: millions of small ones would keep the garbage collector busy.
    flat: list[str] = []
    for line, cells in split_rows(lines, dialect, name, grid.first_line):
        if len(cells) != width:
            if filled_width(cells) > width or len(cells) < (token + 1 if grid.header else width):
                found = counted(filled_width(cells), "column")
                raise EmbcliError(
                    f"{name}, line {line}: {found}, where the rest have {width}",
                    _AS_A_LIST if numbers or grid.header else _OR_A_TITLE,
                )
            cells = [*cells, *[""] * width][:width]
        numbers.append(line)
        flat += cells
    return numbers, flat


def _leaves_tokens_bare(lines: list[str], dialect: SheetDialect, width: int, token: int) -> bool:
    """Whether a comma or a quote is an unquoted token, as in a file written with print()."""
    mark = re.escape(dialect.delimiter)
    before = f"(?:[0-9.-]+{mark}){{{token}}}"
    after = f"(?:{mark}[0-9.eE+-]+){{{width - token - 1}}}"
    bare = f'[{mark}"]' if dialect.quoted else mark
    return width > 1 and bool(re.search(f"(?m)^{before}{bare}{after}\r?$", "\n".join(lines)))
