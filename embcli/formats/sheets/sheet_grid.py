"""The shape of a file of columns: its header, any titles above it, and what its first rows hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal

from embcli.formats.columns.names import key_rank, names_a_table, names_vectors, role_of
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    SheetDialect,
    commonest,
    filled_width,
    is_integer,
    is_numeric,
    is_vector,
    is_whole,
)

Kind = Literal["integer", "number", "vector", "mixed", "text", "empty"]

_MOST_SAMPLE_CELLS = 4000
_PLAIN_FRACTIONS = re.compile(r"(?:-?[0-9]+\.[0-9]+\n)+")
MOST_TITLE_ROWS = 20
MOST_LABEL_COLUMNS = 8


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
        """Whether cells are padded with spaces. Tokens may hold spaces, so other cells decide."""
        named = [at for at, name in enumerate(self.header[:5]) if role_of(name) == "token"]
        numbers = [at for at, kind in enumerate(self.kinds[:5]) if kind in ("integer", "number")]
        columns = [self.column(at)[:5] for at in numbers if at not in named]
        cells = chain(self.header, *columns)
        return any(cell != cell.strip(" ") for cell in cells)


def _kind(cells: list[str]) -> Kind:
    """A few words among decimals still give "number", so that the parser reports their lines."""
    if (text := "\n".join(cells)) and _PLAIN_FRACTIONS.fullmatch(text + "\n"):
        return "number"
    filled = [cell for cell in cells if cell.strip(" ")]
    numbers = list(filter(is_numeric, filled))
    integers, words = sum(map(is_whole, numbers)), len(filled) - len(numbers)
    if not filled:
        return "empty"
    if words > len(numbers):
        return "vector" if 2 * sum(map(is_vector, filled)) > len(filled) else "text"
    if words and words >= len(numbers) - integers:
        return "mixed"
    return "integer" if integers == len(numbers) else "number"


def grid_with_header(
    rows: list[Row], dialect: SheetDialect, known_names: Sequence[str]
) -> SheetGrid | None:
    """The grid under a header, which may have titles above it."""
    usual = commonest(filled_width(row.cells) for row in reversed(rows))
    tops = list(enumerate(rows[: min(MOST_TITLE_ROWS, len(rows) - 1)]))
    known = {name.strip().casefold() for name in known_names if not name.strip().isdigit()}

    def has_known_name(row: Row) -> bool:
        return len(row.cells) > 1 and any(cell.strip().casefold() in known for cell in row.cells)

    # From the strongest evidence of a header to the weakest.
    is_known = next((at for at, row in tops if has_known_name(row)), None)
    signs = [
        (at for at, row in tops if names_a_table(row.cells)),
        (at for at, row in tops if _is_header_of_vectors(row, rows[at + 1], usual, dialect)),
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


def _is_header_of_vectors(row: Row, below: Row, usual: int, dialect: SheetDialect) -> bool:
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
    return 1 < len(names) <= MOST_LABEL_COLUMNS and (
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
        # In a list of phrases with no numbers, `word count` is just another phrase.
        return has_numbers or grid.dialect.delimiter != SPACE
    if any(map(is_vector, names)):
        return False
    return has_numbers or any(role_of(name) == "token" for name in names[:8])


def _numbers_its_columns(grid: SheetGrid) -> bool:
    """Whether the row is `token,0,1,2`, as pandas names the columns of an array."""
    names = [name.strip() for name in grid.header]
    numbered = list(filter(is_numeric, names))
    labels = {
        "id" if name and key_rank(name) else role_of(name) for name in names if not is_numeric(name)
    }
    start = int(numbered[0] == "1")
    if len(numbered) < 2 or numbered != [str(start + at) for at in range(len(numbered))]:
        return False
    if labels and "unknown" not in labels and not start:
        return True
    if not names[0] and labels == {"index"}:  # a data row would have a token in its first cell
        return grid.kinds[0] == "text"
    over_fractions = all(grid.kinds[names.index(name)] == "number" for name in numbered[:4])
    # `node,0,1` is a header above `317,0.5,1.5`, as `fig,0,1,2,3` is above any fractions.
    if over_fractions and not start and (len(numbered) > 3 or grid.kinds[0] == "integer"):
        return True
    return over_fractions and "unknown" not in labels and (bool(labels) or not start)


def _titles_above_vectors(rows: list[Row]) -> int:
    """How many leading rows are titles, or comments from numpy.savetxt.

    Only rows above vectors are skipped. Above tokens with counts, a row with no number could be a
    token whose count is missing.
    """
    usual = commonest(filled_width(row.cells) for row in reversed(rows))
    for place, row in enumerate(rows[:MOST_TITLE_ROWS]):
        numbers = sum(map(is_numeric, row.cells[:8]))
        is_comment = row.cells[0].startswith("#") and filled_width(row.cells) != usual
        if numbers and not is_comment:
            return place if numbers > 1 and filled_width(row.cells) == usual else 0
    return 0


def grid_without_header(rows: list[Row], dialect: SheetDialect) -> SheetGrid | None:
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
