"""Vectors in CSV or TSV, and bare matrices of numbers.

A quoted cell may span lines, so no row can be found without reading those before it. The whole
sheet is parsed once, a batch at a time, and cached as its values, its tokens and their sizes.
"""

import struct
from collections.abc import Sequence
from typing import IO

from embcli.core import limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix, SelectedMatrix
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.tokens import SelectedTokens, TokenList, Tokens
from embcli.core.vocab import Vocab
from embcli.core.wording import listed
from embcli.formats.columns.choice import ColumnChoice
from embcli.formats.sheets.grid_detection import DELIMITERS, single_values_grid
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import (
    SheetLayout,
    choice_in,
    could_start_with_norm,
    find_sheet,
    layout_of,
)
from embcli.formats.sheets.sheet_parser import SheetParser
from embcli.formats.sheets.totals import warn_if_last_row_is_a_total
from embcli.formats.text.decoding import WORTH_CACHING, as_utf8
from embcli.formats.text.lines import sample_of
from embcli.formats.vocab.token_ids import rows_in_id_order
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import dense_matrix
from embcli.storage.packed_tokens import PackedTokens

_TRAILER = struct.Struct("<3q")  # rows, width, bytes in a value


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

    id_column = None
    if choice.ids is not None:
        id_column = grid.header[choice.ids] if grid.header else str(choice.ids + 1)

    def build(out: IO[bytes]) -> None:
        parser = SheetParser(text, grid, layout, options, keeps_ids=id_column is not None)
        out.write(_TRAILER.pack(*parser.write(out)))

    settings = (format_name, options.dtype, options.encoding, layout, choice, grid.first_line)
    no_cache = options.no_cache or text.size < WORTH_CACHING
    parsed = cached_from("sheet", text, settings, build, no_cache)
    return _contents(parsed, format_name, layout.token is not None, id_column)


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
    used = {layout.token, layout.ids, *layout.values}
    unused = [at for at in range(grid.width) if at not in used and grid.kinds[at] != "empty"]
    named = [quoted(grid.header[at]) if grid.header else at + 1 for at in unused]
    if unused and not layout.is_own:
        note(f"left out of the vectors: column {listed(named)}", name)
    if grid.kinds.count("vector") > 1:
        note(f"several columns hold vectors; {option('vector_column')} chooses one", name)
    if layout.values != sorted(layout.values):
        note("the columns are put in the order of the numbers in their names", name)
    return layout


def _contents(parsed: Blob, format_name: str, has_tokens: bool, id_column: str | None) -> Contents:
    rows, width, size = _TRAILER.unpack(parsed.read(parsed.size - _TRAILER.size, _TRAILER.size))
    stored = rows * width * size
    matrix: Matrix = dense_matrix(parsed, (rows, width), f"float{8 * size}")
    tokens: Tokens = TokenList()
    if has_tokens:
        tokens = PackedTokens.read(parsed, stored + (0 if id_column is None else 8 * rows))
        warn_if_last_row_is_a_total(matrix, tokens, parsed.name)
    if id_column is not None:
        order = rows_in_id_order(parsed.array(stored, rows, "<i8"), parsed.name, id_column)
        matrix = SelectedMatrix(matrix, order)
        tokens = SelectedTokens(tokens, order) if has_tokens else tokens
    vocab = Vocab(tokens, parsed.name) if has_tokens else Vocab()
    tensors = {"weight": StoredTensor.of(matrix, stored)}
    return Contents(format_name, tensors, lambda rows: vocab, token_tensor="weight")
