"""Vectors in CSV or TSV, and bare matrices of numbers.

A quoted cell may span lines, so no row can be found without reading those before it. The whole
sheet is parsed once, and its other columns once more if they are asked for as metadata.
"""

import json
from array import array
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import IO, Any

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import valid_unicode
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.formats.columns.choice import (
    ColumnChoice,
    ColumnKind,
    as_labels,
    choose_vectors,
    named_token,
)
from embcli.formats.columns.keys import key_candidates
from embcli.formats.columns.names import is_pandas_index
from embcli.formats.columns.parsed import ParsedTable
from embcli.formats.sheets.grid_detection import DELIMITERS, single_values_grid
from embcli.formats.sheets.sheet_cells import NUMBERS_AS_WRITTEN, is_written_as
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import (
    SheetLayout,
    choice_in,
    column_kinds,
    could_start_with_norm,
    find_sheet,
    layout_of,
)
from embcli.formats.sheets.sheet_parser import SheetParser
from embcli.formats.sheets.totals import warn_if_last_row_is_a_total
from embcli.formats.text.decoding import WORTH_CACHING, as_utf8
from embcli.formats.text.lines import sample_of
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import read_records


def read_csv(file: Blob, options: OpenOptions) -> Contents:
    return read_sheet(file, options, "csv", (";", ",", "|"))


def read_tsv(file: Blob, options: OpenOptions) -> Contents:
    return read_sheet(file, options, "tsv", ("\t", " "))


def read_numbers(file: Blob, options: OpenOptions) -> Contents:
    return read_sheet(file, options, "numbers", DELIMITERS)


def read_sheet(
    file: Blob, options: OpenOptions, format_name: str, delimiters: Sequence[str]
) -> Contents:
    text = as_utf8(file, options)
    sample = sample_of(text)
    grid = find_sheet(sample, options, delimiters) or single_values_grid(sample)
    if grid is None:
        raise _no_numbers(file.name, format_name)
    choice = choice_in(grid, options, file.name)
    layout = _layout(grid, choice, format_name, file.name)
    above = [line for line in sample.lines[: grid.first_line - 1] if line.strip(" \t,;")]
    if not grid.header and any(not line.startswith(("#", "sep=")) for line in above):
        note(f"the rows begin at line {grid.first_line}; the text above is skipped", file.name)
    if not layout.values:
        raise _no_numbers(file.name, format_name)
    limits.WIDTH.check(len(layout.values), file.name)
    if grid.header and format_name != "numbers":
        names, kinds = [name.strip() for name in grid.header], column_kinds(grid)
    elif layout.ids == 0 and "vector" in grid.kinds:
        names = ["id", *(str(at + 1) for at in range(1, grid.width))]
        kinds = ["integer", *("text" if kind == "text" else "other" for kind in grid.kinds[1:])]
    else:
        names, kinds = _unnamed_columns(grid, layout)
        choice = choice._replace(token=layout.token)
    choice = choice._replace(vectors=layout.values)
    candidates = key_candidates(names, kinds, choice, lambda at: _may_label(grid, kinds, at))
    parser, table = (
        SheetParser(text, grid, layout, options),
        ParsedTable(text, names, kinds, choice, candidates),
    )
    table.parse("sheet", parser, options, (format_name, layout, grid.first_line))
    keys = table.choose_keys(choice, candidates)
    if keys.token is not None:
        warn_if_last_row_is_a_total(table.matrix, table.tokens(keys.token), file.name)
    used = {keys.token, keys.ids, *layout.values}
    others = [at for at in range(grid.width) if at not in used and grid.kinds[at] != "empty"]
    metadata = None
    if others and not layout.is_own and grid.header:
        named = {names[at]: at for at in others if not is_pandas_index(names[at])}
        metadata = _SheetMetadata(parser, named, text, options, (layout, grid.first_line))
    elif others and not layout.is_own:
        note(f"left out of the vectors: column {listed([at + 1 for at in others])}", file.name)
    rows, width = table.matrix.shape
    stored = rows * width * np.dtype(table.matrix.dtype).itemsize
    return table.table(format_name, table.matrix, stored, keys, metadata)


def _unnamed_columns(grid: SheetGrid, layout: SheetLayout) -> tuple[list[str], list[ColumnKind]]:
    """Names and kinds for a sheet with no header, whose cells have shown what is where."""
    names = [str(at + 1) for at in range(grid.width)]
    kinds: list[ColumnKind] = ["other"] * grid.width
    if layout.ids is not None:
        names[layout.ids], kinds[layout.ids] = "id", "integer"
    if layout.token is not None:
        names[layout.token], kinds[layout.token] = "token", "text"
    return names, kinds


