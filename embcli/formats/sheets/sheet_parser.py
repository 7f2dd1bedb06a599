"""One pass over a sheet of vectors, in flat memory."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from embcli.core.errors import EmbcliError
from embcli.core.escapes import (
    from_bytes,
    has_raw_bytes,
    quoted,
    to_bytes,
)
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.columns.parsed import ParsedRows, RowParser
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    are_integers,
    cells_with_escapes,
    choose_unescaper,
    filled_width,
    is_comma_number,
    is_numeric,
    split_rows,
    unpack_vector,
)
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import SheetLayout
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import warn_of_raw_bytes
from embcli.formats.text.lines import line_batches
from embcli.formats.text.number_text import parse_rows
from embcli.storage.blob import Blob
from embcli.storage.packed_tokens import TokenPacker

_BATCH_VALUES = 1 << 17
_BULK_BYTES = 4 << 20


class SheetParser(RowParser):
    def __init__(
        self, text: Blob, grid: SheetGrid, layout: SheetLayout, options: OpenOptions
    ) -> None:
        self._text, self.grid, self._layout, self._options = text, grid, layout, options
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

    def batches(self, columns: Sequence[int]) -> Iterator[ParsedRows]:
        # The cells that show how each column was quoted or escaped.
        self._evidence: dict[int, list[str]] = {at: [] for at in columns}
        return (self._parsed(rows, columns) for rows in self.row_batches())

    def _parsed(self, rows: list[Row], columns: Sequence[int]) -> ParsedRows:
        def where(place: int) -> str:
            return f"{self._name}, line {rows[place].line}"

        numbers = [self._tidy(to_bytes(self._numbers(row))) for row in rows]
        is_bulk = self._text.size >= _BULK_BYTES
        values = parse_rows(numbers, self._width, where, self._separator.encode(), is_bulk)
        cells = {at: self._cells(rows, at) for at in columns}
        return ParsedRows(values, cells, numbers.__getitem__, where)

    def _cells(self, rows: list[Row], column: int) -> list[str | None]:
        cells = [row.cells[column] for row in rows]
        raw_byte_places(cells, self._name, self._options, [row.line for row in rows])
        if self.grid.is_padded:
            cells = [cell.strip(" ") for cell in cells]
        if column != self._layout.ids:
            self._evidence[column] += cells_with_escapes(cells)
        elif self._layout.is_own and not are_integers(cells):
            for row, cell in zip(rows, cells, strict=True):
                # lookup leaves the ID empty for a word made from subwords.
                if cell and not is_numeric(cell):
                    where = f"{self._name}, line {row.line}"
                    raise EmbcliError(
                        f"{where}: {quoted(cell)} is not an ID", "Mend or remove that line."
                    )
        return [cell or None for cell in cells]

    def finished(self, column: int, cells: TokenPacker) -> TokenPacker:
        evidence = self._evidence[column]
        if undo := choose_unescaper(evidence, self.grid.dialect, self._layout.is_own):
            cells = TokenPacker().add_all(cell and undo(cell) for cell in cells.tokens(self._name))
        if raw := set(filter(has_raw_bytes, map(undo or str, evidence))):
            found = cells.tokens(self._name).find(list(raw))
            warn_of_raw_bytes(sorted(chain.from_iterable(found)), self._name)
        return cells

    def row_batches(self) -> Iterator[list[Row]]:
        grid = self.grid
        lines = map(from_bytes, chain.from_iterable(line_batches(self._text, "parsing")))
        around = (self._layout.values[0], 0) if self._values_trail else grid.dialect.around
        dialect = grid.dialect._replace(around=around)
        rows = split_rows(
            islice(lines, grid.first_line - 1, None), dialect, self._name, grid.first_line
        )
        while batch := list(islice(rows, max(1, _BATCH_VALUES // (self._width + 8)))):
            yield batch

    def _numbers(self, row: Row) -> str:
        cells, values, width = row.cells, self._layout.values, self.grid.width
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

    def _tidy(self, numbers: bytes) -> bytes:
        """Without spaces around the cells, and without empty cells past the table's width."""
        separator = self._separator.encode()
        if b" " not in numbers and not numbers.endswith(separator):
            return numbers
        cells = [cell.strip(b" ") for cell in numbers.split(separator)]
        return separator.join(cells if any(cells[self._width :]) else cells[: self._width])
