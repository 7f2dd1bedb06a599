"""The options that choose some of a table's rows."""

from dataclasses import dataclass
from typing import Annotated

from embcli.api.selecting import select_rows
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
        str | None, value("--match", "REGEX", "Only tokens that match this regular expression.")
    ] = None

    def ids(self, table: Table) -> Ids:
        return select_rows(table, self.rows, self.match)
