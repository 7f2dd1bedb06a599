"""Undo what a sheet's writer did to its tokens, once all of them show that it did.

No single cell tells: `\\\\` and `'-` are escapes in embcli's output, and tokens of GPT-2.
"""

import re
from collections.abc import Callable, Iterable

from embcli.core.escapes import escape_tsv, guard_csv, unescape_tsv, unguard_csv
from embcli.formats.sheets.sheet_cells import SPACE, SheetDialect, unquote

_TELLING = re.compile(r"""[\\"\0\r\udc80-\udcff]|^['\s=+\-@\ufeff]""")


def telling_cells(cells: Iterable[str]) -> list[str]:
    """The cells that a writer would quote or escape. They show which convention it used."""
    return list(filter(_TELLING.search, cells))


def choose_undoing(
    telling: list[str], dialect: SheetDialect, is_own: bool
) -> Callable[[str], str] | None:
    """A function that unquotes or unescapes a cell. None if the cells need neither."""
    if is_own:
        is_csv = dialect.delimiter not in ("\t", SPACE)
        undo, redo = (unguard_csv, guard_csv) if is_csv else (unescape_tsv, escape_tsv)
        if all(redo(undo(cell)) == cell for cell in telling) and any(
            undo(cell) != cell for cell in telling
        ):
            return undo
    quotes = [cell for cell in telling if '"' in cell]
    # A spreadsheet quotes the cells of a TSV that hold a quote.
    is_raw_tsv = dialect.delimiter == "\t" and not dialect.quoted
    return unquote if is_raw_tsv and quotes and all(map(_is_quoted, quotes)) else None


def _is_quoted(cell: str) -> bool:
    return (
        cell[0] == '"' == cell[-1]
        and '""' in cell[1:-1]
        and '"' not in cell[1:-1].replace('""', "")
    )
