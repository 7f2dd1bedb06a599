"""The options that choose some of a table's rows, and some of the columns that are printed."""

from typing import Annotated

from embcli.cli.flags.declare import flag, value
from embcli.core.frozen import frozen

FieldNames = Annotated[
    str | None, value("--fields", "NAMES", "Print only these fields, such as id,token.")
]


@frozen
class RowFlags:
    SECTION = "Options"

    rows: Annotated[str | None, value("--rows", "RANGES", "Only these IDs, such as 0:10,42.")] = (
        None
    )
    match: Annotated[
        str | None, value("--match", "REGEX", "Only tokens that match this regular expression.")
    ] = None


@frozen
class ColumnFlags:
    SECTION = "Options"

    columns: Annotated[
        str | None, value("--columns", "RANGES", "Only these columns of each vector, such as 0:4.")
    ] = None
    norm: Annotated[bool, flag("--norm", "Add the norm (length) of each whole vector.")] = False
    fields: FieldNames = None
