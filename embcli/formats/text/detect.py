"""Tell the text formats apart, from the first lines."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import TWO_FRACTIONS, has_choice
from embcli.formats.columns.names import names_a_table, role_of
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    commonest,
    fields,
    is_code,
    is_integer,
    is_number,
    is_numeric,
    is_whole,
    trailing_numbers,
)
from embcli.formats.text.checks import (
    raw_byte_places,
    refuse_binary,
    refuse_lookalike,
    refuse_markup,
    refuse_prose,
)
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.detect_json import json_format
from embcli.formats.text.lines import Sample, sample_of
from embcli.storage.blob import Blob

if TYPE_CHECKING:
    from embcli.formats.sheets.sheet_grid import SheetGrid

_VECTOR_IN_A_CELL = r'[^0-9][,;]"?\[?-?[0-9]*\.[0-9]+,?$'
_BRACKET_OPENS_A_CELL = r'(?:^"|.[,;\t|] ?"?)(?:\w+\()?\[+ *[-+.0-9]|^\[.*\]$'


def detect_text(file: Blob, options: OpenOptions, as_vocabulary: bool) -> str:
    text = as_utf8(file, options)
    head = text.head(16 << 10)
    if found := _printed_value(head) or json_format(text, head, options):
        return found
    sample = sample_of(text)
    if not sample.filled and sample.is_whole and not as_vocabulary:
        raise EmbcliError(
            f"{file.name} is empty but for blank lines",
            "Give a vocabulary or a table with rows in it.",
        )
    # Only its name shows that a list of labels is the projector's, whose escapes must be undone.
    if file.name.endswith("metadata.tsv"):
        return "token-columns" if _is_resaved_metadata(sample) else "projector-metadata"
    if b" #fairseq:overwrite" in sample.head:
        return "fairseq"
    found = _columns(sample, options, as_vocabulary) if has_choice(options) else None
    return found or _vectors(sample) or _vocabulary_or_sheet(sample, options, as_vocabulary)


def _is_resaved_metadata(sample: Sample) -> bool:
    """Whether a spreadsheet has added a title or quotes, or changed the delimiter."""
    from embcli.formats.sheets.grid_detection import find_grid

    if sample.filled[:1] and sample.filled[0].startswith("```"):
        refuse_lookalike(sample)
    grid = find_grid(sample, ("\t", ";", ","))
    if grid is None or "token" not in map(role_of, grid.header):
        return False
    header_line = grid.first_line - 1
    has_title = any(line.strip() for line in sample.lines[: header_line - 1])
    is_tabbed = grid.dialect.delimiter == "\t"
    # In a list of bare labels, `word,count` could be one of them.
    return (is_tabbed or header_line == 1) and (has_title or grid.dialect.quoted)


def _vocabulary_or_sheet(sample: Sample, options: OpenOptions, as_vocabulary: bool) -> str:
    refuse_lookalike(sample)
    if found := _rarer_vocabulary(sample):
        return found
    refuse_markup(sample)
    if found := _columns(sample, options, as_vocabulary):
        return found
    refuse_binary(sample.head, sample.name)
    if not as_vocabulary:
        _refuse_numbers_in_tokens(sample)
        refuse_prose(sample)
    return "token-list"


def _refuse_numbers_in_tokens(sample: Sample) -> None:
    """Lines such as `fig 0.5,1.0` or `fig 1:0.5 2:1.0` would be tokens, with random rows."""
    lines = [line[:200] for line in sample.filled]
    numbered = [line for line in lines if line.count(".") > 1 and re.search(TWO_FRACTIONS, line)]
    if 2 * len(numbered) > len(lines):
        raise EmbcliError(
            f"{sample.name} seems to hold vectors in a layout that embcli does not read, as in "
            f"{quoted(numbered[0])}",
            "Put the same separator after the token and between the numbers. If each whole line "
            f"is a token, pass {option('source_format', 'token-list')}.",
        )


def _printed_value(head: bytes) -> str | None:
    """Weights or a vocabulary as Python prints them. Cheap tests come before the imports."""
    if b"[" in head[:200]:
        from embcli.formats.text import pasted

        if pasted.recognise(head[:1000].decode(errors="replace")):
            return "pasted"
    first_line = head.lstrip().partition(b"\n")[0][:300]
    has_bracket = any(bracket in first_line for bracket in (b"[", b"{", b"("))
    if has_bracket and any(quote in head[:400] for quote in (b"'", b'"')):
        from embcli.formats.vocab import python_value

        if python_value.recognise(head[:2000].decode(errors="replace")):
            return "vocab-python"
    return None


def _rarer_vocabulary(sample: Sample) -> str | None:
    lines = sample.filled
    if any("=" in line for line in lines[:4]):
        from embcli.formats.vocab import tiktoken_ranks

        if tiktoken_ranks.recognise(lines):
            return "tiktoken"
    if len(lines) == 1 and sample.is_whole:
        from embcli.formats.vocab import token_line

        if token_line.recognise(lines[0]):
            refuse_binary(sample.head, sample.name)
            return "token-line"
    return None


def _vectors(sample: Sample) -> str | None:
    """The format of word vectors. With column names, or a vector in one cell, it is a sheet."""
    found = _word_vectors(sample)
    first_lines = sample.filled[:3]
    if not found:
        return None
    first = fields(first_lines[0][:400])
    has_names = found == "glove-text" and not trailing_numbers(first_lines[0], 1)
    counts_columns = first[:2] == ["0", "1"] and len(first_lines) > 1
    has_cells = any(re.search(_BRACKET_OPENS_A_CELL, line[:400]) for line in first_lines)
    if not (has_names or counts_columns or has_cells):
        return found
    from embcli.formats.sheets.grid_detection import find_grid
    from embcli.formats.sheets.sheet_layout import layout_of

    grid = find_grid(sample)
    if grid and (grid.header or "vector" in grid.kinds) and layout_of(grid).holds == "vectors":
        return "tsv" if grid.dialect.delimiter in ("\t", SPACE) else "csv"
    return found


def _word_vectors(sample: Sample) -> str | None:
    lines = sample.filled[:50]
    if not any(" " in line or "\t" in line for line in lines):
        return None
    header = re.fullmatch(r"[ \t]*([0-9]+)[ \t]+([0-9]+)[ \t]*", lines[0])
    rows = lines[1:] if header else lines
    numbers = commonest(trailing_numbers(line, 2) for line in rows)
    if header and (
        numbers > 1
        or _states_width(header, rows)
        or _is_header_of_short_rows(header, rows, numbers, sample)
    ):
        return "word2vec-text"
    if numbers < 2 or 2 * sum(map(_ends_after_a_space, rows)) < len(rows):
        return None
    return "glove-text" if _start_with_tokens(rows) and not _hold_id_and_count(rows) else None


def _hold_id_and_count(rows: list[str]) -> bool:
    """Whether rows such as `the 0 500` hold an ID and a count, and not a vector of width two."""
    numbers = [line.split(maxsplit=3)[1:] for line in rows]
    if len(rows) < 3 or any(len(pair) != 2 or not all(map(str.isdigit, pair)) for pair in numbers):
        return False
    if not all(number.isascii() and len(number) < 19 for pair in numbers for number in pair):
        return False
    from embcli.formats.sheets.sheet_layout import are_ranked_counts

    first, second = ([int(pair[at]) for pair in numbers] for at in (0, 1))
    return list(range(len(rows))) in (first, second) or are_ranked_counts(first, second)


def _states_width(header: re.Match[str], rows: list[str]) -> bool:
    """Whether the rows have that many values, even if those are written wrongly."""
    values = commonest(len(fields(line)) - 1 for line in rows)
    return values > 1 and header[2] == str(values)


def _is_header_of_short_rows(
    header: re.Match[str], rows: list[str], numbers: int, sample: Sample
) -> bool:
    """Whether two integers are word2vec's header, or a token such as 1990 with its count."""
    if "\t" in header[0]:
        return False
    has_words = any(not is_number(fields(line)[0]) for line in rows)
    if header[2] == "1" and numbers == 1:
        return header[1] == str(len(rows)) or (has_words and header[1] != "0")
    was_cut_early = len(rows) == 1 and has_words and not sample.head.endswith(b"\n")
    return was_cut_early or not rows


