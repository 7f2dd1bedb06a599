r"""Undo a writer's quoting or escaping of tokens, but only if all the tokens fit it.

One cell is not enough to tell: `\\` and `'-` are escapes in embcli's output, and also tokens of
GPT-2.
"""

import re
from collections.abc import Callable, Iterable

from embcli.core.escapes import escape_tsv, guard_csv, unescape_tsv, unguard_csv
from embcli.formats.sheets.sheet_cells import SPACE, SheetDialect, unquote

_QUOTE_OR_ESCAPE = re.compile(r"""[\\"\0\r\udc80-\udcff]|^['\s=+\-@\ufeff]""")


def cells_with_escapes(cells: Iterable[str]) -> list[str]:
    """The cells that a writer would quote or escape. They show which convention it used."""
    return list(filter(_QUOTE_OR_ESCAPE.search, cells))


def choose_unescaper(
    evidence: list[str], dialect: SheetDialect, is_own: bool
) -> Callable[[str], str] | None:
    """A function that unquotes or unescapes a cell. None if the cells need neither."""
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
