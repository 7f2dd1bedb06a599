"""A token with a count, a score or an ID on each row: spaced, CSV or TSV."""

import re
from collections.abc import Sequence

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, note_guess, warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed
from embcli.formats.columns.names import is_pandas_index
from embcli.formats.sheets.grid_detection import one_column_grid
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    SheetDialect,
    are_integers,
    cells_with_escapes,
    choose_unescaper,
)
from embcli.formats.sheets.sheet_columns import SheetColumns, read_columns
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.sheets.sheet_layout import SheetLayout, choice_in, find_sheet, layout_of
from embcli.formats.sheets.totals import ends_in_a_sum, names_a_total
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import as_utf8, warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths, line_end, sample_of
from embcli.formats.vocab import fairseq
from embcli.formats.vocab.token_ids import as_ids, index_gives_ids, place_tokens
from embcli.storage.blob import Blob


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    sample = sample_of(text)
    grid = find_sheet(sample, options) or one_column_grid(sample)
    if grid is None:
        raise EmbcliError(
            f"{file.name} has no column of counts, scores or IDs beside its tokens",
            "For one token a line, use the format token-list.",
        )
    return Contents("token-columns", read_vocab=lambda rows: _vocab(text, grid, rows, options))


def read_fairseq(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    grid = SheetGrid(SheetDialect(SPACE, around=(0, 1)), (), [], first_line=1)

    def read_vocab(rows: int | None) -> Vocab:
        sheet = read_columns(_lines(text), grid, 2, 0, text.name)
        sheet.check_counts(1)
        return fairseq.vocab(_checked(sheet.cells[0], sheet, options, 4), rows, text.name)

    return Contents("fairseq", read_vocab=read_vocab)


def _vocab(text: Blob, grid: SheetGrid, rows: int | None, options: OpenOptions) -> Vocab:
    name, lines = text.name, _lines(text)
    choice = choice_in(grid, options, name)
    layout = layout_of(grid, choice)
    column = _token_column(grid, layout)
    sheet = read_columns(lines, grid, grid.width, column, name)
    tokens = _checked(_unwrapped(sheet, column, grid, layout, lines), sheet, options)
    if not any(tokens):
        raise EmbcliError(f"{name}: column {column + 1} holds no tokens", "Fill it in.")
    _warn_of_total(tokens, sheet)
    if grid.stated_rows not in (None, len(tokens)):
        warn(
            f"the count above the rows is {grid.stated_rows:,}, but the file holds {len(tokens):,}",
            name,
        )
    if grid.header:
        _refuse_second_header(sheet, grid, column)
        if choice.token is not None and layout.ids is None and not choice.ignores_ids:
            _note_possible_ids(grid, column, name)
    if (
        layout.ids is None
        and not choice.ignores_ids
        and _index_gives_ids(sheet, grid, column, rows)
    ):
        layout = layout._replace(ids=0)
    if grid.header or choice.ids is not None or choice.ignores_ids:
        return Vocab(TokenList(_by_named_columns(tokens, sheet, grid, layout, rows)), name)
    _refuse_numbered_header(sheet, grid)
    numbers = [at for at in (*layout.values, layout.ids) if at is not None and at != column]
    if placed := _by_guessed_ids(tokens, sheet, grid, numbers, rows):
        return Vocab(TokenList(placed), name)
    are_counts = bool(numbers) and are_integers(sheet.cells[numbers[0]])
    could_be_fairseq = are_counts and grid.dialect.around == (0, 1) and rows != len(tokens)
    if could_be_fairseq and fairseq.fits(tokens, rows, lines):
        return fairseq.vocab(tokens, rows, name)
    if numbers:
        as_fairseq = option("source_format" if rows is None else "vocab_format", "fairseq")
        cells = sheet.cells[numbers[0]]
        could_be_ids = are_counts and len(set(cells)) == len(cells)
        note(
            f"column {numbers[0] + 1} is read as {'counts' if are_counts else 'scores'}, and "
            "IDs follow the rows from 0"
            + (f"; for fairseq's dict.txt, pass {as_fairseq}" if could_be_fairseq else "")
            + (f"; for IDs, pass {option('id_column', numbers[0] + 1)}" if could_be_ids else ""),
            name,
        )
    return Vocab(TokenList(tokens), name)


def _index_gives_ids(sheet: SheetColumns, grid: SheetGrid, token: int, rows: int | None) -> bool:
    has_index = token > 0 and bool(grid.header) and is_pandas_index(grid.header[0])
    if not has_index or not are_integers(sheet.cells[0]):
        return False
    return index_gives_ids(list(map(int, sheet.cells[0])), rows, sheet.name, 1)


def _by_guessed_ids(
    tokens: list[str], sheet: SheetColumns, grid: SheetGrid, numbers: list[int], rows: int | None
) -> Sequence[str | None] | None:
    """The tokens at their IDs, if one of the unnamed columns of numbers looks like IDs."""
    for at in numbers:
        sheet.check_counts(at)
    guesses = [
        (at, *found) for at in numbers if (found := as_ids(sheet.cells[at], grid.stated_rows))
    ]
    if not guesses:
        return None
    at, ids, sign = min(guesses, key=lambda guess: min(guess[1]))
    if rows == len(ids) <= max(ids):
        note_guess(
            f"column {at + 1} {sign}, but the table has exactly one row for each token, so IDs "
            f"follow the rows from 0; to use that column, pass {option('id_column', at + 1)}",
            sheet.name,
        )
        return list(tokens)
    message = f"column {at + 1} {sign}, so it is read as IDs"
    if max(ids) >= len(ids):
        message += f"; if it holds counts, pass {option('id_column', 'none')}"
    if len(numbers) > 1 and rows is None:
        as_vectors = {SPACE: "glove", "\t": "tsv"}.get(grid.dialect.delimiter, "csv")
        message += f"; if the numbers are vectors, pass {option('source_format', as_vectors)}"
    note(message, sheet.name)
    return place_tokens(tokens, ids, sheet.name, sheet.lines)


def _note_possible_ids(grid: SheetGrid, token: int, name: str) -> None:
    for at, column in enumerate(grid.header):
        if at != token and grid.kinds[at] == "integer" and column.strip().lower().endswith("id"):
            note_guess(
                f"IDs follow the rows from 0; to take them from {quoted(column)}, pass "
                f"{option('id_column', visible(column))}",
                name,
            )
            return


def _refuse_numbered_header(sheet: SheetColumns, grid: SheetGrid) -> None:
    first = grid.body[0].cells
    if grid.dialect.delimiter != "," or first not in (["", "0"], ["0", "1"]):
        return
    if not all(map(are_integers, sheet.cells)) and not any(map(_holds_each_id, sheet.cells)):
        raise EmbcliError(
            f"{sheet.name}, line {grid.first_line}: {quoted(','.join(first))} may be a row, "
            "or the header that pandas gives to unnamed columns",
            "Name the columns, as in `token,count`: in place of that line, or above it.",
        )


def _refuse_second_header(sheet: SheetColumns, grid: SheetGrid, column: int) -> None:
    """`cat a.csv b.csv` leaves the second file's header among the rows."""
    other = int(not column)
    if grid.width > 1 and grid.header[other] in sheet.cells[other]:
        place = sheet.cells[other].index(grid.header[other])
        if [cells[place] for cells in sheet.cells] == grid.header:
            raise EmbcliError(
                f"{sheet.name}, line {sheet.lines[place]} repeats the header",
                "Remove that line, which would take an ID and move the later ones.",
            )


def _warn_of_total(tokens: list[str], sheet: SheetColumns) -> None:
    if len(tokens) > 2 and names_a_total(tokens[-1]) and ends_in_a_sum(sheet.cells):
        cited = f"line {sheet.lines[-1]}, {quoted(tokens[-1])},"
        warn(f"{cited} is read as a token, but holds the sum of the counts above", sheet.name)


def _lines(text: Blob) -> list[str]:
    data = text.read(0, text.size)
    return from_bytes(data).split(line_end(data).decode())


def _token_column(grid: SheetGrid, layout: SheetLayout) -> int:
    if layout.token is not None:
        return layout.token
    numbered = [
        grid.column(at) == list(map(str, range(len(grid.body)))) for at in range(grid.width)
    ]
    return int(numbered == [True, False])


def _unwrapped(
    sheet: SheetColumns, column: int, grid: SheetGrid, layout: SheetLayout, lines: list[str]
) -> list[str]:
    """The tokens without what their writer put around them: escapes, quotes or padding."""
    cells, delimiter = sheet.cells[column], grid.dialect.delimiter
    if delimiter == SPACE:
        return cells
    if undo := choose_unescaper(cells_with_escapes(cells), grid.dialect, layout.is_own):
        return list(map(undo, cells))
    trimmed = [cell.strip(" ") for cell in cells]
    if trimmed == cells:
        return cells
    if grid.is_padded:
        return [re.sub(r'^"(.+)"$', r"\1", token) for token in trimmed]
    # Keep the spaces if they are inside quotes, or if two tokens would be equal without them.
    place = next(at for at, cell in enumerate(cells) if cell != trimmed[at])
    is_quoted = f'"{cells[place]}"' in lines[sheet.lines[place] - 1]
    if is_quoted or not all(trimmed) or len(set(trimmed)) < len(set(cells)):
        return cells
    note(f"dropped the spaces around tokens such as {quoted(cells[place])}", sheet.name)
    return trimmed


def _checked(
    tokens: list[str], sheet: SheetColumns, options: OpenOptions, first_id: int = 0
) -> list[str]:
    check_token_lengths(tokens, sheet.name, "line", sheet.lines)
    places = raw_byte_places(tokens, sheet.name, options, sheet.lines)
    warn_of_raw_bytes([first_id + place for place in places], sheet.name)
    return tokens


def _by_named_columns(
    tokens: list[str], sheet: SheetColumns, grid: SheetGrid, layout: SheetLayout, rows: int | None
) -> Sequence[str | None]:
    """The tokens by ID, where a header or an option says which column holds what."""
    if grid.header and grid.width == 1 and rows == len(tokens) + 1:
        return [grid.header[0], *tokens]
    if grid.header and grid.width == 1:
        note(
            f"line {grid.first_line - 1}, {quoted(grid.header[0])}, is read as a header", sheet.name
        )
    present = [token or None for token in tokens]
    if layout.ids is None:
        if None in present:
            empty = [line for line, token in zip(sheet.lines, tokens, strict=True) if not token]
            takes = counted(len(empty), "empty token takes", "empty tokens each take")
            note(f"{takes} an ID, as a row with no token (line {listed(empty)})", sheet.name)
        return present
    cells = sheet.cells[layout.ids]
    if not are_integers(cells):
        # A data frame with a gap in this column writes 7 as 7.0.
        cells = [re.sub(r"[.,]0+\s*$", "", cell) for cell in cells]
        for line, cell in zip(sheet.lines, cells, strict=True):
            if not are_integers([cell]):
                raise EmbcliError(
                    f"{sheet.name}, line {line}: {quoted(cell)} is not an ID",
                    f"Put a whole number under {quoted(grid.header[layout.ids])}."
                    if grid.header
                    else f"Put a whole number in column {layout.ids + 1}.",
                )
    return place_tokens(present, list(map(int, cells)), sheet.name, sheet.lines)


def _holds_each_id(cells: list[str]) -> bool:
    return are_integers(cells) and sorted(map(int, cells)) == list(range(len(cells)))
