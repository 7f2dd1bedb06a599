"""Choose some of a table's rows, for the functions that take `rows=` and `match=`."""

import numpy as np

from embcli.analysis.selection import RangesLike, chosen_indexes, matching
from embcli.core.dtypes import Ids
from embcli.core.table import Table

__all__ = ["RangesLike", "select_rows"]


def select_rows(table: Table, rows: RangesLike | None = None, match: str | None = None) -> Ids:
    """The IDs in `rows`, or all of them, whose token contains the regular expression `match`.

    `rows` is text such as "0:10,42", an ID, a range, a slice, or a list or array of IDs.
    """
    if rows is None:
        ids = np.arange(table.rows, dtype=np.int64)
    else:
        ids = chosen_indexes(rows, table.rows, "rows")
    return ids if match is None else matching(table, ids, match)
