"""The shape of a file of columns: its delimiter, its header, and what its first rows hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal

from embcli.formats.sheets.column_names import role_of
from embcli.formats.sheets.sheet_cells import (
    Row,
    SheetDialect,
    commonest,
    filled_width,
    is_integer,
    is_numeric,
)
from embcli.formats.sheets.vector_cells import is_vector

Kind = Literal["integer", "number", "vector", "mixed", "text", "empty"]

_MOST_SAMPLE_CELLS = 4000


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
