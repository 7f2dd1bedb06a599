"""A few rows out of many, named in a sentence."""

from collections.abc import Sequence

from embcli.commands.shared.describe import row_name
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.wording import listed

_LONGEST_TOKEN = 32


def short_name(table: Table, row: int) -> str:
    """As `row_name`, with a long token cut."""
    token = table.vocab.token(row)
    if token is None or len(token) <= _LONGEST_TOKEN:
        return row_name(table, row)
    return f"{row} ({display(table.vocab.readable(token, row)[:_LONGEST_TOKEN])}…)"


def some_of(shown: Sequence[object], total: int) -> str:
    """`a, b and 7 more`, making names only for the rows that are shown."""
    rest = [f"{total - len(shown):,} more"] if total > len(shown) else []
    return listed([*shown, *rest], len(shown) + 1)
