"""From the lines of a CSV, a TSV or spaced columns to their cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import escape_tsv, guard_csv, unescape_tsv, unguard_csv
from embcli.formats.text.number_text import NUMBER_PATTERN, in_ascii

SPACE = " "
_NUMBER = re.compile(NUMBER_PATTERN)
_COMMA_NUMBER = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_INTEGER = re.compile(r"[+-]?[0-9０-９]{1,18}")
# Cells that print back as they are written. So `3.10`, `007` and a 20-digit ID stay text.
NUMBERS_AS_WRITTEN = {
    "int64": r"0|-?[1-9][0-9]{0,17}",
    "float64": r"-?(0|[1-9][0-9]{0,14})\.(0|[0-9]*[1-9])|-?[1-9](\.[0-9]*[1-9])?e[-+][0-9]{2,3}",
}
_FIELD = re.compile(r"[^ \t]+")
_OPENING = r"\s*(?:(?:\w+\.)*(?:[Tt]ensor|array)\(\s*)?(?:\[\s*){1,2}|\s*[({]\s*"
_CLOSING = r"(?:\s*\]){1,2}(?:(?:,\s*\w+=[^\[\]]*)?\))?\s*\Z|\s*[)}]\s*\Z"
# numpy 2 prints the items of a list in this way.
_TYPED_NUMBER = r"(?:np|numpy)\.\w+\(([^()]*)\)"
_BETWEEN_NUMBERS = r"\s*,\s*|\s+"
_QUOTE_OR_ESCAPE = re.compile(r"""[\\"\0\r\udc80-\udcff]|^['\s=+\-@\ufeff]""")


class SheetDialect(NamedTuple):
    delimiter: str  # SPACE stands for any run of spaces and tabs
    quoted: bool = False
    # Where the token may hold the delimiter: how many cells come before it, and how many after.
    around: tuple[int, int] | None = None
    skips_spaces: bool = False  # before a cell's opening quote
    keeps_empty_rows: bool = False  # such as `,,`, whose values are all missing


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(in_ascii(cell).strip(" ")) is not None


def is_comma_number(cell: str) -> bool:
    """`0,5`, as a spreadsheet writes a half in much of the world."""
    return _COMMA_NUMBER.fullmatch(in_ascii(cell).strip(" ")) is not None


def is_numeric(cell: str) -> bool:
    return is_number(cell) or is_comma_number(cell)


def are_integers(cells: Sequence[str]) -> bool:
    digits = "".join(cells)
    if digits.isascii() and digits.isdigit() and all(cells) and max(map(len, cells)) <= 18:
        return True
    return all(map(is_integer, cells))


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell.strip(" ")) is not None


def is_whole(cell: str) -> bool:
    """A whole number of any length, which may be a key."""
    return is_integer(cell) or (cell.isascii() and cell.strip(" ").removeprefix("-").isdigit())


def is_code(cell: str) -> bool:
    """Digits that no writer of values prints: with a leading zero, or too many for a float."""
    return re.fullmatch(" *(?:0[0-9]+|-?[0-9]{17,}) *", cell) is not None


def is_written_as(kind: str, cell: str) -> bool:
    """Whether a cell is empty, or a number of that kind which loses nothing of its text."""
    is_number = re.fullmatch(NUMBERS_AS_WRITTEN[kind], cell) is not None
    return not cell or (is_number and (kind == "int64" or _prints_back(cell)))


def _prints_back(cell: str) -> bool:
    return repr(float(cell)) == cell or (len(cell) < 17 and "e" not in cell)


def unquote(cell: str) -> str:
    """The text of a cell. One that holds a quote must already be valid quoted CSV."""
    return cell[1:-1].replace('""', '"') if '"' in cell else cell


def fields(line: str) -> list[str]:
    return _FIELD.findall(line)


def commonest(counts: Iterable[int]) -> int:
    """A tie goes to the one seen first."""
    return next((count for count, _ in Counter(counts).most_common(1)), 0)


def trailing_numbers(line: str, most: int) -> int:
    """How many of the last `most` fields are numbers. The first field is never counted."""
    last = fields(line[-64 * most :])[1:][-most:]
    return next((at for at, field in enumerate(reversed(last)) if not is_number(field)), len(last))


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip(" "):
        width -= 1
    return width