def _ends_after_a_space(line: str) -> bool:
    """Whether the last field is separated by a space, and not by a tab."""
    rest = line.rstrip(" \t").rpartition("\t")[2]
    return " " in rest.lstrip(" ")


def _start_with_tokens(rows: list[str]) -> bool:
    """False for a bare matrix, for a header, and for vectors that fill one cell of a CSV."""
    starts = [fields(line.lstrip(" \t")[:400])[:8] for line in rows]
    if names_a_table(starts[0]) and not any(map(is_number, starts[0])):
        return False
    if 2 * sum(bool(re.search(_VECTOR_IN_A_CELL, cells[0])) for cells in starts) > len(rows):
        return False
    while len(starts) > 1 and starts[0][0].startswith("#") and not is_number(starts[0][-1]):
        starts = starts[1:]
    tokens = [cells[0] for cells in starts]
    if not all(map(is_numeric, tokens)):
        return True
    values = [cell for cells in starts for cell in cells[1:]]
    if any(map(is_code, tokens)) and not any(map(is_code, values)):
        return True
    are_labels = all(map(is_whole, tokens)) and len(set(tokens)) == len(tokens)
    return are_labels and 2 * sum(map(is_integer, values)) < len(values)


def _columns(sample: Sample, options: OpenOptions, as_vocabulary: bool) -> str | None:
    lines = sample.filled
    divided = sum(map(bool, map(re.compile('[ \t,;|"]').search, lines)))
    if 3 * divided < len(lines) and "sv" not in sample.name[-8:].lower():
        return None
    if _are_grouped_numbers(lines):
        return None
    from embcli.formats.sheets.grid_detection import one_column_grid
    from embcli.formats.sheets.sheet_layout import (
        choice_in,
        find_sheet,
        layout_of,
        refuse_vectors_beside_tokens,
    )

    grid = find_sheet(sample, options)
    if grid is None:
        is_metadata = as_vocabulary and sample.name.endswith(".tsv")
        return "token-columns" if not is_metadata and one_column_grid(sample) else None
    choice = choice_in(grid, options, sample.name)
    layout = layout_of(grid, choice)
    if not as_vocabulary:
        refuse_vectors_beside_tokens(grid, layout, choice.token is not None, sample.name)
    is_chosen = choice.token is not None or choice.ids is not None
    if is_chosen and layout.token is not None and (as_vocabulary or layout.holds != "vectors"):
        return "token-columns"
    if layout.holds == "vectors" and not (as_vocabulary and grid.width == 2 and not grid.header):
        return _sheet_format(grid, layout.token is not None or has_choice(options))
    if layout.holds != "unrelated":
        return _vocabulary_format(sample, grid, grid.column(layout.token or 0), as_vocabulary)
    return _unrelated_columns(sample, grid, options, as_vocabulary)


