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
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    cells_with_escapes,
    choose_unescaper,
    filled_width,
    is_comma_number,
    is_integer,
    is_numeric,
    split_rows,
    unpack_vector,
)
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import SheetLayout
from embcli.formats.text import number_text
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths, line_batches
from embcli.formats.vocab.token_ids import note_unused_ids
from embcli.storage.blob import Blob
from embcli.storage.packed_tokens import TokenPacker

_BATCH_VALUES = 1 << 17
_BULK_BYTES = 4 << 20
_ROWS_SAMPLED_A_BATCH = 4
_FAR_EXPONENT = rb"[0-9.]{1,30}e[+-]?(?:3[89]|[4-9][0-9]|[0-9]{3})"
_FLOAT32_RANGE = (1e-45, 3.4028235e38)


class SheetParser:
    def __init__(
        self,
        text: Blob,
        grid: SheetGrid,
        layout: SheetLayout,
        options: OpenOptions,
        keeps_ids: bool,
    ) -> None:
        """With `keeps_ids`, the ID column is saved. Otherwise it is compared with the positions."""
        self._keeps_ids = keeps_ids
        self._text, self._grid, self._layout, self._options = text, grid, layout, options
        self._name, first = text.name, layout.values[0]
        self._is_packed = grid.kinds[first] == "vector" and len(layout.values) == 1
        self._width = len(layout.values)
        if self._is_packed:
            first_row = next(row for row in grid.body if "".join(row.cells[first : first + 1]))
            self._width = len(self._unpacked(first_row))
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
        """Write the values, any IDs and the tokens. Returns rows, width and bytes in a value."""
        dtype = "float64" if self._options.dtype == "float64" else "float32"
        while (rows := self._write_as(dtype, out)) is None:
            dtype = "float64"
            out.seek(0)
            out.truncate()
        return rows, self._width, dtypes.STORAGE[dtype].itemsize

    def _write_as(self, dtype: str, out: IO[bytes]) -> int | None:
        """The number of rows, or None as soon as some number shows that it needs float64."""
        cells, count, first_moved = TokenPacker(), 0, None
        evidence: list[str] = []
        ids = bytearray()
        for rows in self._batches():
            numbers = [self._tidy(to_bytes(self._numbers(row))) for row in rows]
            if dtype == "float32" and self._needs_float64(numbers):
                return None
            out.write(dtypes.encode(self._parse(numbers, rows, dtype), dtype).tobytes())
            if self._layout.token is not None:
                evidence += self._add_cells(rows, self._layout.token, cells)
            if self._layout.ids is not None and self._keeps_ids:
                ids += np.array([self._id(row, self._layout.ids) for row in rows], "<i8").tobytes()
            elif self._layout.ids is not None:
                moved = self._first_moved(rows, count, self._layout.ids)
                first_moved = first_moved or moved
            count += len(rows)
        out.write(ids)
        self._tokens(cells, evidence).write(out)
        if first_moved and (at := self._layout.ids) is not None:
            row, position = first_moved
            column = self._grid.header[at] if self._grid.header else str(at + 1)
            note_unused_ids(
                self._name, f"line {row.line}", row.cells[at].strip(" "), position, column
            )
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
            self._unpacked(row) if self._is_packed else [cells[at] for at in values]
        )
        return numbers.replace(",", ".") if self._has_decimal_commas else numbers

    def _unpacked(self, row: Row) -> list[str]:
        cell, where = row.cells[self._layout.values[0]], f"{self._name}, line {row.line}"
        if not cell.strip():
            raise EmbcliError(f"{where}: the vector is missing", "Fill it in, or remove that row.")
        numbers = unpack_vector(cell)
        if any(number.endswith(("...", "…")) for number in numbers[-1:]) or "..." in numbers:
            raise EmbcliError(
                f"{where}: the vector was shortened when it was saved, as with '...', so this "
                "file has lost some of its values",
                "Save the data frame again with to_parquet(), which keeps every value.",
            )
        return numbers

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
        """Pack the token cells, and return those that show how tokens were quoted or escaped."""
        cells, lines = [row.cells[column] for row in rows], [row.line for row in rows]
        raw_byte_places(cells, self._name, self._options, lines)
        if self._grid.is_padded:
            cells = [cell.strip(" ") for cell in cells]
        check_token_lengths(cells, self._name, "line", lines)
        packer.add_all(cell or None for cell in cells)
        return cells_with_escapes(cells)

    def _tokens(self, cells: TokenPacker, evidence: list[str]) -> TokenPacker:
        if undo := choose_unescaper(evidence, self._grid.dialect, self._layout.is_own):
            cells = TokenPacker().add_all(cell and undo(cell) for cell in cells.tokens(self._name))
        if raw := set(filter(has_raw_bytes, map(undo or str, evidence))):
            found = cells.tokens(self._name).find(list(raw))
            warn_of_raw_bytes(sorted(chain.from_iterable(found)), self._name)
        return cells

    def _first_moved(self, rows: list[Row], first_id: int, column: int) -> tuple[Row, int] | None:
        """The first row whose own ID is not its position, and that position."""
        moved = None
        for position, row in enumerate(rows, first_id):
            stated = row.cells[column].strip(" ")
            if stated == str(position):
                continue
            # lookup leaves the ID empty for a word made from subwords.
            if stated and not is_numeric(stated):
                raise self._not_an_id(row, column)
            moved = moved or (row, position)
        return moved

    def _id(self, row: Row, column: int) -> int:
        whole = re.sub(r"[.,]0+\s*$", "", row.cells[column])
        if not is_integer(whole):
            raise self._not_an_id(row, column)
        return int(whole)

    def _not_an_id(self, row: Row, column: int) -> EmbcliError:
        return EmbcliError(
            f"{self._name}, line {row.line}: {quoted(row.cells[column].strip(' '))} is not an ID",
            "Mend or remove that line.",
        )