def split_rows(
    lines: Iterable[str], dialect: SheetDialect, name: str, first: int = 1
) -> Iterator[Row]:
    """Split lines, given without their LF, and skip empty rows. `first` is a line number."""
    remaining, number = iter(lines), first
    blank = " \t\r" if dialect.around == (0, 0) else f" \t\r{dialect.delimiter}"
    blank = blank.replace(dialect.delimiter, "") if dialect.keeps_empty_rows else blank
    for line in remaining:
        if dialect.quoted and '"' in line:
            cells, taken = _quoted_cells(
                chain([line], remaining), dialect, f"{name}, line {number}"
            )
            if any(cells) or dialect.keeps_empty_rows:
                yield Row(number, cells)
            number += taken
            continue
        if line.strip(blank):
            yield Row(number, _split(line, dialect))
        number += 1


def _split(line: str, dialect: SheetDialect) -> list[str]:
    line, delimiter = line.rstrip("\r"), dialect.delimiter
    if dialect.around is None:
        return fields(line) if delimiter == SPACE else line.split(delimiter)
    before, after = dialect.around
    if delimiter != SPACE:
        *start, rest = line.split(delimiter, before)
        return [*start, *rest.rsplit(delimiter, after)]
    cells = fields(line)
    if len(cells) > before + after + 1:
        spans = [field.span() for field in _FIELD.finditer(line)]
        token = line[spans[before][0] : spans[-after - 1][1]]
        return [*cells[:before], token, *cells[len(cells) - after :]]
    # The token is itself a space or a tab.
    if len(cells) == after == 1 and not before and line[1:2] == " " and line[0] in " \t":
        return [line[0], *cells]
    return cells


def _quoted_cells(lines: Iterator[str], dialect: SheetDialect, where: str) -> tuple[list[str], int]:
    """The cells of one row, and how many lines it took."""
    import csv

    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES.most))
    reader = csv.reader(
        (f"{line}\n" for line in lines),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.skips_spaces,
        strict=True,
    )
    try:
        return next(reader), reader.line_num
    except csv.Error as error:
        raise EmbcliError(
            f"{where}: not valid CSV ({str(error).partition(' - ')[0]})",
            'Put a cell that holds a quote or a line end in quotes, and double its own: """".',
        ) from None


def is_vector(cell: str) -> bool:
    if "[" not in cell[:100] and "." not in cell:
        return False
    start = unpack_vector(cell[:300])[:3]
    are_numbers = [is_number(each) for each in start]
    return are_numbers[:2] == [True, True] and (all(are_numbers) or start[2] == "...")


def unpack_vector(cell: str) -> list[str]:
    """The text of each number of a vector in one cell, as JSON, Python, numpy or torch print it.

    [0.1, -0.2]     [ 0.1 -0.2]     0.1 -0.2     tensor([0.1, -0.2], device='cuda:0')
    """
    if opening := re.match(_OPENING, cell[:100]):
        cell = cell[opening.end() :]
        tail = max(0, len(cell) - 200)
        if closing := re.compile(_CLOSING).search(cell, tail):
            cell = cell[: closing.start()]
        elif "[" in opening[0]:
            cell += " ..."  # with no closing bracket, the rest was cut off
    return _numbers(cell)


def _numbers(text: str) -> list[str]:
    text = re.sub(_TYPED_NUMBER, r"\1", text) if "(" in text else text
    return re.split(_BETWEEN_NUMBERS, text.strip()) if "," in text else text.split() or [""]


def cells_with_escapes(cells: Iterable[str]) -> list[str]:
    """The cells that a writer would quote or escape. They show which convention it used."""
    return list(filter(_QUOTE_OR_ESCAPE.search, cells))


def choose_unescaper(
    evidence: list[str], dialect: SheetDialect, is_own: bool
) -> Callable[[str], str] | None:
    r"""A function that unquotes or unescapes a cell. None unless all the tokens fit it.

    One cell cannot tell: `\\` and `'-` are escapes in embcli's output, and also tokens of GPT-2.
    """
    if is_own:
        is_csv = dialect.delimiter not in ("\t", SPACE)
        undo, redo = (unguard_csv, guard_csv) if is_csv else (unescape_tsv, escape_tsv)
        if all(redo(undo(cell)) == cell for cell in evidence) and any(
            undo(cell) != cell for cell in evidence
        ):
            return undo
    quotes = [cell for cell in evidence if '"' in cell]
    # A spreadsheet quotes the cells of a TSV that hold a quote.
    is_raw_tsv = dialect.delimiter == "\t" and not dialect.quoted
    return unquote if is_raw_tsv and quotes and all(map(_is_quoted, quotes)) else None


def _is_quoted(cell: str) -> bool:
    return (
        cell[0] == '"' == cell[-1]
        and '""' in cell[1:-1]
        and '"' not in cell[1:-1].replace('""', "")
    )