def _unrelated_columns(
    sample: Sample, grid: SheetGrid, options: OpenOptions, as_vocabulary: bool
) -> str | None:
    """For columns that are not plainly tokens or vectors. They may still label a table's rows."""
    delimiter = grid.dialect.delimiter
    if as_vocabulary and delimiter == "\t":
        return "projector-metadata"
    if as_vocabulary and grid.header and grid.kinds.count("text") == 1 and delimiter != SPACE:
        return "token-columns"
    if delimiter == SPACE or (as_vocabulary and not grid.header):
        return None
    raise _unclear_columns_error(sample, grid, options)


def _sheet_format(grid: SheetGrid, has_labels: bool) -> str:
    delimiter = grid.dialect.delimiter
    if not (has_labels or grid.header or "vector" in grid.kinds):
        return "projector" if delimiter == "\t" else "numbers"
    return "tsv" if delimiter in ("\t", SPACE) else "csv"


def _are_grouped_numbers(lines: list[str]) -> bool:
    """Whether lines such as `1,000` are tokens. As CSV, they would have a cell written 000."""
    grouped = (re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})*", line) for line in lines)
    return all(grouped) and any(",0" in line for line in lines)


def _vocabulary_format(
    sample: Sample, grid: SheetGrid, tokens: list[str], as_vocabulary: bool
) -> str | None:
    if not as_vocabulary and not grid.header:
        _refuse_numbers_in_tokens(sample)
    if not as_vocabulary and 2 * sum(token.count(" ") > 2 for token in tokens) > len(tokens):
        refuse_prose(sample)
    # In `class 1`, `class 2`, the number is part of the token.
    are_phrases = len(tokens) > 2 and 2 * len(set(tokens)) <= len(tokens)
    return None if are_phrases and grid.dialect.delimiter == SPACE else "token-columns"


def _unclear_columns_error(sample: Sample, grid: SheetGrid, options: OpenOptions) -> EmbcliError:
    """The error for columns with no clear roles. A more specific error is raised at once."""
    refuse_binary(sample.head, sample.name)
    raw_byte_places(sample.lines, sample.name, options)
    if grid.dialect.delimiter != "\t" and not grid.header:
        refuse_prose(sample)
    first = grid.dialect.delimiter.join(grid.header or grid.body[0].cells)
    return EmbcliError(
        f"{sample.name} has columns, but none is plainly the tokens: it begins {quoted(first)}",
        f"Name that column with {option('token_column')}, and any others with "
        f"{option('id_column')} or {option('vector_column')}. If each whole line is a token, pass "
        f"{option('source_format', 'token-list')}.",
    )
