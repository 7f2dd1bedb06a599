"""The options that choose some of a table's rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from embcli.analysis.selection import matching, parse_ranges
from embcli.cli.flags.declare import value
from embcli.core.dtypes import Ids
from embcli.core.table import Table


@dataclass(frozen=True)
class RowFlags:
    SECTION = "Options"

    rows: Annotated[str | None, value("--rows", "RANGES", "Only these IDs, such as 0:10,42.")] = (
        None
    )
    match: Annotated[
        str | None, value("--match", "REGEX", "Only tokens that hold this pattern.")
    ] = None

    def ids(self, table: Table) -> Ids:
        everything = self.rows is None
        ids = (
            np.arange(table.rows, dtype=np.int64)
            if everything
            else parse_ranges(str(self.rows), table.rows, "rows")
        )
        return ids if self.match is None else matching(table, ids, self.match)
