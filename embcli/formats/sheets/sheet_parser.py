"""One pass over a sheet of vectors, in flat memory."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np

from embcli.core import dtypes
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import (
    from_bytes,
    has_raw_bytes,
    quoted,
    to_bytes,
)
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    filled_width,
    is_comma_number,
    is_numeric,
    split_rows,
)
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import SheetLayout
from embcli.formats.sheets.sheet_tokens import choose_undoing, telling_cells
from embcli.formats.text import number_text
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths, line_batches
from embcli.storage.blob import Blob
from embcli.storage.packed_tokens import TokenPacker

_BATCH_VALUES = 1 << 17
_BULK_BYTES = 4 << 20
_ROWS_SAMPLED_A_BATCH = 4
_FAR_EXPONENT = rb"[0-9.]{1,30}e[+-]?(?:3[89]|[4-9][0-9]|[0-9]{3})"
_FLOAT32_RANGE = (1e-45, 3.4028235e38)


class SheetParser:
    def __init__(
        self, text: Blob, grid: SheetGrid, layout: SheetLayout, options: OpenOptions
    ) -> None:
        self._text, self._grid, self._layout, self._options = text, grid, layout, options
        self._name, first = text.name, layout.values[0]
        self._is_packed = grid.kinds[first] == "vector"
        self._width = len(_unpack(grid.column(first)[0])) if self._is_packed else len(layout.values)
        cells = [cell for at in layout.values[:20] for cell in grid.column(at)]
        self._has_decimal_commas = (
            not self._is_packed and any(map(is_comma_number, cells)) and "." not in "".join(cells)
        )
        # Where the values fill the end of each row, they need not be taken apart and joined again.
        self._values_trail = (
            layout.values == list(range(first, grid.width))
            and grid.dialect.delimiter != SPACE
            and not (self._is_packed or self._has_decimal_commas)
        )
        self._separator = grid.dialect.delimiter if self._values_trail else "\t"

    def write(self, out: IO[bytes]) -> tuple[int, int, int]:
        """Write the values and then the tokens. Returns rows, width and the bytes in a value."""
        dtype = "float64" if self._options.dtype == "float64" else "float32"
        while (rows := self._write_as(dtype, out)) is None:
            dtype = "float64"
            out.seek(0)
            out.truncate()
        return rows, self._width, dtypes.STORAGE[dtype].itemsize

    def _write_as(self, dtype: str, out: IO[bytes]) -> int | None:
        """The number of rows, or None as soon as some number shows that it needs float64."""
        cells, count, first_moved = TokenPacker(), 0, None
        telling: list[str] = []
        for rows in self._batches():
            numbers = [self._tidy(to_bytes(self._numbers(row))) for row in rows]
            if dtype == "float32" and self._needs_float64(numbers):
                return None
            out.write(dtypes.encode(self._parse(numbers, rows, dtype), dtype).tobytes())
            if self._layout.token is not None:
                telling += self._add_cells(rows, self._layout.token, cells)
            moved = self._first_moved(rows, count)
            first_moved = first_moved or moved
            count += len(rows)
        self._tokens(cells, telling).write(out)
        if first_moved:
            note(f"IDs follow the rows from 0, not the file's own: {first_moved}", self._name)
        return count

    def _batches(self) -> Iterator[list[Row]]:
        grid = self._grid
        lines = map(from_bytes, chain.from_iterable(line_batches(self._text, "parsing")))
        around = (self._layout.values[0], 0) if self._values_trail else grid.dialect.around
        dialect = grid.dialect._replace(around=around)
        rows = split_rows(
            islice(lines, grid.first_line - 1, None), dialect, self._name, grid.first_line
        )
        while batch := list(islice(rows, max(1, _BATCH_VALUES // (self._width + 8)))):
            yield batch

    def _numbers(self, row: Row) -> str:
        cells, values, width = row.cells, self._layout.values, self._grid.width
        if self._values_trail:
            return self._separator.join(cells[values[0] :])
        if len(cells) < width or (len(cells) > width and filled_width(cells) > width):
            raise EmbcliError(
                f"{self._name}, line {row.line}: {counted(filled_width(cells), 'column')}, "
                f"where the rest have {width:,}",
                "Mend or remove that line.",
            )
        numbers = "\t".join(
            _unpack(cells[values[0]]) if self._is_packed else [cells[at] for at in values]
        )
        return numbers.replace(",", ".") if self._has_decimal_commas else numbers

    def _needs_float64(self, numbers: list[bytes]) -> bool:
        if self._options.dtype == "float32":
            return False
        step = 1 if self._text.size < _BULK_BYTES else max(1, len(numbers) // _ROWS_SAMPLED_A_BATCH)
        sample, separator = numbers[::step], self._separator.encode()
        if number_text.choose_dtype(sample, None, separator) == "float64":
            return True
        # embcli prints 1e+300 only from a float64 table.
        text = separator.join(sample) if self._layout.is_own else b""
        far = re.findall(_FAR_EXPONENT, text) if re.search(rb"e[+-]?[1-9][0-9]", text) else []
        sizes = np.array([float(field) for field in far if number_text.is_number(field)])
        return bool(((sizes < _FLOAT32_RANGE[0]) | (sizes > _FLOAT32_RANGE[1])).any())

    def _tidy(self, numbers: bytes) -> bytes:
        """Without spaces around the cells, and without empty cells past the table's width."""
        separator = self._separator.encode()
        if b" " not in numbers and not numbers.endswith(separator):
            return numbers
        cells = [cell.strip(b" ") for cell in numbers.split(separator)]
        return separator.join(cells if any(cells[self._width :]) else cells[: self._width])

    def _parse(self, numbers: list[bytes], rows: list[Row], dtype: str) -> Values:
        return number_text.parse_rows(
            numbers,
            self._width,
            dtype,
            self._name,
            lambda place: rows[place].line,
            self._separator.encode(),
            bulk=self._text.size >= _BULK_BYTES,
        )

    def _add_cells(self, rows: list[Row], column: int, packer: TokenPacker) -> list[str]:
        """Pack the cells of the token column, and return those that tell how it was written."""
        cells, lines = [row.cells[column] for row in rows], [row.line for row in rows]
        raw_byte_places(cells, self._name, self._options, lines)
        if self._grid.is_padded:
            cells = [cell.strip(" ") for cell in cells]
        check_token_lengths(cells, self._name, "line", lines)
        packer.add_all(cell or None for cell in cells)
        return telling_cells(cells)

    def _tokens(self, cells: TokenPacker, telling: list[str]) -> TokenPacker:
        if undo := choose_undoing(telling, self._grid.dialect, self._layout.is_own):
            cells = TokenPacker().add_all(cell and undo(cell) for cell in cells.tokens(self._name))
        if raw := set(filter(has_raw_bytes, map(undo or str, telling))):
            found = cells.tokens(self._name).find(list(raw))
            warn_of_raw_bytes(sorted(chain.from_iterable(found)), self._name)
        return cells

    def _first_moved(self, rows: list[Row], first_id: int) -> str | None:
        """The first row whose own ID is not its position, in words."""
        if self._layout.ids is None:
            return None
        moved = None
        for position, row in enumerate(rows, first_id):
            stated = row.cells[self._layout.ids].strip(" ")
            if stated == str(position):
                continue
            # lookup leaves the ID empty for a word made from subwords.
            if stated and not is_numeric(stated):
                raise EmbcliError(
                    f"{self._name}, line {row.line}: {quoted(stated)} is not an ID",
                    "Mend or remove that line.",
                )
            moved = moved or f"line {row.line} says {quoted(stated)} and is ID {position}"
        return moved


def _unpack(cell: str) -> list[str]:
    """The numbers of a whole vector in one cell: `[0.5, 1]` or `0.5 1`."""
    return re.split(r"\s*,\s*|\s+", cell.strip().removeprefix("[").removesuffix("]").strip())