def _may_label(grid: SheetGrid, kinds: Sequence[ColumnKind], column: int) -> bool:
    """In a sheet, the labels of the rows are the first text that does not repeat."""
    texts = [at for at, kind in enumerate(as_labels(kinds)) if kind == "text"]
    distinct = (
        at for at in texts if len(set(cells := [*filter(None, grid.column(at))])) == len(cells)
    )
    return column == next(distinct, texts[0])


def _no_numbers(name: str, format_name: str) -> EmbcliError:
    return EmbcliError(
        f"{name} has no columns of numbers when it is read as {format_name}",
        f"Leave {option('source_format')} out, to have the format told from the content.",
    )


def _layout(grid: SheetGrid, choice: ColumnChoice, format_name: str, name: str) -> SheetLayout:
    if format_name == "numbers":
        return SheetLayout("vectors", None, None, list(range(grid.width)))
    layout = layout_of(grid, choice)
    if choice.vectors:
        return layout
    is_guessed = choice.token is None and not grid.header
    if layout.token is not None and is_guessed and grid.kinds[layout.token] == "integer":
        note(
            f"column {layout.token + 1} holds whole numbers and is read as tokens; "
            f"{option('source_format', 'numbers')} reads every column as values",
            name,
        )
    if layout.is_own and not grid.header and could_start_with_norm(grid, layout):
        note(
            f"column {layout.values[0] + 1} is read as values; if it is the norm column "
            "of show-table, keep the header",
            name,
        )
    if grid.header:
        chosen = choice._replace(
            token=named_token(grid.header, kinds := column_kinds(grid), choice)
        )
        layout = layout._replace(
            values=choose_vectors(grid.header, kinds, chosen, name) or layout.values
        )
    elif grid.kinds.count("vector") > 1:
        raise EmbcliError(
            f"{name} has several columns of vectors",
            f"Choose one by its number, as in {option('vector_column', layout.values[0] + 1)}.",
        )
    if layout.values != sorted(layout.values):
        note("the columns are put in the order of the numbers in their names", name)
    return layout


class _SheetMetadata(RowMetadata):
    """The other columns, copied into the cache with one list of JSON strings for each row."""

    def __init__(
        self,
        parser: SheetParser,
        columns: Mapping[str, int],
        text: Blob,
        options: OpenOptions,
        settings: object,
    ) -> None:
        self._parser, self._columns, self._text = parser, columns, text
        self._settings = (settings, columns, options.encoding)
        self._no_cache = options.no_cache or text.size < WORTH_CACHING
        self.names, self.origin = list(columns), text.name

    def values(self, name: str, ids: Ids) -> list[Any]:
        blob, (ends_at, rows, types) = self._copy
        column = self.names.index(name)
        spans = read_records(blob.part(ends_at, 8 * rows + 8), 8 * ids, 16).view("<i8").tolist()
        cells = (json.loads(blob.read(start, stop - start))[column] for start, stop in spans)
        convert = {"int64": int, "float64": float, "string": str}[types[column]]
        return [convert(cell) if cell else None for cell in cells]

    def read(self, name: str, ids: Ids) -> Any:
        import pyarrow as pa

        return pa.array(self.values(name, ids), self._copy[1][2][self.names.index(name)])

    @cached_property
    def _copy(self) -> tuple[Blob, Any]:
        blob = cached_from(
            "sheet-metadata", self._text, self._settings, self._write, self._no_cache
        )
        size = int.from_bytes(blob.read(blob.size - 8, 8), "little")
        return blob, json.loads(blob.read(blob.size - 8 - size, size))

    def _write(self, out: IO[bytes]) -> None:
        ends, types = array("q", [0]), [list(NUMBERS_AS_WRITTEN) for _ in self.names]
        for row in chain.from_iterable(self._parser.row_batches()):
            cells = [valid_unicode(row.cells[at]) for at in self._columns.values()]
            cells = [cell.strip(" ") for cell in cells] if self._parser.grid.is_padded else cells
            ends.append(ends[-1] + out.write(json.dumps(cells).encode()))
            for fitting, cell in zip(types, cells, strict=True):
                fitting[:] = [kind for kind in fitting if is_written_as(kind, cell)]
        out.write(np.array(ends, "<i8").tobytes())
        summary = [ends[-1], len(ends) - 1, [[*fitting, "string"][0] for fitting in types]]
        data = json.dumps(summary).encode()
        out.write(data + len(data).to_bytes(8, "little"))
